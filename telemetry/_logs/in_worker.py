"""In a worker, sends log records to the parent's handlers."""

from __future__ import annotations

import logging
import sys
import traceback
import weakref

from ... import is_worker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ...hooks import WorkerView

MAX_TEXT = 64_000

_call_handlers = logging.Logger.callHandlers
_add_handler = logging.Logger.addHandler
_added_by_tasks: weakref.WeakSet[logging.Handler] = weakref.WeakSet()
_formatter = logging.Formatter()
_given_a_level: set[str] = set()
_worker: WorkerView


def forward(settings: tuple[int, dict[str, int]] | None, worker: WorkerView) -> None:
    global _worker
    _worker = worker
    # Not a handler on the root logger: a module that sets up logging when it is imported would
    # remove that handler, or add its own in both processes and so log each record twice.
    logging.Logger.callHandlers = _forward if settings else _call_handlers  # type: ignore[method-assign,assignment]
    logging.Logger.addHandler = _note_handler  # type: ignore[method-assign,assignment]
    if settings:
        disabled, levels = settings
        for name in _given_a_level | levels.keys():
            logger, level = logging.getLogger(name), levels.get(name, logging.NOTSET)
            if logger.level != level:  # Setting it visits every logger, which is slow in a fork.
                logger.setLevel(level)
        _given_a_level.update(levels)
        if logging.root.manager.disable != disabled:
            logging.disable(disabled)


def _note_handler(logger: logging.Logger, hdlr: logging.Handler) -> None:
    """A handler that a task adds for itself, such as a file for one job, must still be called.

    One that an import adds, or that writes to the console, would repeat the parent's output.
    """
    _add_handler(logger, hdlr)
    if _worker.task_data() is not None and not _writes_to_console(hdlr) and not _is_importing():
        _added_by_tasks.add(hdlr)


def _writes_to_console(handler: logging.Handler) -> bool:
    return getattr(handler, "stream", False) in (sys.stdout, sys.stderr)


def _is_importing() -> bool:
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_code.co_filename == "<frozen importlib._bootstrap>" for frame, _ in frames)


def _call_handlers_of_tasks(logger: logging.Logger | None, record: logging.LogRecord) -> None:
    while logger:
        for handler in logger.handlers:
            if handler in _added_by_tasks and record.levelno >= handler.level:
                handler.handle(record)
        logger = logger.parent if logger.propagate else None


def _forward(logger: logging.Logger, record: logging.LogRecord) -> None:
    if not is_worker():
        _call_handlers(logger, record)
        return
    try:
        data = _fields(record), _error(record), _current_span(), _worker.task_labels()
    except Exception:
        data = None
        logging.Handler().handleError(record)
    _worker.send(data)
    if _added_by_tasks:
        _call_handlers_of_tasks(logger, record)


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    # structlog and JSON formatters pass a dict for the handler's formatter to lay out.
    is_structured = type(record.msg) is dict and not record.args
    message = record.msg if is_structured else record.getMessage()
    fields = {**vars(record), "msg": message, "args": None, "exc_info": None}
    if record.exc_info and not record.exc_text:
        fields["exc_text"] = _formatter.formatException(record.exc_info)
    return {name: _plain(value) for name, value in fields.items()}


def _error(record: logging.LogRecord) -> object:
    error = record.exc_info[1] if record.exc_info else None
    return _worker.portable(error) if isinstance(error, BaseException) else None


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
    spans = sys.modules.get("glasspool.telemetry._tracing.in_worker")
    return getattr(spans, "current_ids", lambda: None)()
