"""The live page's list of what went wrong."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ... import events
from .._shared import labels_text

MAX_INCIDENTS = 40  # Each of workers, of errors and of refusals.
MAX_TEXT = 400
MAX_LABELLED = 8  # Of the tasks that one crash ends.
MAX_STACK = 8000
# A repeat after this many quiet seconds starts a new incident.
ERROR_GAP = 30.0
REFUSAL_GAP = 5.0
# From one line of code. Further messages share an incident, so they cannot push out other errors.
MAX_MESSAGES = 5

_NUMBER = re.compile(r"\d+")

_Incident = dict[str, Any]


def clip(text: str, most: int) -> str:
    """Drops the middle, since both a name and a stack say most at their ends."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"


def crash_cause(event: events.WorkerCrash) -> str:
    if event.cause == "signal":
        return event.signal or "signal"
    return f"exit code {event.exit_code}" if event.cause == "exit" else event.cause


def _raised_at(stack: str | None) -> str:
    """The file and line of a traceback's last frame."""
    return stack.rpartition('  File "')[2][:MAX_TEXT].partition("\n")[0] if stack else ""


class _Recent:
    """The incidents of one kind that were most recently added or repeated."""

    def __init__(self, gap: float = 0) -> None:
        self._gap = gap
        self.by_id: dict[int, _Incident] = {}
        self.by_cause: dict[Any, _Incident] = {}  # The latest of each cause.
        self.forgotten = 0

    def ongoing(self, cause: object, now: float) -> _Incident | None:
        incident = self.by_cause.get(cause)
        return incident if incident and now - incident["last"] < self._gap else None

    def repeat(self, cause: object, now: float, message: str) -> bool:
        """Count one more in the cause's ongoing incident, if it has one."""
        if incident := self.ongoing(cause, now):
            incident.update(last=now, count=incident["count"] + 1, latest=clip(message, MAX_TEXT))
            self.by_id[incident["id"]] = self.by_id.pop(incident["id"])
        return incident is not None

    def add(self, cause: object, incident: _Incident) -> None:
        self.by_id[incident["id"]] = self.by_cause[cause] = incident
        if len(self.by_id) > MAX_INCIDENTS:
            oldest = self.by_id.pop(next(iter(self.by_id)))
            self.by_cause = {key: each for key, each in self.by_cause.items() if each is not oldest}
            self.forgotten += 1


class Incidents:
    """Each kind is kept apart, so that many errors never push out a crash or a refusal."""

    def __init__(self) -> None:
        self._of_workers = _Recent()
        self._errors = _Recent(ERROR_GAP)
        self._refusals = _Recent(REFUSAL_GAP)
        self._refused: Counter[str] = Counter()  # By reason.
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
        self._of_workers.add(None, self._new(now, kind, title, detail, stack, labels))

    def of_refusal(self, now: float, error: events.ErrorInfo, labels: Mapping[str, str]) -> None:
        reason = error.reason or error.type_name
        self._refused[reason] += 1
        if not self._refusals.repeat(reason, now, error.message):
            title = f"Refused for {reason}"
            incident = self._new(now, "rejected", title, error.message, None, [labels])
            self._refusals.add(reason, incident)

    def of_error(
        self, now: float, task: str, error: events.ErrorInfo, labels: Mapping[str, str]
    ) -> None:
        """Errors have one cause if their messages differ only in numbers, and all else is equal."""
        errors, title = self._errors, f"{error.type_name} in {task}"
        place = title, _raised_at(error.stack)
        cause: tuple[object, str | None] = place, _NUMBER.sub("0", error.message[:MAX_TEXT])
        if not errors.ongoing(cause, now):
            from_here = [key for key in errors.by_cause if key[0] == place]
            if sum(1 for key in from_here if errors.ongoing(key, now)) >= MAX_MESSAGES:
                cause, title = (place, None), f"{title}, with various messages"
        if not errors.repeat(cause, now, error.message):
            errors.add(cause, self._new(now, "error", title, error.message, error.stack, [labels]))

    def _new(
        self,
        now: float,
        kind: str,
        title: str,
        detail: str,
        stack: str | None,
        labels: Sequence[Mapping[str, str]],
    ) -> _Incident:
        self._ids += 1
        return {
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

    def report(self, since: float) -> dict[str, Any]:
        kinds = self._of_workers, self._errors, self._refusals
        return {
            "incidents": [_news(each, since) for kind in kinds for each in kind.by_id.values()],
            "forgotten": sum(kind.forgotten for kind in kinds),
            "refused": dict(self._refused),
        }


def _news(incident: _Incident, since: float) -> _Incident:
    """What a reader lacks who had the incident at `since`. The id alone says that it is kept."""
    if incident["at"] >= since:
        return dict(incident)
    changed = ("last", "count", "latest") if incident["last"] >= since else ()
    return {key: incident[key] for key in ("id", *changed)}
