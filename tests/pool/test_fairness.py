"""`fair_by` with real workers. The scheduler's own tests cover the exact order."""

from functools import partial

import pytest

import glasspool
from glasspool import Executor, Pool, QueueFullError
from support import tasks
from support.calls import calls_to, lines

pytestmark = pytest.mark.anyio


async def test_a_flood_neither_shuts_out_nor_holds_up_a_quiet_tenant(make_pool, tmp_path):
    pool, log = make_pool(fair_by="tenant", max_queue=4), tmp_path / "log"

    async def ask(tenant):
        with glasspool.labels(tenant=tenant):
            return await pool.run(tasks.step, log, tenant)

    async with calls_to(pool, tmp_path) as calls:
        held = await calls.hold()
        *taken, newest, quiet = [await calls.start(partial(ask, tenant)) for tenant in "aaaaq"]
        with pytest.raises(QueueFullError, match="its tenant has the most") as refused:
            await newest
        assert refused.value.labels == {"tenant": "a"}
        held.gate.open()
        for call in *taken, quiet:
            await call
    assert lines(log) == list("aqaa")


def test_an_executors_map_takes_turns_with_other_tenants(launcher, tmp_path):
    gate, log = tasks.Gate(tmp_path), tmp_path / "log"
    with Executor(1, fair_by="tenant", launcher=launcher) as executor:
        executor.submit(tasks.hold, gate)
        with glasspool.labels(tenant="a"):
            results = executor.map(partial(tasks.step, log), "a" * 200, chunksize=1)
        with glasspool.labels(tenant="q"):
            executor.submit(tasks.step, log, "q")
        executor.ready()
        gate.open()
        assert len(list(results)) == 200
    assert lines(log).index("q") <= 1


@pytest.mark.parametrize("value", ["", 1, ["tenant"]])
def test_fair_by_must_name_a_label(value):
    with pytest.raises(TypeError, match="fair_by must be the name of a label"):
        Pool(fair_by=value)
