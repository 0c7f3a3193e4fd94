"""The signal that asks a worker for its stack can also end the task's wait."""

import ctypes

from glasspool import Executor, TaskTimeoutError


def sleep_with_the_gil():
    ctypes.PyDLL(None).sleep(600)


def test_a_timeout_keeps_its_stack_when_the_signal_ends_the_task():
    with Executor(1, timeout=0.5) as executor:
        executor.ready()
        error = executor.submit(sleep_with_the_gil).exception()
    assert isinstance(error, TaskTimeoutError)
    assert "in sleep_with_the_gil" in error.stack
