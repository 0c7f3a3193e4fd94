"""When a worker runs a script's top level, and when it must not."""

import json
import socket
import sys
import sysconfig
import urllib.request
from pathlib import Path

import pytest
from faults.programs import source
from scripts.running import run, started

# Only running the top level sets `string.mark`: no copy of a function or a variable would.
TOP = """
    import asyncio, os, string, time
    import glasspool

    with open("runs", "a") as file:
        file.write("x")
    string.mark = "top level ran"

    def task():
        return getattr(string, "mark", "top level did not run")

    def runs():
        return os.path.getsize("runs")
"""
SCRIPT = source(
    TOP,
    """
    if __name__ == "__main__":
        with glasspool.Executor(1) as executor:
            print(executor.run(task), runs())
    """,
)
RAN = ["top level ran 2"]


def test_an_executor_runs_it_once_at_each_workers_start(printed):
    main = """
        with glasspool.Executor(1) as executor:
            executor.ready()
            print(runs(), executor.run(task), executor.run(task), runs())
            executor.submit(os._exit, 1).exception()
            executor.run(os.getpid)
            print(runs())
    """
    assert printed(TOP, main) == ["2 top level ran top level ran 2", "3"]


def test_a_pool_runs_it_before_the_first_task_that_needs_the_script(printed):
    main = """
        async def main():
            async with glasspool.Pool(size=1) as pool:
                await pool.run(os.getpid)
                print(runs())
                print(await pool.run(task), await pool.run(task), runs())
        asyncio.run(main())
    """
    assert printed(TOP, main) == ["1", "top level ran top level ran 2"]


def test_it_is_off_the_tasks_clock(printed):
    top = source(TOP, "if runs() > 1: time.sleep(1)")
    main = """
        async def main():
            async with glasspool.Pool(size=1, timeout=0.5) as pool:
                print(await pool.run(task))
        asyncio.run(main())
    """
    assert printed(top, main) == ["top level ran"]


def test_import_main_false_turns_it_off(printed):
    main = """
        with glasspool.Executor(1, import_main=False) as executor:
            print(executor.run(task), runs())
        async def main():
            async with glasspool.Pool(size=1, import_main=False) as pool:
                print(await pool.run(task), runs())
        asyncio.run(main())
    """
    assert printed(TOP, main) == ["top level did not run 1"] * 2


def test_a_script_with_no_guard_is_never_run_again(printed):
    main = "with glasspool.Executor(1) as executor: print(executor.run(task), runs())"
    assert printed(TOP, main, "unguarded") == ["top level did not run 1"]


def test_a_pool_that_is_used_outside_the_guard_does_not_run_the_script_again(printed):
    top = source(TOP, "with glasspool.Executor(1) as executor: result = executor.run(task)")
    assert printed(top, "print(result, runs())") == ["top level did not run 1"]


def test_a_pool_that_is_made_at_the_top_and_used_under_the_guard_runs_it(printed):
    top = source(TOP, "executor = glasspool.Executor(1)")
    assert printed(top, "print(executor.run(task), runs())") == RAN


@pytest.mark.parametrize("guard", ["'__main__' == __name__", "__name__ == '__main__' and runs()"])
def test_other_spellings_of_the_guard_count(tmp_path, guard):
    (tmp_path / "program.py").write_text(SCRIPT.replace('__name__ == "__main__"', guard))
    assert run(tmp_path, "program.py").finish() == RAN


@pytest.mark.parametrize(
    "arguments",
    [["-m", "program"], ["-m", "package.tool"], ["-m", "package"], ["-O", "program.py"]],
    ids=" ".join,
)
def test_other_ways_to_start_a_script_count(tmp_path, arguments):
    (package := tmp_path / "package").mkdir()
    (package / "__init__.py").touch()
    (package / "sibling.py").touch()
    (tmp_path / "program.py").write_text(SCRIPT)
    for name in ("tool.py", "__main__.py"):
        (package / name).write_text("from . import sibling\n" + SCRIPT)
    assert run(tmp_path, *arguments).finish() == RAN


@pytest.mark.parametrize(
    ("encoding", "newline", "first_line"),
    [("utf-8-sig", "\n", ""), ("utf-8-sig", "\r\n", ""), ("latin-1", "\r\n", "# coding: latin-1")],
    ids=["BOM", "BOM and CRLF", "Latin-1 and CRLF"],
)
def test_a_file_from_another_editor_counts(tmp_path, encoding, newline, first_line):
    text = f"{first_line}\nNAME = 'é'\n{SCRIPT}"
    (tmp_path / "program.py").write_text(text, encoding=encoding, newline=newline)
    assert run(tmp_path, "program.py").finish() == RAN


@pytest.mark.parametrize(
    "edit",
    [
        "Path(__file__).write_text(Path(__file__).read_text().replace('top level', 'the edit'))",
        "Path(__file__).write_text('this is not Python')",
        "Path(__file__).unlink()",
    ],
    ids=["changed", "broken", "deleted"],
)
def test_workers_run_the_script_as_it_was_when_it_started(printed, edit):
    main = f"""
        from pathlib import Path
        {edit}
        with glasspool.Executor(1) as executor:
            print(executor.run(task), runs())
    """
    assert printed(TOP, main) == RAN


