"""Offers a pool to the command. The process listens while any such pool is running."""

from __future__ import annotations

import atexit
import logging
import os
import threading

from ...hooks import Hook, PoolView
from .._live.history import History
from .answers import Offered, answer
from .server import Server

_log = logging.getLogger("glasspool")


class _Running:
    """The offered pools of this process that are running, and the server that they share."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._pools: list[Offered] = []
        self._server: Server | None = None

    def add(self, pool: Offered) -> None:
        with self._lock:
            if pool not in self._pools:
                self._pools = [*self._pools, pool]
            try:
                self._server = self._server or Server(lambda *args: answer(self._pools, *args))
            except (OSError, RuntimeError) as error:
                _log.warning(
                    "The glasspool command cannot reach pool %r: %s", pool.view.name, error
                )

    def remove(self, pool: Offered) -> None:
        with self._lock:
            self._pools = [each for each in self._pools if each is not pool]
            if not self._pools:
                self.stop()

    def stop(self) -> None:
        server, self._server = self._server, None
        if server is not None:
            server.close()

    def forget_after_fork(self) -> None:
        if self._server is not None:
            self._server.disown()
        self._lock, self._pools, self._server = threading.RLock(), [], None


_running = _Running()
atexit.register(_running.stop)
os.register_at_fork(after_in_child=_running.forget_after_fork)


class Console(Hook):
    def __init__(self, history: History, keep_alive: object) -> None:
        self._history, self._keep_alive = history, keep_alive

    def attached(self, pool: PoolView) -> None:
        offered = self._offered = Offered(pool, self._history)

        def started(_: object) -> None:
            offered.note_loop_thread()
            _running.add(offered)

        pool.on("pool:started", started)
        pool.on("pool:closed", lambda _: _running.remove(offered))
        if pool.call_on_loop(offered.note_loop_thread):
            _running.add(offered)

    def detached(self) -> None:
        _running.remove(self._offered)
