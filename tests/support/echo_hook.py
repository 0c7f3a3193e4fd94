"""A hook's worker module that reports each call to it."""

import contextlib


def configure(settings, view):
    global worker
    worker = view
    worker.send(("configure", settings))


@contextlib.contextmanager
def scope(context):
    worker.task_data()["context"] = context
    yield
    worker.send(("scope", worker.task_data()["context"]))


def close():
    worker.send(("close", worker.task_data()))
