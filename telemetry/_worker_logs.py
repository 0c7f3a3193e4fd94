"""In a worker, sends log records to the parent's handlers instead of its own."""

from __future__ import annotations

import logging
import sys

from .._in_worker import process
from ._in_worker import send

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_TEXT = 64_000

_call_handlers = logging.Logger.callHandlers
_formatter = logging.Formatter()
_leveled: set[str] = set()


def forward(settings: tuple[int, dict[str, int]] | None) -> None:
    # Not a handler on the root logger: a module that sets up logging when it is imported would
    # remove that handler, or add its own in both processes and so log each record twice.
    logging.Logger.callHandlers = _forward if settings else _call_handlers  # type: ignore[method-assign,assignment]
    if settings:
        disabled, levels = settings
        for name in _leveled | levels.keys():
            logging.getLogger(name).setLevel(levels.get(name, logging.NOTSET))
        _leveled.update(levels)
        logging.disable(disabled)


def _forward(logger: logging.Logger, record: logging.LogRecord) -> None:
    if not process.is_worker:
        _call_handlers(logger, record)
        return
    try:
        send("logs", lambda: (_fields(record), _current_span()))
    except Exception:
        logging.Handler().handleError(record)


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    fields = {**vars(record), "msg": record.getMessage(), "args": None, "exc_info": None}
    if record.exc_info and not record.exc_text:
        fields["exc_text"] = _formatter.formatException(record.exc_info)
    return {name: _plain(value) for name, value in fields.items()}


def _plain(value: Any, depth: int = 4) -> Any:
    kind = type(value)
    if value is None or kind in (bool, int, float):
        return value
    if depth and kind in (list, tuple):
        return kind(_plain(item, depth - 1) for item in value)
    if depth and kind is dict:
        return {_plain(key, 0): _plain(item, depth - 1) for key, item in value.items()}
    return str(value)[:MAX_TEXT]


def _current_span() -> object:
    spans = sys.modules.get("glasspool.telemetry._worker_spans")
    return getattr(spans, "current_ids", lambda: None)()
