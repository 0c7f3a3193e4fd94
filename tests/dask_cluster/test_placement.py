import os
import subprocess
import sys

import pytest

from glasspool import Pool, WorkerCrashError
from glasspool._launch.dask.nodes import Node, misplaced
from glasspool.dask import DaskLauncher
from support import tasks
from support.calls import assert_books_balance, calls_to, until
from support.dask_nodes import pid_of, workers_by_node
from support.recorder import Recorder

pytestmark = pytest.mark.anyio


async def test_auto_size_is_the_clusters_cores_and_slots_follow_them(cluster, client, make_pool):
    small, large = (pid_of(client, address) for address in cluster.add(1, 3))
    async with make_pool(size="auto") as pool:
        assert pool.size == 4
        assert workers_by_node(pool) == {small: 1, large: 3}


async def test_workers_leave_a_crowded_node_for_one_that_joins_but_finish_their_tasks_first(
    cluster, client, make_pool, tmp_path
):
    (first,) = cluster.add(1)
    pool = make_pool(size=2)
    recorder = Recorder(pool)
    async with pool, calls_to(pool, tmp_path) as calls:
        held = [await calls.hold(), await calls.hold()]
        (second,) = cluster.add(1)
        await until(lambda: any(slot.retiring for slot in pool._core.driver.connections))
        for call in held:
            call.gate.open()
        pids = [await call for call in held]
        await recorder.wait("worker:respawned", reason="moved")
        assert workers_by_node(pool) == {pid_of(client, first): 1, pid_of(client, second): 1}
    (moved,) = recorder.of("worker:exit", reason="moved")
    assert moved.pid in pids
    assert_books_balance(recorder, pool.stats())


class PlacedWorker:
    def __init__(self, idle=False, leaving=False):
        self.idle, self.leaving = idle, leaving


@pytest.mark.parametrize(
    ("cores", "loads", "moves"),
    [
        ((4, 4), (4, 0), 0),
        ((2, 2), (4, 0), 2),
        ((1, 1), (2, 1), 0),
        ((1, 3), (8, 0), 6),
        ((1, 1, 1), (3, 3, 0), 2),
        ((1,), (5,), 0),
    ],
)
def test_no_more_workers_move_than_it_takes_to_relieve_a_node(cores, loads, moves):
    nodes = [
        Node("", c, {PlacedWorker() for _ in range(n)}) for c, n in zip(cores, loads, strict=True)
    ]
    movers = misplaced(nodes)
    assert len(movers) == moves
    for worker in movers:
        worker.leaving = True
    assert misplaced(nodes) == []


def test_idle_workers_move_first_and_never_to_a_faulty_node():
    idle = PlacedWorker(idle=True)
    crowded = Node("", 2, {PlacedWorker(), idle, PlacedWorker()})
    assert misplaced([crowded, Node("", 2)]) == [idle]
    assert misplaced([crowded, Node("", 2, avoided=True)]) == []


async def test_with_no_nodes_the_error_says_so_and_a_later_node_is_used(cluster, make_pool):
    with pytest.raises(ValueError, match="has no nodes"):
        make_pool(size="auto")
    with pytest.raises(WorkerCrashError, match="the Dask cluster has no running nodes") as caught:
        await make_pool(max_restarts=0).ready()
    assert caught.value.cause == "start-failed"

    pool = make_pool(max_restarts=10_000, backoff=lambda _: 0.05)
    recorder = Recorder(pool)
    async with calls_to(pool) as calls:
        call = await calls.run(tasks.add, 1, 2)
        await recorder.wait("worker:crash")
        cluster.add(1)
        assert await call == 3


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            "import sys; sys.modules['glasspool'] = None",
            "cannot load glasspool, .*No module named 'glasspool",
        ),
        (
            "import glasspool._launch.dask.relay as r; r.VERSION = '0.0.0'",
            "it has glasspool 0.0.0, and the pool has",
        ),
    ],
    ids=["missing", "other-version"],
)
async def test_a_node_without_this_glasspool_is_named_or_passed_over(
    cluster, client, make_pool, spoil, message
):
    (bad,) = cluster.add(4)
    client.run(lambda: exec(spoil))
    with pytest.raises(WorkerCrashError, match=f"Dask node {bad} .*{message}"):
        await make_pool(max_restarts=0).ready()
    (good,) = cluster.add(1)
    async with make_pool(size=2, max_restarts=0, launcher=DaskLauncher(client)) as pool:
        assert workers_by_node(pool) == {pid_of(client, good): 2}


async def test_a_node_without_the_task_module_is_passed_over_or_the_error_names_it(
    cluster, client, make_pool, tmp_path
):
    _, good = cluster.add(4, 1)
    (tmp_path / "only_here.py").write_text("")
    client.run(lambda folder: sys.path.append(folder), str(tmp_path), workers=[good])
    pool = make_pool("only_here")
    recorder = Recorder(pool)
    assert await pool.run(tasks.owner_pid) == pid_of(client, good)
    assert "No module named 'only_here'" in recorder.of("worker:crash")[0].stack
    with pytest.raises(WorkerCrashError, match="No module named 'nowhere'"):
        await make_pool("nowhere", max_restarts=0).ready()


async def test_a_module_file_is_read_on_the_node(cluster, make_pool, tmp_path):
    cluster.add(1)
    module = tmp_path / "on_disk.py"
    module.write_text("import glasspool\nglasspool.register('double')(lambda x: 2 * x)")
    found, missing = make_pool(module), make_pool(module, max_restarts=0)
    assert await found.run("double", 4) == 8
    module.unlink()
    with pytest.raises(WorkerCrashError, match=r"No such file .*on_disk\.py"):
        await missing.ready()


async def test_blas_threads_are_a_share_of_the_node_not_of_the_pool(cluster, client, make_pool):
    def become_a_large_machine_with_no_thread_limits():
        import glasspool._platform.system

        glasspool._platform.system.usable_cpus = lambda: 16
        for name in [name for name in os.environ if name.endswith("_NUM_THREADS")]:
            del os.environ[name]

    cluster.add(4, 4)
    client.run(become_a_large_machine_with_no_thread_limits)
    for size, threads in [(2, "4"), (4, "2"), (32, "1")]:
        async with make_pool(size=size, min_size=0) as pool:
            assert await pool.run(os.getenv, "OPENBLAS_NUM_THREADS") == threads


def test_bad_arguments_are_refused_by_name(client):
    with pytest.raises(TypeError, match=r"client must be a distributed\.Client"):
        DaskLauncher("tcp://127.0.0.1:8786")
    with pytest.raises(ValueError, match="node_timeout must be above 0"):
        DaskLauncher(client, node_timeout=0)
    with pytest.raises(TypeError, match="launcher must be a launcher"):
        Pool(launcher=client)


def test_the_core_never_imports_dask_and_without_it_the_error_names_the_extra():
    program = (
        "import sys; sys.modules['dask'] = sys.modules['distributed'] = None\n"
        "import glasspool.telemetry\n"
        "with glasspool.Executor(1) as executor: print(executor.run(abs, -7))\n"
        "import glasspool.dask"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "7\n"
    assert "glasspool[dask]" in done.stderr
