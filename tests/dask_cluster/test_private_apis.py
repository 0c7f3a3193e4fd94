"""Each undocumented part of Dask that the launcher uses. A failure here names what has changed."""

import asyncio
import contextlib

import pytest
from distributed import Client, LocalCluster, Status
from distributed.comm import connect

from glasspool._launch.dask import private_apis as private
from support.calls import until
from support.dask_cluster import LOOPBACK

pytestmark = pytest.mark.anyio


@pytest.fixture
async def here(tmp_path):
    """A client, a node in this process, and a comm to it."""
    options = {"processes": False, "protocol": "tcp", "local_directory": str(tmp_path), **LOOPBACK}
    async with (
        LocalCluster(n_workers=1, threads_per_worker=3, asynchronous=True, **options) as cluster,
        Client(cluster, asynchronous=True, set_as_default=False) as client,
    ):
        (node,) = cluster.workers.values()
        comm = await connect(node.address)
        yield client, node, comm
        with contextlib.suppress(OSError):
            comm.abort()


def rename(name, dask_worker):
    dask_worker.name = name or int(name)


async def test_client_status_tells_running_from_closed(here):
    client, _, _ = here
    assert private.client_status(client) == "running"
    await client.close()
    assert private.client_status(client) == "closed"


async def test_client_loop_asyncio_loop_is_where_the_client_runs(here):
    assert private.client_loop(here[0]) is asyncio.get_running_loop()


async def test_client_connection_args_are_the_clients_credentials(here):
    client, _, _ = here
    assert private.connection_args(client) == client.security.get_connection_args("client")


async def test_scheduler_ncores_running_leaves_out_a_paused_node(here):
    client, node, _ = here
    await until(lambda: client.cluster.scheduler.running)
    assert await private.running_cores(client) == {node.address: 3}
    node.status = Status.paused
    await until(lambda: not client.cluster.scheduler.running)
    assert await private.running_cores(client) == {}


async def test_send_recv_with_op_run_calls_a_function_and_gives_its_error(here):
    _, node, comm = here
    assert await private.run_on_node(comm, rename, "renamed") is None
    assert node.name == "renamed"
    assert "ValueError" in await private.run_on_node(comm, rename, "")


async def test_worker_handlers_get_the_comm_and_add_no_reply(here):
    async def greet(comm, greeting):
        await comm.write(greeting)

    _, node, comm = here
    private.add_handler(node, "greet", greet)
    for greeting in ("first", "second"):
        await private.call_handler(comm, "greet", greeting=greeting)
        assert await comm.read() == greeting


async def test_comm_allow_offload_keeps_large_messages_off_dasks_thread(here, monkeypatch):
    async def offload(*_):
        raise LookupError

    _, node, comm = here
    private.add_handler(node, "ignore", lambda data: None)
    monkeypatch.setattr("distributed.comm.utils.OFFLOAD_THRESHOLD", 100_000)
    monkeypatch.setattr("distributed.comm.utils.offload", offload)
    with pytest.raises(LookupError):
        await private.call_handler(comm, "ignore", data=bytes(200_000))
    private.encode_on_the_loop(comm)
    await private.call_handler(comm, "ignore", data=bytes(200_000))


async def test_comm_stream_socket_can_be_closed_without_the_loop(here):
    _, _, comm = here
    socket = comm.stream.socket
    comm.stream.io_loop.remove_handler(socket)
    private.close_socket(comm)
    assert socket.fileno() == -1
