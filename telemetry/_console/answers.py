"""What a program answers to each request. This runs on the server's threads."""

from __future__ import annotations

import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ... import Profile, TaskStats
from ...hooks import PoolView
from .._live.data import page_data
from .._live.history import History
from .channel import MAX_PROFILE

LOOP_WAIT = 0.5  # An event loop that takes longer to run a callback is reported as blocked.
_WORKER_WAIT = 1.5  # Longer than the pool itself waits for a worker's answer.
_LOOK_EVERY = 0.005

Json = dict[str, Any]
HasLeft = Callable[[], bool]


@dataclass(eq=False)
class Offered:
    view: PoolView
    history: History
    loop_thread: int = 0

    def note_loop_thread(self) -> None:
        self.loop_thread = threading.get_ident()


def answer(pools: Sequence[Offered], request: Json, has_left: HasLeft) -> Json:
    """Raises `ValueError` for a bad request."""
    name = _field(request, "pool", str, type(None))
    pools = [pool for pool in pools if name in (None, pool.view.name)]
    match request.get("command"):
        case "status":
            limit = _field(request, "limit", int, type(None))
            if limit is not None and not 0 <= limit <= sys.maxsize:
                raise ValueError("`limit` is out of range")
            details = [_status(pool.view, limit) for pool in pools]
        case "stacks":
            details = _stacks(pools)
        case "profile":
            details = _profiles(pools, _field(request, "seconds", int, float), has_left)
        case "abort":
            task_id = _field(request, "task", int)
            details = [{"aborted": pool.view.abort(task_id)} for pool in pools]
        case "summary":
            details = [pool.history.summary() for pool in pools]
        case "page":
            query = _field(request, "query", dict)
            if not all(isinstance(value, str) for value in query.values()):
                raise ValueError("The values of `query` must be text")
            return {"page": page_data([pool.history for pool in pools], query) if pools else None}
        case _:
            raise ValueError("Unknown `command`")
    program = os.path.basename(sys.argv[0]) if sys.argv else ""  # Arguments can hold secrets.
    return {
        "pools": [
            {"pid": os.getpid(), "program": program, "pool": pool.view.name, **loop, **detail}
            for pool, loop, detail in zip(pools, _loops(pools), details, strict=True)
        ]
    }


def _field(request: Json, name: str, *types: type) -> Any:
    if type(value := request.get(name)) not in types:
        raise ValueError(f"`{name}` is missing, or has the wrong type")
    return value


def _wait(condition: Callable[[], object], seconds: float) -> None:
    """Polls, so that the callbacks on a pool's loop need take no lock."""
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(_LOOK_EVERY)


def _loops(pools: Sequence[Offered]) -> list[Json]:
    """Whether each pool's event loop is blocked, and if so where."""
    silent = set(pools)
    for pool in pools:
        if not pool.view.call_on_loop(partial(silent.discard, pool)):
            silent.discard(pool)
    _wait(lambda: not silent, LOOP_WAIT)
    return [
        {"loop_blocked": True, "loop_stack": _stack_of(pool.loop_thread)}
        if pool in silent
        else {"loop_blocked": False, "loop_stack": None}
        for pool in pools
    ]


def _stack_of(thread: int) -> str | None:
    # With no GIL, reading the frames of a running thread can crash (CPython issue 152355).
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        return None
    frame = sys._current_frames().get(thread)
    return "".join(traceback.format_stack(frame, limit=30)) if frame else None


def _task(task: TaskStats) -> Json:
    progress = task.progress and vars(task.progress)
    return vars(task) | {"labels": dict(task.labels), "progress": progress}


def _status(view: PoolView, limit: int | None) -> Json:
    """`limit` is for waiting tasks. All that run are listed."""
    stats = view.stats()
    running = [task for worker in stats.workers for task in worker.tasks]
    listed = view.tasks(None if limit is None else min(limit + stats.running, sys.maxsize))
    tasks = {task.id: _task(task) for task in (*running, *listed)}
    workers = [vars(w) | {"tasks": [task.id for task in w.tasks]} for w in stats.workers]
    memory = sum(view.worker_memory())
    return vars(stats) | {"workers": workers, "memory": memory, "tasks": list(tasks.values())}


def _stacks(pools: Sequence[Offered]) -> list[Json]:
    running = [[t for w in pool.view.stats().workers for t in w.tasks] for pool in pools]
    stacks: dict[int, str | None] = {}  # Task ids are unique in a process.
    for pool, tasks in zip(pools, running, strict=True):
        for task in tasks:
            pool.view.request_stack(task.id, partial(stacks.__setitem__, task.id))
    _wait(lambda: len(stacks) == sum(map(len, running)), _WORKER_WAIT)
    return [{"tasks": [_task(t) | {"stack": stacks.get(t.id)} for t in tasks]} for tasks in running]


def _profiles(pools: Sequence[Offered], seconds: float, has_left: HasLeft) -> list[Json]:
    if not 0 < seconds <= MAX_PROFILE:
        raise ValueError(f"`seconds` must be above 0, and at most {MAX_PROFILE}")
    done: dict[Offered, Profile] = {}
    cancels = [p.view.request_profile(seconds, partial(done.__setitem__, p)) for p in pools]
    _wait(lambda: len(done) == len(pools) or has_left(), seconds + _WORKER_WAIT)
    for cancel in cancels:
        cancel()
    return [{"stacks": list(done[p].stacks.items()) if p in done else None} for p in pools]
