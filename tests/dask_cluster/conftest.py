import pytest

from glasspool.dask import DaskLauncher
from support.dask_cluster import running_cluster


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def scheduler(tmp_path_factory):
    with running_cluster(tmp_path_factory) as cluster:
        yield cluster


@pytest.fixture
def cluster(scheduler):
    """Starts with no nodes."""
    yield scheduler
    scheduler.clear()


@pytest.fixture
def client(cluster):
    with cluster.client() as client:
        yield client


@pytest.fixture
def launcher(client):
    return DaskLauncher(client)
