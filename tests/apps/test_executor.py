"""What `Executor` does beyond the standard library's."""

import contextvars
import itertools
import os
import queue
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import psutil
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client import CollectorRegistry

from glasspool import (
    Executor,
    PoolClosedError,
    QueueFullError,
    SerializationError,
    TaskTimeoutError,
    WorkerCrashError,
)
from glasspool.telemetry import instrument
from support import tasks
from support.batch_tasks import act, double, double_later
from support.blocking import wait_until
from support.calls import assert_books_balance, lines
from support.leaks import no_leaks_from
from support.recorder import Recorder
from support.tasks import Gate


@pytest.fixture
def make_executor():
    executors = []

    def make(max_workers=1, **options):
        executors.append(Executor(max_workers, **options))
        return executors[-1]

    with no_leaks_from():
        yield make
        for executor in executors:
            executor.kill_workers()


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path)


def test_names_coroutines_and_lambdas_are_tasks(make_executor):
    executor = make_executor(module="support.tasks")
    assert executor.stats().state == "new"
    executor.ready()
    assert executor.stats().ready == 1
    assert executor.run("add", 1, 2) == executor.submit("times", 1, b=3).result() == 3
    assert executor.run(double_later, 2) == executor.run(lambda: 4) == 4
    assert list(executor.map("add", [1, 2], [3, 4])) == [4, 6]


def test_an_option_cannot_be_given_under_both_names():
    with pytest.raises(TypeError, match="max_workers and size"):
        Executor(1, size=1)


def test_a_crash_or_a_timeout_costs_one_task(make_executor, gate):
    executor = make_executor(kill_timeout=0)
    futures = [executor.submit(act, item) for item in (1, "crash", 3)]
    assert isinstance(futures[1].exception(), WorkerCrashError)
    with pytest.raises(TaskTimeoutError):
        executor.run(act, gate, timeout=0.05)
    assert [futures[0].result(), futures[2].result(), executor.run(act, 4)] == [1, 3, 4]


def test_the_queue_has_no_bound_unless_one_is_set(make_executor, gate):
    unbounded, bounded = make_executor(), make_executor(max_queue=0)
    futures = [unbounded.submit(act, gate) for _ in range(1100)]
    wait_until(lambda: unbounded.stats().queued + unbounded.stats().running == 1100)
    bounded.submit(act, gate)
    assert isinstance(bounded.submit(int).exception(), QueueFullError)
    results = bounded.map(double, range(5))
    gate.open()
    assert list(results) == [0, 2, 4, 6, 8]
    assert futures[-1].result() == "opened"


def test_run_with_a_priority_overtakes_submitted_work(make_executor, gate, tmp_path):
    executor, log = make_executor(), tmp_path / "log"
    executor.submit(act, gate)
    wait_until(gate.is_reached)
    plain = executor.submit(tasks.note, log, "plain")
    executor.on("task:queued", lambda event: event.task.endswith("step") and gate.open())
    executor.run(tasks.step, log, "urgent", priority=1)
    plain.result()
    assert lines(log) == ["urgent", "plain"]


def test_cancel_tells_the_truth_about_tasks_handed_ahead(make_executor, tmp_path):
    executor = make_executor(2)
    recorder = Recorder(executor)

    def race(name):
        log, kept, cancelled = tmp_path / name, [], 0
        for base in range(0, 400, 20):
            futures = {n: executor.submit(tasks.step, log, n) for n in range(base, base + 20)}
            futures[base].result()
            kept += [n for n, future in reversed(futures.items()) if not future.cancel()]
            assert not wait(futures.values(), 60).not_done
            assert all(futures[n].result() == n for n in futures if n in kept)
            cancelled += sum(future.cancelled() for future in futures.values())
        assert sorted(map(int, lines(log))) == sorted(kept)
        assert cancelled == 400 - len(kept)
        return cancelled

    with ThreadPoolExecutor(3) as threads:
        cancelled = sum(threads.map(race, "abc"))
    executor.shutdown()
    assert executor.stats().cancelled == cancelled
    assert_books_balance(recorder, executor.stats())


