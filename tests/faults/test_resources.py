"""CPU quotas, thread counts and memory, as in a container."""

import os
import sys

import psutil
import pytest
from faults import tasks
from faults.harness import background, numbers_in, outcome, until, ways
from faults.programs import unshared, wait_until_gone

from glasspool import Pool, WorkerCrashError
from glasspool._platform import processes, system

linux = pytest.mark.skipif(not system.LINUX, reason="cgroups are Linux's")

MB = 1 << 20


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


@linux
@pytest.mark.parametrize(
    ("groups", "files", "size"),
    [
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "200000 100000"}, 1),
        ("0::/", {"cpu.max": "450000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 15),
        ("0::/", {"cpu.max": "6400000 100000"}, 15),
        ("0::/", {}, 15),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 2),
        ("0::/seen/from/the/host", {"cpu.max": "400000 100000"}, 3),
        ("3:cpu,cpuacct:/docker/1", v1("cpu", "50000"), 1),
        ("3:cpu,cpuacct:/docker/1", v1("cpu,cpuacct", "400000"), 3),
        ("4:cpuset:/\n3:cpu:/a\n0::/", v1("cpu/a", "600000"), 5),
        ("3:cpu,cpuacct:/", v1("cpu", "-1"), 15),
    ],
)
def test_auto_size_follows_the_quota(tmp_path, monkeypatch, groups, files, size):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {**texts, "proc/self/cgroup": groups}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    monkeypatch.setattr(system.usable_cpus, "__defaults__", (str(tmp_path),))
    assert Pool().size == size


@pytest.fixture
def eight_cpus(monkeypatch):
    monkeypatch.setattr(system, "usable_cpus", lambda: 8)
    for name in [name for name in os.environ if name.endswith("_THREADS")]:
        monkeypatch.delenv(name)


@pytest.mark.anyio
@ways("plain")
@pytest.mark.parametrize(
    ("inherited", "env", "expected"),
    [
        ({}, {}, ["4", "4"]),
        ({"OMP_NUM_THREADS": "3"}, {}, ["3", None]),
        ({}, {"OMP_NUM_THREADS": "3"}, ["3", None]),
        ({"OPENBLAS_NUM_THREADS": "7"}, {}, ["4", "7"]),
    ],
)
async def test_thread_counts_are_each_workers_share_unless_set(
    subject, eight_cpus, monkeypatch, inherited, env, expected
):
    for name, value in inherited.items():
        monkeypatch.setenv(name, value)
    pool = subject(size=2, min_size=1, env=env)
    names = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"]
    assert [await pool.run(os.getenv, name) for name in names] == expected


def test_numpy_keeps_to_its_share_and_random_streams_differ(script, eight_cpus, tmp_path):
    program = script("""
        import glasspool, numpy, psutil, random, time
        from faults import tasks
        from glasspool._platform import system

        def sample():
            before = psutil.Process().num_threads()
            numpy.ones((300, 300)) @ numpy.ones((300, 300))
            tasks.note("noted")
            while len(open("noted").readlines()) < 2:
                time.sleep(0.01)
            return max(before, psutil.Process().num_threads()), numpy.random.rand(), random.random()

        system.usable_cpus = lambda: 2
        numpy.random.seed(1), random.seed(1)
        executor = glasspool.Executor(2)
        a, b = [future.result() for future in [executor.submit(sample) for _ in range(2)]]
        print(a[0], b[0], a[1] != b[1], a[2] != b[2])
    """)
    # The three threads are the worker's own.
    assert program.finish() == ["3 3 True True"]


@pytest.mark.parametrize("mount", ["size=64m", "ro"])
def test_200_mb_cross_whatever_dev_shm_is_and_leave_nothing(script, tmp_path, mount):
    (tmp_path / "tmp").mkdir()
    shell = f'mount -t tmpfs -o {mount} tmpfs /dev/shm && exec "$@"'
    program = script(
        """
        import glasspool, os
        from faults import tasks

        executor, data = glasspool.Executor(1), b"x" * 200_000_000
        buffer = glasspool.SharedBuffer(1 << 20)
        print(executor.run(tasks.echo, data) == data, os.listdir("/dev/shm"), flush=True)
        executor.run(tasks.note, "noted")
        os.kill(os.getpid(), 9)
        """,
        prefix=[*unshared("--mount"), "sh", "-c", shell, "sh"],
        env={"TMPDIR": str(tmp_path / "tmp")},
    )
    assert program.finish(-9) == ["True []"]
    wait_until_gone(numbers_in(tmp_path / "noted"))
    assert not os.listdir(tmp_path / "tmp")


