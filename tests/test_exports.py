"""What the package exports, and what it may import."""

import ast
import inspect
import os
import pickle
import re
import subprocess
import sys
import traceback
import typing

import pytest

import glasspool
from glasspool._api.aliases import PoolOptions
from support.programs import ROOT

PUBLIC = {
    *("Pool", "Executor", "PoolStats", "WorkerStats", "TaskStats", "SharedBuffer", "move"),
    *("register", "cancelled", "check_cancelled", "worker_state", "is_worker", "TaskCancelled"),
    *("PoolError", "RejectedError", "QueueFullError", "QueueWaitError", "TaskTimeoutError"),
    *("WorkerCrashError", "UnknownTaskError", "SerializationError", "RemoteError"),
    *("PoolClosedError", "NoPoolError", "Batched", "BlockingBatched"),
    *("labels", "TaskAbortedError", "TaskFuture", "report_progress", "Progress"),
    *("task_info", "worker_info", "TaskInfo", "WorkerInfo", "Profile"),
}


def imports(path):
    """Every dotted name that the file imports, anywhere in it."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (f"{getattr(node, 'module', None) or ''}.{a.name}" for a in node.names)


def test_the_export_list_is_the_public_api():
    assert sorted(glasspool.__all__) == sorted(PUBLIC)
    assert set(dir(glasspool)) >= PUBLIC
    for name in PUBLIC:
        assert getattr(glasspool, name).__name__ == name
        assert getattr(glasspool, name).__doc__
    with pytest.raises(AttributeError, match="Scheduler"):
        _ = glasspool.Scheduler


def test_type_checkers_see_every_export():
    assert {name.split(".")[-1] for name in imports(ROOT / "pool/__init__.py")} >= PUBLIC


def test_the_pool_never_imports_telemetry():
    forbidden = {"telemetry", "prometheus_client", "opentelemetry"}
    found = [(path.name, name) for path in (ROOT / "pool").rglob("*.py") for name in imports(path)]
    assert found
    assert [(file, name) for file, name in found if forbidden & set(name.split("."))] == []


def test_a_running_pool_has_loaded_no_telemetry():
    program = (
        "import asyncio, sys, glasspool\n"
        "asyncio.run(glasspool.Pool(size=1).run(abs, 1))\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "glasspool._engine.driver" in loaded
    assert [name for name in loaded if "telemetry" in name or "prometheus" in name] == []


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_an_idle_worker_has_imported_only_the_standard_library_and_glasspool(make_pool):
    # Without site, whose .pth files import what they like into every interpreter.
    pool = make_pool(python_args=["-S"])
    await pool.run(os.getpid)
    loaded = await pool.run(eval, "list(__import__('sys').modules)", {})
    packages = {name.split(".")[0] for name in loaded}
    assert packages - sys.stdlib_module_names == {"__main__", "glasspool"}
    assert not packages & {"asyncio", "logging", "multiprocessing"}


def test_public_classes_print_and_pickle_under_their_public_names():
    for name in PUBLIC:
        if isinstance(cls := getattr(glasspool, name), type):
            assert repr(cls) == f"<class 'glasspool.{name}'>"
            assert pickle.loads(pickle.dumps(cls)) is cls
    with glasspool.Executor(1) as executor:
        crash = executor.submit(os._exit, 3).exception()
    assert traceback.format_exception_only(crash)[0].startswith("glasspool.WorkerCrashError: ")
    assert pickle.loads(pickle.dumps(crash)).exit_code == 3
    assert typing.get_type_hints(glasspool.PoolStats)["size"] is int


def test_help_explains_every_option_and_an_executor_takes_them_all():
    options = inspect.signature(glasspool.Pool).parameters
    assert re.findall(r"^    (\w+): ", inspect.getdoc(glasspool.Pool), re.MULTILINE) == [*options]
    explained = re.findall(r"^    (\w+): ", inspect.getdoc(glasspool.Executor), re.MULTILINE)
    assert {*options, *inspect.signature(glasspool.Executor).parameters} - {*explained} == {
        "options"
    }
    assert {*PoolOptions.__annotations__, "module", "initializer", "initargs"} == {*options}
