import contextvars

import anyio
import pytest

from glasspool._platform.spinning import SPIN_TIME, Spinner


class Waits:
    """A spinner on a clock that moves only when it looks for its message."""

    def __init__(self):
        self.now = 0.0
        self.spinner = Spinner(lambda: self.now)

    def wait(self, arrives_after):
        """Returns the time spent spinning."""
        start = self.now

        def has_arrived():
            self.now += SPIN_TIME / 10
            return self.now - start >= arrives_after

        if self.spinner.is_due():
            self.spinner.spin(has_arrived)
        return self.now - start


def test_a_spin_ends_with_the_message_or_at_its_limit():
    assert Waits().wait(SPIN_TIME / 4) == pytest.approx(SPIN_TIME * 0.3)
    assert SPIN_TIME <= Waits().wait(1) < SPIN_TIME * 1.2


def test_spinning_all_but_stops_while_it_is_in_vain_and_resumes_when_it_pays():
    waits = Waits()
    assert sum(bool(waits.wait(1)) for _ in range(2000)) < 20
    quick = [waits.wait(SPIN_TIME / 4) for _ in range(400)]
    assert all(quick[-100:])


@pytest.mark.anyio
async def test_a_run_of_tiny_calls_lets_other_tasks_run_and_can_be_cancelled(make_pool):
    pool, calls = make_pool(), 0

    async def call_for_ever():
        nonlocal calls
        while True:
            calls += await pool.run(abs, -1)

    async with anyio.create_task_group() as group:
        group.start_soon(call_for_ever)
        while (before := calls) < 500:
            await anyio.lowlevel.checkpoint()
            assert calls - before <= 2
        group.cancel_scope.cancel()
    assert await pool.run(abs, -2) == 2


@pytest.mark.anyio
async def test_listeners_of_tiny_calls_get_a_copy_of_the_callers_context(make_pool):
    pool, request, seen = make_pool(), contextvars.ContextVar("request", default=None), set()
    pool.on("task:finished", lambda _: (seen.add(request.get()), request.set("a listener's")))
    request.set("the caller's")
    for number in range(1000):
        assert await pool.run(abs, -number) == number
    assert (seen, request.get()) == ({"the caller's"}, "the caller's")