def test_a_task_handed_to_a_worker_that_turns_out_busy_can_be_cancelled(
    make_executor, gate, tmp_path
):
    executor, log = make_executor(), tmp_path / "log"
    wait([executor.submit(tasks.step) for _ in range(50)])
    executor.submit(tasks.step, gate=gate)
    behind = [executor.submit(tasks.step, log, n) for n in range(3)]
    wait_until(gate.is_reached)
    assert not behind[1].running() and behind[1].cancel()
    gate.open()
    executor.shutdown()
    assert lines(log) == ["0", "2"]


def test_cancel_returns_while_a_callback_waits_for_the_cancellers_lock(make_executor, gate):
    executor, lock, blocked = make_executor(), threading.Lock(), threading.Event()
    wait([executor.submit(act, 1) for _ in range(50)])

    def callback(_):
        blocked.set()
        with lock:
            pass

    with lock:
        futures = [executor.submit(act, item) for item in (gate, 1, 2)]
        futures[0].add_done_callback(callback)
        gate.open()
        blocked.wait()
        cancelled = futures[2].cancel()
    wait(futures)
    assert futures[2].cancelled() == cancelled


def test_a_callback_that_exits_or_blocks_does_not_stop_the_executor(make_executor, gate, caplog):
    executor = make_executor()
    future = executor.submit(act, gate)
    future.add_done_callback(lambda _: executor.run(int))
    future.add_done_callback(lambda _: sys.exit())
    gate.open()
    assert executor.run(double, 1) == 2
    assert "cannot wait for the executor" in caplog.text and "SystemExit" in caplog.text


@pytest.mark.parametrize("method", ["result", "exception"])
def test_a_callback_that_waits_for_another_future_gets_an_error(
    make_executor, gate, caplog, method
):
    executor = make_executor(1)
    first, second = executor.submit(act, gate), executor.submit(double, 1)
    first.add_done_callback(lambda _: getattr(second, method)())
    gate.open()
    assert second.result() == 2
    assert "cannot wait for the executor" in caplog.text


def test_listeners_run_on_the_executors_thread_and_only_a_tasks_see_its_caller(make_executor):
    executor, seen, request = make_executor(), queue.SimpleQueue(), contextvars.ContextVar("id")
    executor.on("pool:started", lambda _: seen.put(executor.submit(double, 1)))
    executor.on("task:queued", lambda _: seen.put((threading.current_thread(), request.get(None))))
    request.set("secret")
    executor.run(int)
    assert seen.get().result() == 2
    queued = {(thread.name, value) for thread, value in (seen.get(), seen.get())}
    assert queued == {("glasspool-executor", None), ("glasspool-executor", "secret")}


def test_tasks_are_counted_and_traced_under_the_span_that_submitted_them(make_executor):
    executor, registry = make_executor(), CollectorRegistry()
    provider, spans = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    instrument(executor, registry=registry, tracer_provider=provider, logs=False)
    with provider.get_tracer("test").start_as_current_span("request") as request:
        executor.submit(double, 1)
        executor.map(double, range(4), chunksize=2)
    executor.shutdown()
    parents = [span.parent.span_id for span in spans.get_finished_spans() if span.parent]
    assert parents == [request.get_span_context().span_id] * 3
    labels = {"pool": "default", "outcome": "ok"}
    assert registry.get_sample_value("glasspool_tasks_total", labels) == 3


def test_an_initializer_that_cannot_be_pickled_fails_every_call(make_executor):
    executor = make_executor(initializer=tasks.keep, initargs=(threading.Lock(),))
    for call in (executor.ready, lambda: executor.submit(int), lambda: executor.map(int, "1")):
        with pytest.raises(SerializationError, match="initializer"):
            call()


def test_an_initializer_that_raises_shows_its_error(make_executor):
    executor = make_executor(initializer=tasks.fail, initargs=(KeyError,), max_restarts=0)
    assert "KeyError" in str(executor.submit(int).exception())
    with pytest.raises(WorkerCrashError, match="KeyError"):
        executor.ready()


def test_a_map_whose_source_raises_cancels_what_it_submitted(make_executor, gate):
    executor = make_executor()
    executor.submit(act, gate)
    with pytest.raises(ZeroDivisionError):
        executor.map(double, (1 / n for n in (2, 1, 0)))
    wait_until(lambda: executor.stats().cancelled == 2)


