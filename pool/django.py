"""An `Executor` whose tasks can use Django. Needs `glasspool[django]`."""

from __future__ import annotations

import functools
import os
import pickle
import sys
from contextvars import ContextVar
from datetime import tzinfo
from typing import TYPE_CHECKING, Any

try:
    from django.conf import settings
except ModuleNotFoundError as error:
    error.add_note("glasspool.django needs Django: pip install 'glasspool[django]'")
    raise
from django.db import connections
from django.utils import timezone, translation

from ._api import executor
from ._api.loop_thread import LoopThread
from .hooks import Hook

__all__ = ["Executor"]

_MAX_KINDS_OF_CALLER = 1024
_COMMANDS = ("manage.py", "django-admin", os.path.join("django", "__main__.py"))

# What the caller's tasks take over. A `map` submits tasks later, in a copy of its caller's context.
_caller: ContextVar[object] = ContextVar("glasspool_django")


class Executor(executor.Executor):
    """A `glasspool.Executor` for a Django project, with the same arguments and methods.

    Its workers set Django up before they load `module` or run `initializer`. Each task has its
    caller's database settings, language and time zone, and stale connections are closed between
    tasks. Under tests, a task can reach only a test database.
    """

    if not TYPE_CHECKING:  # Type checkers then check calls against the base's signature.

        def __init__(self, *args, **options):
            super().__init__(*args, **options)
            self._django = _DjangoHook()
            self.attach(self._django)

        @functools.wraps(executor.Executor.batched)
        def batched(self, *args, **options):
            # One call of the function has one language, so callers who differ get separate batches.
            make = functools.partial(super().batched, *args, **options)
            make()  # Checks the arguments now.
            function_for = functools.lru_cache(_MAX_KINDS_OF_CALLER)(lambda *_: make())

            def submit(item, /, *, priority=0):
                databases, language, zone = self._django.note_caller()
                return function_for(databases, language, repr(zone))(item, priority=priority)

            return submit

    _django: _DjangoHook

    def _start(self) -> LoopThread:
        """Every call comes through here first, in its caller's thread."""
        self._django.note_caller()
        with self._lock:
            # `manage.py test --parallel` forks after it has imported the project, and leaves the
            # project no place to make a new executor. So a fork starts workers of its own.
            if self._thread is not None and self._thread.pid != os.getpid():
                self._thread = self._core.driver = None
        return super()._start()


class _DjangoHook(Hook):
    worker_module = "glasspool._worker.django_tasks"

    def __init__(self) -> None:
        self._source: str | bytes | None = None
        self._is_testing = False
        # The database settings as they were last seen, and their pickle.
        self._databases: tuple[object, bytes] = None, b""
        self._for_workers: object = None

    def note_caller(self) -> tuple[bytes, str | None, tzinfo]:
        """Returns the caller's pickled database settings, language and time zone."""
        self._source = self._source or _source_of_settings()
        # Never reset, since the end of a test run puts the real database back in the settings.
        if not self._is_testing and _is_testing():
            self._is_testing = True
        current = _database_settings(), self._is_testing
        seen, pickled = self._databases
        if current != seen:
            aliases = {alias: _picklable(each) for alias, each in current[0].items()}
            pickled = pickle.dumps((aliases, current[1]))
            self._for_workers = self._source, pickled
            self._databases = current, pickled
        caller = pickled, translation.get_language(), timezone.get_current_timezone()
        _caller.set(caller)
        return caller

    def worker_settings(self) -> object:
        return self._for_workers

    def submitted(self, task: str, task_id: int) -> object:
        return _caller.get(None) or self.note_caller()  # Another thread may enter a stream.


def _source_of_settings() -> str | bytes:
    """The name of the settings module, or the pickled arguments of `settings.configure`."""
    holder = settings
    # `override_settings` hides the module's name behind holders of its own.
    while not holder.SETTINGS_MODULE and hasattr(holder.default_settings, "SETTINGS_MODULE"):
        holder = holder.default_settings
    if holder.SETTINGS_MODULE:
        return str(holder.SETTINGS_MODULE)
    given = {name for name in dir(holder) if name.isupper() and holder.is_overridden(name)}
    try:
        return pickle.dumps({name: getattr(holder, name) for name in given})
    except Exception as error:
        error.add_note("Workers need to copy the values of settings.configure(). Use a module.")
        raise


def _is_testing() -> bool:
    if sys.argv[1:2] == ["test"] and sys.argv[0].endswith(_COMMANDS):
        return True
    # Set by `setup_test_environment`, which every test runner calls.
    return hasattr(getattr(sys.modules.get("django.test.utils"), "_TestState", None), "saved_data")


def _database_settings() -> dict[str, dict[str, Any]]:
    """A copy, by alias. Test runners change them in place."""
    in_use = {each.alias: each.settings_dict for each in connections.all(initialized_only=True)}
    return {
        alias: {name: v.copy() if isinstance(v, dict) else v for name, v in each.items()}
        for alias, each in (connections.settings | in_use).items()
    }


def _picklable(values: dict[str, Any]) -> dict[str, Any]:
    """Leaves out the likes of an SSL context, which a worker has from its own settings."""
    kept = {}
    for name, value in values.items():
        try:
            pickle.dumps(value)
            kept[name] = value
        except Exception:
            if isinstance(value, dict):
                kept[name] = _picklable(value)
    return kept
