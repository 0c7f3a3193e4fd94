"""The live page's list of what went wrong."""

from collections.abc import Mapping, Sequence
from typing import Any

from ... import events
from .._shared import labels_text

MAX_INCIDENTS = 40  # Of workers, and as many again of tasks.
MAX_TEXT = 400
MAX_LABELLED = 8  # Of the tasks that one crash ends.
MAX_STACK = 8000
REPEAT_WINDOW = 30.0

_Incident = dict[str, Any]


def clip(text: str, most: int) -> str:
    """Drops the middle, since both a name and a stack say most at their ends."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"


def crash_cause(event: events.WorkerCrash) -> str:
    if event.cause == "signal":
        return event.signal or "signal"
    return f"exit code {event.exit_code}" if event.cause == "exit" else event.cause


class Incidents:
    """Tasks' incidents are kept apart from workers', so that many errors never push out a crash."""

    def __init__(self) -> None:
        self._of_workers: dict[object, _Incident] = {}
        self._of_tasks: dict[object, _Incident] = {}
        self._ids = 0

    def of_worker(self, now: float, event: events.Event) -> None:
        stack = None
        labels: Sequence[Mapping[str, str]] = ()
        if isinstance(event, events.WorkerCrash):
            kind, stack, labels = "crash", event.stack, event.labels
            title = crash_cause(event) + (f" in {', '.join(event.tasks)}" if event.tasks else "")
            detail = "will be replaced" if event.will_respawn else "will not be replaced"
        elif isinstance(event, events.WorkerTimeout):
            kind, stack, labels = "timeout", event.stack, [event.labels]
            title, detail = f"{event.task} ran past {event.timeout:g} s", f"task {event.task_id}"
        elif isinstance(event, events.WorkerExit) and event.reason == "cancelled":
            kind, title, detail = "killed", "A cancelled task did not stop", "its worker was killed"
        elif isinstance(event, events.WorkerDead):
            kind, title, detail = "dead", "Out of restarts", "new work gives it another try"
        else:
            return
        pid = getattr(event, "pid", None)
        detail = f"Worker {event.worker}{f', pid {pid}' if pid else ''}: {detail}"
        self._add(self._of_workers, self._ids, now, kind, title, detail, stack, labels)

    def of_task(
        self, now: float, task: str, kind: str, error: events.ErrorInfo, labels: Mapping[str, str]
    ) -> None:
        refused = kind == "rejected"
        key = error.reason if refused else (task, error.type_name)
        earlier = self._of_tasks.get(key)
        if earlier and now - earlier["last"] < REPEAT_WINDOW:
            earlier["count"] += 1
            earlier["last"] = now
            return
        title = f"Refused for {error.reason}" if refused else f"{error.type_name} in {task}"
        self._add(self._of_tasks, key, now, kind, title, error.message, error.stack, [labels])

    def _add(
        self,
        kept: dict[object, _Incident],
        key: object,
        now: float,
        kind: str,
        title: str,
        detail: str,
        stack: str | None,
        labels: Sequence[Mapping[str, str]],
    ) -> None:
        self._ids += 1
        kept.pop(key, None)
        kept[key] = {
            "id": self._ids,
            "at": now,
            "last": now,
            "count": 1,
            "kind": kind,
            "title": clip(title, MAX_TEXT),
            "detail": clip(detail, MAX_TEXT),
            "stack": stack and clip(stack, MAX_STACK),
            "labels": [labels_text(each) for each in labels if each][:MAX_LABELLED],
        }
        if len(kept) > MAX_INCIDENTS:
            del kept[next(iter(kept))]

    def report(self, since: float) -> list[_Incident]:
        """Every incident; the text only of those that the reader has not had."""
        return [
            dict(each) if each["at"] >= since else {k: each[k] for k in ("id", "last", "count")}
            for each in (*self._of_workers.values(), *self._of_tasks.values())
        ]
