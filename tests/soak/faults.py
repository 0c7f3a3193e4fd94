"""Kills, stops and continues the workers of one pool."""

import contextlib
import signal
from time import monotonic

import psutil

PAUSES = (0.001, 0.01, 0.05, 0.3)


class Faults:
    def __init__(self, pool, witness, random):
        self._pool = pool
        self._witness = witness
        self._random = random
        self.plan(0, {})

    def plan(self, count, amounts):
        """Spread this many of each fault at random over a round of `count` calls."""
        self.killed = set()
        self.paused = 0
        self._stopped = {}  # When each process is to be continued.
        faults = [name for name, amount in amounts.items() for _ in range(amount)]
        self._planned = sorted((self._random.randrange(count), name) for name in faults)

    def inject(self, left):
        """Call as the calls that are `left` count down. A fault waits for a worker to hit."""
        if not self._planned or self._planned[-1][0] < left:
            return
        taken = self.killed | {process.pid for process in list(self._stopped)}
        if pids := [w.pid for w in self._pool.stats().workers if w.pid and w.pid not in taken]:
            with contextlib.suppress(psutil.NoSuchProcess):
                # A `Process` refuses to signal another that has been given the same pid.
                process = psutil.Process(self._random.choice(pids))
                getattr(self, f"_{self._planned.pop()[1]}")(process)

    def _kill(self, process):
        self.killed.add(process.pid)
        process.kill()

    def _pause(self, process):
        process.send_signal(signal.SIGSTOP)
        self._stopped[process] = monotonic() + self._random.choice(PAUSES)
        self.paused += 1

    def tend(self):
        """Call often. Continues the workers whose pause is over."""
        for process, until in list(self._stopped.items()):
            if until <= monotonic():
                del self._stopped[process]
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.SIGCONT)

    @property
    def over(self):
        return not self._stopped and self.killed <= self._witness.ends.keys()
