"""Records a pool's events, and lets a test wait for one."""

import anyio


class Recorder:
    def __init__(self, pool):
        self.events = []
        self._changed = None
        pool.on("*", self._add)

    def _add(self, event):
        self.events.append(event)
        if self._changed is not None:
            self._changed.set()

    def of(self, name, **fields):
        return [
            event
            for event in self.events
            if event.name == name and all(getattr(event, k) == v for k, v in fields.items())
        ]

    async def wait(self, name, count=1, **fields):
        """Return the `count`th such event, when there is one."""
        with anyio.fail_after(60):
            while len(found := self.of(name, **fields)) < count:
                if self._changed is None or self._changed.is_set():
                    self._changed = anyio.Event()
                await self._changed.wait()
        return found[count - 1]