def test_kill_workers_ends_running_and_waiting_futures(make_executor, gate):
    executor = make_executor()
    running, waiting = executor.submit(act, gate), executor.submit(act, gate)
    wait_until(gate.is_reached)
    executor.shutdown(wait=False)
    executor.kill_workers()
    assert isinstance(running.exception(0), PoolClosedError) and waiting.cancelled()
    assert executor.stats().state == "closed"
    with pytest.raises(PoolClosedError):
        executor.ready()


def test_every_future_accepted_during_a_shutdown_gets_its_result(make_executor):
    executor, futures = make_executor(), []

    def submit_until_refused():
        with pytest.raises(RuntimeError, match="after shutdown"):
            for number in itertools.count():
                futures.append((number, future := executor.submit(double, number)))
                if number % 10 == 0:
                    future.result()

    with ThreadPoolExecutor(6) as threads:
        work = [threads.submit(submit_until_refused) for _ in range(4)]
        wait_until(lambda: len(futures) > 200)
        work += [threads.submit(executor.shutdown) for _ in range(2)]
    assert [each.result() for each in work] == [None] * 6
    assert all(future.result(0) == number * 2 for number, future in futures)


def test_a_closed_executor_leaves_no_descriptor():
    def use():
        with Executor(1) as executor:
            executor.run(int)
        return psutil.Process().num_fds()

    assert use() >= use()


# Whole programs


def test_workers_are_replaced_while_work_is_finished_at_exit(run_python):
    program = """if True:
        from glasspool import Executor
        executor = Executor(1, max_tasks_per_child=1)
        for number in range(3):
            executor.submit(print, number)
    """
    assert run_python("-W", "error", "-c", program) == ("0\n1\n2\n", "")


def test_an_executor_started_after_the_main_thread_has_ended_finishes_too(run_python):
    program = """if True:
        import threading
        def late():
            threading.main_thread().join()
            from glasspool import Executor
            Executor(1).submit(print, "done")
        threading.Thread(target=late).start()
    """
    assert run_python("-c", program) == ("done\n", "")


def test_a_fork_can_use_an_executor_only_if_the_parent_had_not(run_python):
    program = """if True:
        import os, sys
        from glasspool import Executor, PoolError
        used, unused = Executor(1), Executor(1)
        worker = used.run(os.getpid)
        if os.fork() == 0:
            print(unused.run(abs, -1))
            try:
                used.submit(int)
            except PoolError as error:
                print("forked" in str(error))
            sys.exit()
        os.wait()
        print(used.run(os.getpid) == worker)
    """
    assert run_python("-W", "ignore", "-c", program) == ("1\nTrue\nTrue\n", "")


INTERRUPTED = """
import os, signal, time
from glasspool import Executor

signal.signal(signal.SIGINT, signal.default_int_handler)

def task():
    print(os.getpid(), flush=True)
    time.sleep(600)

executor = Executor(1)
futures = [executor.submit(task) for _ in range(3)]
print("submitted", flush=True)
"""


@pytest.mark.parametrize(
    "waiting",
    ["futures[0].result()", "with executor: time.sleep(600)", "executor.shutdown()", "pass"],
)
def test_ctrl_c_ends_the_program_and_starts_nothing_more(start_python, waiting):
    process = start_python("-c", INTERRUPTED + waiting)
    worker = psutil.Process(int(min(process.stdout.readline(), process.stdout.readline())))
    os.killpg(process.pid, signal.SIGINT)
    output, errors = process.communicate(timeout=60)
    assert output == ""
    assert errors.count("Traceback") == 1 and "KeyboardInterrupt" in errors
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


def test_an_interrupted_run_stops_its_task(make_executor, gate):
    def interrupt(*_):
        raise KeyboardInterrupt

    def signal_when_running():
        wait_until(gate.is_reached)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    executor, previous = make_executor(), signal.signal(signal.SIGUSR1, interrupt)
    try:
        with ThreadPoolExecutor(1) as threads, pytest.raises(KeyboardInterrupt):
            threads.submit(signal_when_running)
            executor.run(tasks.poll_cancel, gate)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert executor.run(double, 1) == 2
    assert executor.stats().cancelled == 1
