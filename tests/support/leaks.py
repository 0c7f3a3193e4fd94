"""Checks that pools leave no process or thread behind."""

import contextlib
import threading

import psutil


@contextlib.contextmanager
def no_leaks_from(launcher=None):
    me = psutil.Process()
    children, threads = set(me.children()), set(threading.enumerate())
    yield
    if launcher is None:
        assert set(me.children()) <= children
        assert not [t for t in set(threading.enumerate()) - threads if "glasspool" in t.name]
