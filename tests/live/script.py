"""A history of events on a made-up clock."""

from glasspool import Pool, events
from glasspool.telemetry._live.history import History


class Script:
    """Publishes events on the bus of a pool that never starts."""

    def __init__(self, size=1):
        self.now = 1000.0
        self.pool = Pool(size=size, name="script")
        self.history = History(lambda: self.now)
        self.pool.attach(self.history)

    def publish(self, kind, **fields):
        self.pool._core.bus.publish(kind, fields, None)
        assert self.pool._core.bus.errors == 0

    def run(self, duration, task="work", *, error=None, worker=0, wait=0.0, known=True, **cost):
        self.now += duration
        self.publish(
            events.TaskFinished,
            task=task,
            task_id=1,
            outcome="ok" if error is None else "rejected" if error.reason else "error",
            wait=wait,
            duration=duration,
            worker=worker,
            error=error,
            known=known,
            **{"cpu": None, "memory": None} | cost,
        )

    def fail(self, message, line=1):
        stack = f'  File "app.py", line {line}, in work\nValueError: {message}'
        self.run(0.1, error=events.ErrorInfo("ValueError", message, stack))

    def refuse(self, reason, after=0.0):
        self.now += after
        self.run(0, error=events.ErrorInfo("QueueFullError", "No room", reason=reason), worker=None)

    def crash(self, stack):
        self.publish(
            events.WorkerCrash,
            worker=0,
            pid=1,
            cause="signal",
            signal="SIGSEGV",
            stack=stack,
            tasks=("work",),
            will_respawn=True,
        )

    def report(self, since=0):
        return self.history.report(since)
