"""Restarts, resizes and broadcasts, all at once and while a round's calls and faults go on."""

import contextlib
import functools
from contextvars import copy_context

import anyio

from glasspool import WorkerCrashError

from . import mix, tasks
from .callers import in_thread
from .witness import submitting


class Broadcast:
    """It has one call for each worker, and only the pool knows how many those are."""

    def __init__(self, serial, is_fatal):
        self.serial, self.is_fatal = serial, is_fatal
        self.calls = []
        self.got = None  # Stays so if it raises for a crash.

    def __iter__(self):
        while True:
            self.calls.append(call := mix.UnseenCall(self.is_fatal, given_up=True))
            yield call

    def problems(self, runs):
        events = [call.finished for call in self.calls]
        started = [event for event in events if event.worker is not None]
        finished = {event.worker: event.pid for event in events if event.outcome == "ok"}
        if len({event.worker for event in started}) != len(started):
            yield f"a broadcast started twice in one slot: {started}"
        if not len(finished) <= (count := runs.pop(self.serial, 0)) <= len(started):
            yield f"a broadcast ran {count} times, but its events are {events}"
        due = None if any(event.outcome == "crash" for event in events) else finished
        if (self.got and {index: pid for index, (pid, _) in self.got.items()}) != due:
            yield f"a broadcast gave {self.got}, but its events imply {due}"


class Operator:
    def __init__(self, pool, profile, evidence, random, serials, counts, complain):
        self._pool, self._profile, self._evidence = pool, profile, evidence
        self._random, self._serials = random, serials
        self._counts, self._complain = counts, complain
        self._version = 0  # Of the settings that every worker should have.
        self.broadcasts = []

    async def play(self):
        self.broadcasts = []
        async with anyio.create_task_group() as group:
            group.start_soon(self._restart)
            group.start_soon(self._resize)
            group.start_soon(self._keep_broadcasting)
        # A template keeps a spare worker once it has made replacements. So that descriptors can be
        # compared between rounds, each round ends with one.
        for _ in range(2 * mix.SIZE):
            await self._broadcast(is_fatal=True)

    async def _call(self, method, *args, **options):
        call = functools.partial(getattr(self._pool, method), *args, **options)
        if self._profile.executor:
            return await in_thread(functools.partial(copy_context().run, call))
        return await call()

    async def _dawdle(self):
        await anyio.sleep(self._random.uniform(0, 0.1))

    async def _restart(self):
        await self._dawdle()
        version = self._random.choice((tasks.BAD_VERSION, *[next(self._serials) + 1] * 3))
        possible = {self._version}
        patience = None if self._profile.executor else self._random.choice((None, None, 0.15))
        # A fault may also hit the new worker. The audit of deaths checks that one did.
        with anyio.move_on_after(patience) as scope, contextlib.suppress(WorkerCrashError):
            await self._call("restart", initargs=(self._evidence, version))
            possible = {version}
            self._counts["restarts"] += 1
        if scope.cancelled_caught:
            possible.add(version)  # It may have succeeded just before its caller resumed.
            with contextlib.suppress(WorkerCrashError):
                await self._call("restart")  # Waits for the cancelled one to be undone.
        while not (got := await self._broadcast(is_fatal=False)):
            pass
        versions = {version for _, version in got.values()}
        if len(versions) > 1 or not versions <= possible:
            self._complain(f"after a restart, workers have the versions {got}, not {possible}")
        self._version = versions.pop()

    async def _resize(self):
        for size in self._random.randint(1, 2 * mix.SIZE), mix.SIZE:
            await self._dawdle()
            await self._call("resize", size)
            self._counts["resizes"] += 1

    async def _keep_broadcasting(self):
        for _ in range(4):
            await self._dawdle()
            await self._broadcast(is_fatal=self._random.random() < 0.25)

    async def _broadcast(self, is_fatal):
        self.broadcasts.append(work := Broadcast(next(self._serials), is_fatal))
        submitting.set(iter(work))
        with contextlib.suppress(WorkerCrashError):
            work.got = await self._call("broadcast", tasks.introduce, work.serial, is_fatal)
        self._counts["broadcasts"] += 1
        return work.got
