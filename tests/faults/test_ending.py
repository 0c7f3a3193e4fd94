"""A planned exit ends a worker as Python ends, and says what it had to cut."""

import gzip
import os
import threading
import time

import pytest
from faults import tasks
from faults.harness import ways

LEAVES_WORK = """
    import atexit, concurrent.futures, ctypes, gzip, os, pathlib, threading, time
    import glasspool

    def touch_later(name):
        time.sleep(0.1)
        pathlib.Path(name).touch()

    class Finalized:
        def __init__(self, name):
            self.name, self.mkdir = name, os.mkdir

        def __del__(self):
            self.mkdir(self.name)

    def start():
        global plain, packed, uploads, kept
        plain, packed = open("plain", "w"), gzip.open("packed", "wt")
        uploads = concurrent.futures.ThreadPoolExecutor(1)
        kept = Finalized("global")
        atexit.register(plain.write, " and exit")
        return Finalized("state")

    @glasspool.register
    def work():
        held = open("held", "w")
        for file in plain, packed, held:
            file.write("task")
        holder = threading.Timer(600, held.close)
        holder.daemon = True
        holder.start()
        threading.Thread(target=touch_later, args=("thread",)).start()
        uploads.submit(touch_later, "running")
        uploads.submit(touch_later, "pending")
        ctypes.CDLL(None).printf(b"from C")
"""
PLACES = {
    "script": (LEAVES_WORK, "if __name__ == '__main__':"),
    "unguarded": (LEAVES_WORK, "if True:"),
    "module": ("import glasspool; from leaves_work import start, work", "if True:"),
}


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
@pytest.mark.parametrize("options", ["", "concurrency=2", "preload=['gzip']"])
def test_a_close_loses_nothing_that_a_task_left_unfinished(script, tmp_path, place, options):
    (tmp_path / "leaves_work.py").write_text("if True:" + LEAVES_WORK)
    use = f" with glasspool.Executor(1, initializer=start, {options}) as pool: pool.run(work)"
    assert script(place[0], place[1] + "\n" + use).finish() == ["from C"]
    assert {"thread", "running", "pending", "global", "state"} <= set(os.listdir(tmp_path))
    assert (tmp_path / "plain").read_text() == "task and exit"
    assert (tmp_path / "held").read_text() == "task"
    assert gzip.decompress((tmp_path / "packed").read_bytes()) == b"task"


@pytest.mark.anyio
@ways("plain")
async def test_a_worker_that_has_run_its_last_task_finishes_its_threads(subject, tmp_path):
    done = tmp_path / "done"
    pool = subject(max_tasks_per_worker=1)
    await pool.run(lambda: threading.Timer(0.1, done.touch).start())
    await pool.event("worker:exit", reason="max-tasks")
    assert done.exists()


@pytest.mark.parametrize(
    "use",
    [
        "import joblib; joblib.Parallel(2)(joblib.delayed(abs)(n) for n in range(2))",
        # It waits, since a result during the exit races with the standard pool's close.
        "import concurrent.futures as cf; cf.kept = cf.ProcessPoolExecutor(1)\n"
        "cf.kept.submit(int).result()",
    ],
    ids=["joblib", "standard"],
)
def test_a_pool_that_a_task_left_open_ends_before_the_limit(script, use):
    program = script(f"""
        import time
        from glasspool import Executor
        from glasspool._values.timing import Timing

        with Executor(1) as executor:
            executor.run(exec, {use!r}, {{}})
            began = time.monotonic()
        print(time.monotonic() - began < Timing().exit_grace)
    """)
    assert program.finish() == ["True"]


def leave_work(path):
    tasks.kept = path.open("w")
    tasks.kept.write("written")
    threading.Thread(target=int, name="quick").start()
    threading.Thread(target=time.sleep, args=(60,), name="upload", daemon=False).start()


@pytest.mark.anyio
@ways("plain", "executor")
async def test_a_thread_that_outlasts_the_limit_is_named_and_costs_no_file(
    subject, tmp_path, timing, caplog
):
    timing.exit_grace = 1.5
    pool = subject(name="uploads")
    await pool.run(leave_work, tmp_path / "file")
    await pool.close()
    (record,) = caplog.records
    assert (record.name, record.levelname) == ("glasspool", "WARNING")
    assert "pool 'uploads'" in record.message
    assert record.message.endswith("thread 'upload'")
    assert (tmp_path / "file").read_text() == "written"


@pytest.mark.anyio
@ways("plain")
async def test_an_exit_that_is_stuck_with_the_gil_held_is_logged(subject, timing, caplog):
    timing.exit_grace = 1.5
    pool = subject()
    await pool.run(exec, "import atexit, ctypes; atexit.register(ctypes.PyDLL(None).sleep, 60)", {})
    await pool.close()
    (record,) = caplog.records
    assert "was ended by SIGKILL" in record.message
