"""Kills, stops and continues the workers of one pool, and kills its template."""

import contextlib
import os
import signal
import time

import psutil

START_TIMEOUT = 3  # The pools' option, which is also how long a stopped worker is given.
PAUSES = (0.001, 0.01, 0.05, 0.2, 0.6)  # After the last, its waiting tasks have gone elsewhere.
LONGEST_STOP = 30


class Faults:
    """A pause is a SIGSTOP and then a SIGCONT. A freeze is a SIGSTOP alone."""

    def __init__(self, pool, witness, random, complain):
        self._pool = pool
        self._witness = witness
        self._random = random
        self._complain = complain
        self.plan(0, {})

    def plan(self, count, amounts):
        """Spread this many of each fault at random over a round of `count` calls."""
        self.killed = set()
        self.frozen = {}  # The Unix time of each SIGSTOP, by pid.
        self.pauses = self.templates = 0
        self.orphans = set()  # Forks of a killed template, which the pool may never have heard of.
        self._processes = {}  # Each refuses to signal a later process that has the same pid.
        self._paused_until = {}
        faults = [name for name, amount in amounts.items() for _ in range(amount)]
        self._planned = sorted((self._random.randrange(count), name) for name in faults)

    def inject(self, left):
        """Call as the calls that are `left` count down. A fault waits for a worker to hit."""
        if not self._planned or self._planned[-1][0] < left:
            return
        taken = {None, *self.killed, *self.frozen, *self._paused_until}
        if not (pids := [w.pid for w in self._pool.stats().workers if w.pid not in taken]):
            return
        pid, (_, fault) = self._random.choice(pids), self._planned.pop()
        with contextlib.suppress(psutil.NoSuchProcess):
            self._processes[pid] = psutil.Process(pid)
            if fault == "kills":
                self._kill(pid)
                return
            if fault == "templates":
                self._kill_template(self._processes[pid].parent())
                return
            now = time.time()
            self._send(pid, signal.SIGSTOP)
            if fault == "freezes":
                self.frozen[pid] = now
            else:
                self._paused_until[pid] = now + self._random.choice(PAUSES)
                self.pauses += 1

    def tend(self):
        """Call often. Ends each pause, and each freeze that the pool is not meant to end."""
        now = time.time()
        for pid, until in list(self._paused_until.items()):
            if until <= now:
                self._send(pid, signal.SIGCONT)
                del self._paused_until[pid]
        for pid in self.still_frozen - self.killed:
            if now > self.frozen[pid] + LONGEST_STOP:
                self._complain(f"the stopped worker {pid} was never replaced: {self._pool.stats()}")
                self._kill(pid)
            elif now > self.frozen[pid] + START_TIMEOUT + 1 and self._runs_a_task(pid):
                self._kill(pid)  # A task with no timeout may take for ever.

    @property
    def still_frozen(self):
        return {pid for pid in list(self.frozen) if pid not in self._witness.ends}

    @property
    def over(self):
        ended = all(pid in self._witness.ends for pid in (*self.killed, *self.frozen))
        return ended and not self._paused_until

    def _runs_a_task(self, pid):
        workers = self._pool.stats().workers
        return any(w.pid == pid and (w.running_for or 0) > START_TIMEOUT for w in workers)

    def _kill_template(self, template):
        """It is stopped first, so that it forks no worker after its workers have been listed."""
        if template is None or template.ppid() != os.getpid():
            return  # The worker's template has died already.
        template.suspend()
        known = {worker.pid for worker in self._pool.stats().workers}
        workers = {child.pid for child in template.children()}
        if template.status() != psutil.STATUS_STOPPED:  # The pool has continued it.
            template.resume()
            return
        template.kill()
        self.templates += 1
        self.killed |= workers & known
        self.orphans |= workers

    def _kill(self, pid):
        self.killed.add(pid)
        self._send(pid, signal.SIGKILL)

    def _send(self, pid, number):
        with contextlib.suppress(psutil.NoSuchProcess):
            self._processes[pid].send_signal(number)
