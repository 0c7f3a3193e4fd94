"""`Executor.stream` and `Executor.stacks`."""

import concurrent.futures
import os
import subprocess
import sys
import threading

import pytest

import glasspool
from glasspool import Executor, labels
from support import job_tasks, tasks


def test_items_arrive_in_order_and_then_the_error(launcher):
    def pages():
        yield from range(500)
        yield bytes(3 << 20)
        raise LookupError("no more")

    got = []
    with Executor(1, launcher=launcher) as executor, labels(job=1), executor.stream(pages) as items:
        assert executor.tasks()[0].labels == {"job": "1"}
        with pytest.raises(LookupError, match="no more"):
            got.extend(items)
        assert list(items) == []
    assert got == [*range(500), bytes(3 << 20)]


def test_leaving_the_block_stops_the_task_and_keeps_the_worker(launcher):
    with Executor(1, launcher=launcher, kill_timeout=60) as executor:
        pid = executor.run(os.getpid)
        with executor.stream(range, 10**9) as items:
            assert next(items) == 0
        with pytest.raises(RuntimeError, match="Read a stream inside"):
            next(items)
        assert executor.run(os.getpid) == pid
        assert executor.stats().cancelled == 1


def test_a_refusal_is_raised_on_entering(tmp_path):
    with Executor(1, max_queue=0) as executor:
        executor.submit(tasks.hold, gate := tasks.Gate(tmp_path))
        try:
            with pytest.raises(glasspool.QueueFullError):
                executor.stream(range, 3).__enter__()
        finally:
            gate.open()
    with pytest.raises(glasspool.PoolClosedError):
        executor.stream(range, 3).__enter__()


def test_a_crash_and_an_abort_reach_the_reader():
    with Executor(1) as executor:
        with pytest.raises(concurrent.futures.BrokenExecutor), executor.stream(os._exit, 1) as s:
            next(s)
        with executor.stream(range, 10**9) as items:
            assert executor.abort(executor.tasks()[0].id)
            with pytest.raises(glasspool.TaskAbortedError):
                list(items)


def test_items_can_be_read_after_a_shutdown():
    executor = Executor(1)
    with executor.stream(iter, [1, "two", bytes(3 << 20)]) as items:
        executor.shutdown(wait=False)
        assert list(items) == [1, "two", bytes(3 << 20)]
    executor.shutdown()
    executor = Executor(1)
    with executor.stream(range, 3) as items:
        executor.shutdown()
        assert list(items) == [0, 1, 2]


def test_a_stream_that_a_shutdown_cancels_does_not_look_finished(tmp_path):
    executor = Executor(1)
    executor.submit(tasks.hold, tasks.Gate(tmp_path))
    with executor.stream(range, 3) as items:
        executor.kill_workers()
        with pytest.raises(concurrent.futures.CancelledError):
            next(items)


def test_a_reader_can_call_the_executor_that_its_stream_fills():
    with Executor(1) as executor, executor.stream(range, 1000) as items:
        assert executor.run(abs, -next(items) - 1) == 1
        assert sum(items) == sum(range(1000))


def test_a_shutdown_inside_the_block_does_not_wait_for_ever():
    executor = Executor(1, start_timeout=3)
    with executor.stream(range, 10**9) as items:
        executor.shutdown()
        with pytest.raises(glasspool.PoolClosedError, match="closed by the reader"):
            list(items)


def test_a_program_ends_though_it_has_left_a_stream_open():
    program = (
        "import glasspool\n"
        "def numbers():\n"
        "    with glasspool.Executor(1, start_timeout=None).stream(range, 10**9) as items:\n"
        "        yield from items\n"
        "print(next(kept := numbers()))\n"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"0\n", b"")


def test_stacks_shows_what_holds_up_a_shutdown(launcher, tmp_path):
    executor, began = Executor(1, launcher=launcher), threading.Event()
    assert executor.stacks() == {}
    executor.on("task:progress", lambda _: began.set())
    executor.submit(job_tasks.count_to, 1, gate := tasks.Gate(tmp_path))
    began.wait()
    executor.shutdown(wait=False)
    stacks = executor.stacks()
    gate.open()
    executor.shutdown()
    assert "in count_to" in stacks[0]
    assert executor.stacks() == {}