def test_a_dask_node_runs_it_without_the_file(printed, cluster):
    main = f"""
        from distributed import Client
        from glasspool.dask import DaskLauncher

        os.unlink(__file__)
        with Client({cluster.address!r}) as client:
            with glasspool.Executor(1, launcher=DaskLauncher(client)) as executor:
                print(executor.run(task))
    """
    assert printed(TOP, main) == ["top level ran"]


def test_an_installed_tools_entry_point_is_not_run_again(tmp_path):
    """The entry point has a guard, but it imports the whole tool, which a worker does not need."""
    test = """
        import glasspool

        def test_it():
            with glasspool.Executor(1) as executor:
                assert not executor.run(eval, "'_pytest' in __import__('sys').modules")
    """
    (tmp_path / "test_it.py").write_text(source(test))
    entry_point = Path(sysconfig.get_path("scripts"), "pytest")
    program = run(tmp_path, entry_point, "-q", env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert "1 passed" in program.finish()[-1]


@pytest.mark.parametrize(
    "failure", ["raise OSError('the port is taken')", "exit('the port is taken')"]
)
@pytest.mark.parametrize(
    "call",
    ["glasspool.Executor(1).run(task)", "asyncio.run(glasspool.Pool(size=1).run(task))"],
    ids=["Executor", "Pool"],
)
def test_a_top_level_that_raises_in_a_worker_gives_the_cause_and_the_cure(printed, failure, call):
    main = f"""
        import traceback
        try:
            {call}
        except Exception as error:
            print(*traceback.format_exception(error))
    """
    shown = "\n".join(printed(source(TOP, f"if runs() > 1: {failure}"), main, quietly=False))
    assert "the port is taken" in shown
    assert "import_main=False" in shown


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_tasks_own_child_never_runs_an_unguarded_script_again(printed, method):
    main = f"""
        import multiprocessing

        def start_child():
            child = multiprocessing.get_context({method!r}).Process(target=os.getpid)
            child.start()
            child.join()
            return child.exitcode

        if runs() == 1:
            with glasspool.Executor(1) as executor:
                print(executor.run(start_child), runs())
    """
    assert printed(TOP, main, "unguarded") == ["0 1"]


def test_a_tasks_own_child_can_run_a_guarded_scripts_function(printed):
    top = """
        import multiprocessing

        def start_child():
            with multiprocessing.get_context("spawn").Pool(1) as children:
                return children.apply_async(task).get(20)
    """
    main = "with glasspool.Executor(1) as executor: print(executor.run(start_child))"
    assert printed(source(TOP, top), main) == ["top level ran"]


def test_a_server_process_that_imported_the_script_as_mp_main_counts(tmp_path):
    server = """
        import json, sys, uvicorn

        pool = glasspool.Pool(size=1)

        class Answer:
            def __init__(self):
                self.text = task()

        async def app(scope, receive, send):
            answer = await pool.run(Answer)
            body = json.dumps([__name__, answer.text, type(answer) is Answer]).encode()
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body", "body": body})

        if __name__ == "__main__":
            uvicorn.run("__main__:app", fd=int(sys.argv[1]), workers=2, lifespan="off")
    """
    (tmp_path / "program.py").write_text(source(TOP, server))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd, port = listener.fileno(), listener.getsockname()[1]
        with started(tmp_path, "program.py", str(fd), fds=[fd]) as program:
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with opener.open(f"http://127.0.0.1:{port}", timeout=60) as response:
                assert json.load(response) == ["__mp_main__", "top level ran", True], program.err


@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy import is new in Python 3.15")
def test_a_name_from_a_lazy_import_works_in_a_task(printed, form):
    top = """
        lazy import decimal
        lazy import not_installed
        lazy import xml.dom.minidom
        lazy from fractions import Fraction as Ratio
        import glasspool

        def task(use_missing):
            if use_missing:
                return not_installed.anything
            return decimal.Decimal(1), Ratio(1, 2), xml.dom.minidom.__name__
    """
    main = """
        with glasspool.Executor(1) as executor:
            print(*executor.run(task, False))
            print(isinstance(executor.submit(task, True).exception(), ImportError))
    """
    assert printed(top, main, form) == ["1 1/2 xml.dom.minidom", "True"]


def test_a_hand_loaded_module_is_not_left_in_cloudpickles_registry(printed, tmp_path):
    (tmp_path / "plugins").mkdir()
    (tmp_path / "plugins/plugin.py").write_text("def which(): return 'loaded by hand'")
    main = """
        spec = importlib.util.spec_from_file_location("plugin", "plugins/plugin.py")
        plugin = sys.modules["plugin"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(plugin)
        with glasspool.Executor(1) as executor:
            print(executor.run(plugin.which), cloudpickle.list_registry_pickle_by_value())
    """
    top = "import cloudpickle, glasspool, importlib.util, sys"
    assert printed(top, main) == ["loaded by hand set()"]
