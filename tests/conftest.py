import faulthandler
import os

import pytest

from glasspool import Pool
from glasspool._values.timing import Timing
from support.leaks import no_leaks_from

STDERR = pytest.StashKey()
# Has free-threaded Python give back freed memory sooner, for the tests that watch it go.
os.environ["MIMALLOC_PURGE_DELAY"] = "0"


def pytest_configure(config):
    config.stash[STDERR] = os.dup(2)  # While it is not being captured.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item):
    """An async test that has timed out blocks its fixtures' clean-up, which then has no timeout."""
    faulthandler.dump_traceback_later(300, exit=True, file=item.config.stash[STDERR])
    try:
        return (yield)
    finally:
        faulthandler.cancel_dump_traceback_later()


@pytest.fixture(params=["asyncio", "uvloop", "trio"])
def anyio_backend(request):
    if request.param == "uvloop":
        return "asyncio", {"use_uvloop": True}
    return request.param


@pytest.fixture
def launcher():
    return None


@pytest.fixture
def timing():
    """The intervals and thresholds of the test's pools. A test may change them at any time."""
    return Timing()


@pytest.fixture
async def make_pool(launcher, timing):
    """Makes pools of one worker unless told otherwise, and checks that they leave nothing."""
    pools = []

    def make(module=None, **options):
        pools.append(Pool(module, **{"size": 1, "launcher": launcher, **options}))
        pools[-1]._core.timing = timing
        return pools[-1]

    with no_leaks_from(launcher):
        yield make
        for pool in pools:
            await pool.destroy()
