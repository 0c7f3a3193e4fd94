"""Drives one pool: a round of load and kills, a rest, and an audit."""

import contextlib
import logging
import os
import signal
from random import Random

import anyio
from opentelemetry.sdk.trace import TracerProvider

from glasspool import Pool, RejectedError, TaskTimeoutError, UnknownTaskError, WorkerCrashError
from glasspool.telemetry import instrument

from . import audit, mix, resources, tasks
from .witness import Witness

PATIENCE = 60  # Seconds with no progress that count as a hang.


class Subject:
    def __init__(self, name, seed, serials, registry, folder, complain):
        self.profile = profile = mix.PROFILES[name]
        self.ran = self.kills = 0
        self._registry = registry
        self._complain = lambda problem: complain(f"{name}: {problem}")
        self._random = Random(f"{seed} {name} rounds")
        self._calls = mix.calls(profile, Random(f"{seed} {name} calls"), serials)
        evidence = folder / name
        evidence.touch()
        self.pool = Pool(
            tasks.__name__,
            name=name,
            size=2,
            kill_timeout=0.03,
            # Workers are also killed as they start, which is no reason to wait or give up.
            backoff=lambda _: 0,
            max_restarts=1000,
            initializer=tasks.open_evidence,
            initargs=(str(evidence),),
            **profile.options,
        )
        self.witness = Witness(self.pool, evidence, self._complain)
        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(self.witness)
        instrument(self.pool, registry=registry, tracer_provider=provider, traces=profile.traced)
        logging.getLogger("soak.task").addHandler(self.witness)

    async def play_round(self, count, kills):
        """Have `count` calls admitted, with `kills` spread among them at random."""
        made = []
        self._left = count
        self._kill_at = sorted(self._random.randrange(count) for _ in range(kills))
        self._kills_due = 0
        with anyio.move_on_after(PATIENCE) as self._watchdog:
            async with anyio.create_task_group() as group:
                for _ in range(self._random.choice(mix.CALLERS)):
                    group.start_soon(self._keep_calling, made)
            while not self._is_at_rest():
                await anyio.sleep(0.005)
        if self._watchdog.cancelled_caught:
            left = resources.survivors(self.witness.ends)
            self._complain(f"hung with {self.pool.stats()}; processes left behind: {left}")
        else:
            self._audit(made)

    async def _keep_calling(self, made):
        delay = 0
        while self._left > 0:
            self._left -= 1
            if not self._left % 256:
                self._watchdog.deadline = anyio.current_time() + PATIENCE
            while self._kill_at and self._kill_at[-1] >= self._left:
                self._kill_at.pop()
                self._kills_due += 1
            if self._kills_due:
                self._kill()
            made.append(call := next(self._calls))
            await self._make(call)
            if call.outcome == "rejected":
                self._left += 1
                delay = min(delay * 2 + 0.01, 0.2)
                await anyio.sleep(self._random.uniform(0, delay))
            else:
                delay /= 2

    def _kill(self):
        killed = self.witness.killed
        if pids := [w.pid for w in self.pool.stats().workers if w.pid and w.pid not in killed]:
            killed.add(pid := self._random.choice(pids))
            self._kills_due -= 1
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    async def _make(self, call):
        self.witness.submitting = call
        running = self.pool.run(
            call.fn, call.serial, *call.args, timeout=call.timeout, priority=call.priority
        )
        got, right, call.outcome = None, True, "cancelled"
        try:
            if call.cancel_after is None:
                got, call.outcome = await running, "ok"
            else:
                with anyio.move_on_after(call.cancel_after):
                    got, call.outcome = await running, "ok"
        except RejectedError:
            call.outcome = "rejected"
        except TaskTimeoutError as error:
            got, call.outcome, right = repr(error), "timeout", error.timeout == call.timeout
        except WorkerCrashError:
            call.outcome = "crash"
        except Exception as error:
            got, call.outcome = repr(error), "error"
            if call.ends == "unknown":
                right = type(error) is UnknownTaskError and error.name == call.fn
            else:
                right = call.ends == "error" and got == repr(LookupError(call.serial))
        if call.outcome == "ok":
            right = call.ends == "ok" and got == call.expected
        if not right:
            self._complain(f"call {call.serial} of {call.fn} got {got!r:.300}")
        if call.finished is None:
            self._complain(f"the caller of {call.serial} resumed before task:finished")
        call.args = call.expected = None

    def _is_at_rest(self):
        stats, witness = self.pool.stats(), self.witness
        return (
            [worker.state for worker in stats.workers] == ["idle"] * stats.size
            and witness.killed <= witness.ends.keys()
            and not resources.survivors(witness.ends)
        )

    def _audit(self, calls):
        witness, runs = self.witness, self.witness.take_runs()
        self.ran += len(runs)
        self.kills += sum(witness.ends[pid].name == "worker:crash" for pid in witness.killed)
        audit.add_to_totals(calls, witness.totals)
        for problem in (
            *audit.check_calls(calls, witness, runs, self.profile),
            *audit.check_deaths(calls, witness, self.profile.options.get("concurrency", 1)),
            *audit.check_totals(witness, self.pool.stats(), self._registry, self.pool.name),
        ):
            self._complain(problem)
        witness.killed.clear()
        witness.forget()

    async def close(self):
        with anyio.move_on_after(PATIENCE) as scope:
            await self.pool.close()
        if scope.cancel_called or self.witness.living:
            self._complain(f"closing hung, or did not report the end of {self.witness.living}")