@pytest.mark.anyio
async def test_a_task_that_allocates_without_end_meets_the_memory_limit(subject):
    pool = subject(memory_limit=80 * MB)
    with pytest.raises(WorkerCrashError, match="memory_limit=") as caught:
        await pool.run(tasks.allocate)
    assert caught.value.cause == (await pool.event("worker:crash")).cause == "memory-limit"
    await pool.still_serves()


@pytest.mark.anyio
@ways("plain")
async def test_the_memory_limit_holds_for_a_worker_that_has_long_been_idle(subject, tmp_path):
    pool = subject(memory_limit=80 * MB)
    await pool.run(tasks.allocate_later, tmp_path / "release")
    await until(lambda: not pool.pool._core.driver._check_due)
    (tmp_path / "release").touch()
    crash = await pool.event("worker:crash")
    assert (crash.cause, crash.tasks) == ("memory-limit", ())


@pytest.mark.anyio
@ways("plain", "executor")
@pytest.mark.parametrize(
    "options",
    [{"memory_limit": MB}, {"memory_limit": 80 * MB, "initializer": tasks.allocate}],
    ids=["interpreter", "initializer"],
)
async def test_a_limit_below_a_fresh_workers_size_is_one_start_up_error(subject, options):
    pool = subject(**options)
    with pytest.raises(WorkerCrashError, match=r"cannot start.*memory_limit="):
        await pool.run(int)
    assert len(pool.of("worker:crash")) == 1


@pytest.mark.anyio
@ways("plain")
async def test_a_worker_killed_for_its_size_before_a_late_loop_sees_it_never_counts_as_ready(
    subject, tmp_path
):
    release = tmp_path / "release"
    pool = subject(memory_limit=80 * MB, initializer=tasks.allocate_later, initargs=(release,))
    async with background(pool.ready) as result:
        (pid,) = await until(lambda: [w.pid for w in pool.stats().workers if w.pid])
        release.touch()
        wait_until_gone([pid])  # The loop is held up, so the pool has not read that it is ready.
        await until(lambda: result)
    assert "cannot start" in str(result[0])
    assert not pool.of("worker:ready")


@pytest.mark.anyio
@ways("ahead", "concurrent")
async def test_an_idle_worker_holds_no_argument_result_or_traceback(subject, way):
    if way == "concurrent" and "t" in sys.abiflags:
        pytest.skip("this build reuses memory only in the thread that allocated it, once that runs")
    # The allocator of free-threaded builds otherwise keeps what has been freed.
    pool, size = subject(env={"MIMALLOC_PURGE_DELAY": "0"}), 40 * MB
    await pool.run(exec, "import asyncio, gc; gc.disable()", {})
    pid = await pool.run(os.getpid)
    fresh = processes.own_memory(pid)
    for call in [
        (len, bytearray(size)),
        (tasks.filled, 1, size),
        (tasks.filled_async, 1, size),
        (tasks.raise_holding, size),
        (tasks.raise_holding_async, size),
    ]:
        await outcome(pool.run(*call))
        await until(lambda: processes.own_memory(pid) < fresh + size // 2)


@pytest.mark.anyio
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@ways("plain")
async def test_an_idle_pool_gives_its_shared_memory_back(subject, timing):
    def shared(pid):
        sizes = []
        for fd in os.listdir(f"/proc/{pid}/fd"):
            try:
                status = os.stat(f"/proc/{pid}/fd/{fd}")
            except FileNotFoundError:
                continue
            sizes.append(0 if status.st_nlink else status.st_size)
        return sum(sizes)

    timing.trim_after = 0.1
    pool, me = subject(), psutil.Process().pid
    pid, before = await pool.run(os.getpid), shared(me)
    await pool.run(tasks.echo, bytes(20 * MB))
    await until(lambda: shared(pid) + shared(me) - 2 * before < 10 * MB)
