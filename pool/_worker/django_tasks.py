"""The worker module of `glasspool.django.Executor`'s hook."""

from __future__ import annotations

import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import tzinfo

import django
from django.conf import ENVIRONMENT_VARIABLE, settings
from django.utils import timezone, translation

from .._in_worker import loading
from .django_databases import Databases

_databases: Databases | None = None


def configure(given: tuple[str | bytes, bytes], worker: object) -> None:
    global _databases
    source, pickled_databases = given
    if _databases is not None:
        _databases.set_default(pickled_databases)
        return
    token = loading.set(True)
    if isinstance(source, str):
        os.environ[ENVIRONMENT_VARIABLE] = source
    elif not settings.configured:
        settings.configure(**pickle.loads(source))
        # The script's top level may run next, and Django refuses to be configured twice.
        vars(settings)["configure"] = lambda *args, **options: None
    _databases = Databases(has_settings_module=isinstance(source, str))
    _databases.set_default(pickled_databases)
    django.setup()
    loading.reset(token)


@contextmanager
def scope(caller: tuple[bytes, str | None, tzinfo]) -> Iterator[None]:
    """Nothing is undone at the end, since pickling the result can still run a query."""
    assert _databases is not None
    pickled_databases, language, zone = caller
    _databases.begin_task(pickled_databases)
    if language is None:
        translation.deactivate_all()
    else:
        translation.activate(language)
    timezone.activate(zone)
    yield


def clean_up() -> None:
    assert _databases is not None
    _databases.end_task()
