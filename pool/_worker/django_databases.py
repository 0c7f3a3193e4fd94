"""Keeps a worker's Django connections on the databases that its task's caller has."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import threading
from contextvars import ContextVar
from typing import Any, NamedTuple

from asgiref.sync import SyncToAsync
from django.core.exceptions import ImproperlyConfigured
from django.db import Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper

Settings = dict[str, Any]

_IN_MEMORY = (
    "The database {alias!r} is in the parent's memory, which a worker process cannot reach. Keep "
    "it in a file. For tests, set DATABASES[{alias!r}]['TEST'] = {{'NAME': 'test.sqlite3'}}."
)
_NOT_FOR_TESTS = (
    "Tests are running, but {alias!r} is not a test database, so workers may not use it. Start the "
    "executor and its tasks in a TransactionTestCase whose `databases` has {alias!r}. If it is "
    "meant for tests, also give its name as DATABASES[{alias!r}]['TEST']['NAME']."
)


class _Choice(NamedTuple):
    """What a task may connect to."""

    settings: dict[str, Settings]  # By alias.
    refusals: dict[str, str]  # The reason, by the name of the database.


class Databases:
    def __init__(self, has_settings_module: bool) -> None:
        self._own: dict[str, Settings] = dict(connections.settings)
        names = {str(each["NAME"]) for each in self._own.values()}
        self._real_names = names if has_settings_module else None
        self._choose = functools.lru_cache(maxsize=64)(self._make_choice)
        self._choice: ContextVar[_Choice] = ContextVar("glasspool_databases")
        self._default = _Choice({}, {})  # For the initializer, and threads that tasks start.
        self._busy_threads = {threading.get_ident()}  # This one runs the initializer.
        self._has_async_queries = self._is_testing = False
        self._check_every_query()

    def _check_every_query(self) -> None:
        """Connections belong to threads, and Django has no signal that comes before one opens."""
        ensure_connection = BaseDatabaseWrapper.ensure_connection

        def check_first(connection: Any) -> None:
            choice = self._choice.get(self._default)
            _follow(connection, choice)
            if refusal := choice.refusals.get(str(connection.settings_dict["NAME"])):
                raise ImproperlyConfigured(refusal)
            if threading.get_ident() not in self._busy_threads:
                self._has_async_queries = True
            ensure_connection(connection)

        BaseDatabaseWrapper.ensure_connection = check_first

    def _make_choice(self, pickled: bytes) -> _Choice:
        aliases, is_testing = pickle.loads(pickled)
        choice = _Choice({}, {})
        for alias, given in aliases.items():
            own = self._own.get(alias, {})
            options = own.get("OPTIONS", {}) | given["OPTIONS"]
            each = choice.settings[alias] = own | given | {"OPTIONS": options}
            if _is_in_memory(each):
                choice.refusals.setdefault(str(each["NAME"]), _IN_MEMORY.format(alias=alias))
            elif is_testing and not self._is_for_tests(each, aliases):
                choice.refusals.setdefault(str(each["NAME"]), _NOT_FOR_TESTS.format(alias=alias))
            if is_testing:
                # A connection that stays open would keep the runner from dropping the database.
                each["CONN_MAX_AGE"] = 0
                options.pop("pool", None)
        if is_testing and not self._is_testing:
            self._is_testing = True
            from django.test.utils import setup_test_environment

            setup_test_environment(debug=False)  # So that a task sends no real mail.
        return choice

    def _is_for_tests(self, database: Settings, aliases: dict[str, Settings]) -> bool:
        """A runner leaves the real name in place until, and unless, a test needs the database."""
        name = str(database["NAME"])
        test_name = aliases.get(database["TEST"]["MIRROR"], database)["TEST"]["NAME"]
        if self._real_names is not None:
            return name not in self._real_names or name == str(test_name)
        # `settings.configure` leaves no record of the real names. A clone's name has a suffix.
        return name.startswith(os.path.splitext(test_name)[0] if test_name else "test_")

    def set_default(self, pickled: bytes) -> None:
        self._default = self._choose(pickled)
        connections.settings.update(self._default.settings)

    def begin_task(self, pickled: bytes) -> None:
        self.set_default(pickled)
        self._choice.set(self._choose(pickled))
        self._busy_threads.add(threading.get_ident())
        self._close_stale()

    def end_task(self) -> None:
        self._close_stale()
        self._busy_threads.discard(threading.get_ident())

    def _close_stale(self) -> None:
        choice = self._choice.get(self._default)
        _close_stale_in_this_thread(choice)
        if self._has_async_queries:
            # Async tasks share asgiref's one thread for queries, and so its connections.
            is_shared = bool(self._busy_threads - {threading.get_ident()})
            SyncToAsync.single_thread_executor.submit(
                _close_stale_in_this_thread, choice, is_shared
            )


def _follow(connection: Any, choice: _Choice) -> None:
    wanted = choice.settings.get(connection.alias)
    if wanted is None or connection.settings_dict is wanted:
        return
    if connection is connections[connection.alias]:  # Not one that a task has built for itself.
        connection.close()
        if hasattr(connection, "close_pool"):
            connection.close_pool()
        connection.connection, connection.settings_dict = None, wanted


def _close_stale_in_this_thread(choice: _Choice, only_if_failed: bool = False) -> None:
    """As Django does between requests."""
    for connection in connections.all(initialized_only=True):
        if only_if_failed and not connection.errors_occurred:
            continue
        connection.queries_log.clear()
        # Closing can fail if the server has gone. Django forgets the connection all the same.
        with contextlib.suppress(Error):
            _follow(connection, choice)
            connection.close_if_unusable_or_obsolete()


def _is_in_memory(database: Settings) -> bool:
    name = str(database["NAME"])
    return name.startswith((":memory:", "file::memory:")) or "mode=memory" in name
