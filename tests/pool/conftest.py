"""Runs every test that takes a launcher once more, on asyncio and a Dask cluster."""

import pytest

from support.dask_cluster import running_cluster


def pytest_generate_tests(metafunc):
    if "launcher" in metafunc.fixturenames:
        metafunc.parametrize("launcher", ["local", "dask"], indirect=True)


def pytest_collection_modifyitems(config, items):
    def applies(item):
        params = item.callspec.params if hasattr(item, "callspec") else {}
        return params.get("launcher") != "dask" or (
            params.get("anyio_backend", "asyncio") == "asyncio"
            and not item.get_closest_marker("local_only")
        )

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)


@pytest.fixture(scope="session")
def two_nodes(tmp_path_factory):
    with running_cluster(tmp_path_factory) as cluster:
        cluster.add(2, 2)
        yield cluster


@pytest.fixture
def launcher(request):
    if request.param == "local":
        yield None
        return
    from glasspool.dask import DaskLauncher

    # A client for each test, so that the local ones see none of its threads or sockets.
    with request.getfixturevalue("two_nodes").client() as client:
        yield DaskLauncher(client)
