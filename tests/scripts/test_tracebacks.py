"""A worker's traceback is shown as a local one is, by the tools that people read it with."""

import gc
import io
import os
import re
import subprocess
import sys
import traceback
import weakref
from pathlib import Path

import pytest
from scripts import failing

from glasspool import Executor

TASKS = [failing.invoice, failing.chained, failing.grouped, failing.without_source]
each_task = pytest.mark.parametrize("task", TASKS, ids=lambda task: task.__name__)


@pytest.fixture(scope="module")
def executor():
    with Executor(1) as executor:
        yield executor


def local_error(task):
    try:
        task()
    except Exception as error:
        return error.with_traceback(error.__traceback__.tb_next)


@each_task
def test_the_traceback_module_prints_the_same_lines_and_carets(executor, task):
    error = executor.submit(task).exception()
    assert traceback.format_exception(error) == traceback.format_exception(local_error(task))


@each_task
def test_the_interpreter_prints_the_same_for_an_uncaught_exception(executor, task, capsys):
    printed = []
    for error in (executor.submit(task).exception(), local_error(task)):
        sys.__excepthook__(type(error), error, error.__traceback__)
        printed.append(capsys.readouterr().err)
    assert printed[0] == printed[1] != ""


def test_a_traceback_built_by_hand_keeps_its_line_and_gets_no_carets(executor):
    error = executor.submit(failing.built_by_hand).exception()
    last = traceback.extract_tb(error.__traceback__)[-1]
    assert (last.name, last.lineno, last.colno) == ("built_by_hand", 1, None)


def test_frames_agree_with_the_traceback_and_keep_no_caller_alive(executor):
    class Large:
        pass

    def call():
        large = Large()
        return weakref.ref(large), executor.submit(failing.invoice).exception()

    reference, error = call()
    gc.collect()
    assert reference() is None
    entries = list(traceback.walk_tb(error.__traceback__))
    assert len(entries) == 4
    assert all(frame.f_lineno == line and not frame.f_back for frame, line in entries)


@each_task
@pytest.mark.parametrize("mode", ["Plain", "Context", "Verbose"])
def test_ipython_points_at_the_same_lines(executor, task, mode):
    from IPython.core.ultratb import FormattedTB

    def places(error):
        text = FormattedTB(mode=mode, theme_name="nocolor").text(
            type(error), error, error.__traceback__
        )
        text = re.sub(r"\x1b\[[\d;]*m", "", text)
        # Arguments and variables stay in the worker, so a heading is compared up to its "(".
        return re.findall(r"^ *File [^(\n]*|^-*> *\d+ .*", text, re.MULTILINE)

    assert places(executor.submit(task).exception()) == places(local_error(task)) != []


@each_task
def test_rich_draws_the_same(executor, task):
    from rich.console import Console
    from rich.traceback import Traceback

    def drawn(error):
        # rich underlines where a frame last ran. In a local frame that caught the exception, that
        # is the handler and not the fault, so styles are compared only where nothing was caught.
        styled = task not in (failing.chained, failing.grouped)
        console = Console(file=io.StringIO(), width=160, force_terminal=styled)
        console.print(Traceback.from_exception(type(error), error, error.__traceback__))
        return console.file.getvalue()

    remote = drawn(executor.submit(task).exception())
    assert remote == drawn(local_error(task))
    assert task.__name__ in remote


@each_task
def test_sentry_reports_the_same_frames(executor, task):
    import sentry_sdk
    from sentry_sdk.transport import Transport
    from sentry_sdk.utils import event_from_exception

    events = []

    class InMemory(Transport):
        def capture_envelope(self, envelope):
            events.append(envelope.get_event())

    client = sentry_sdk.Client(
        dsn="http://key@127.0.0.1/1",
        transport=InMemory,
        default_integrations=False,
    )
    for error in (executor.submit(task).exception(), local_error(task)):
        client.capture_event(*event_from_exception(error, client.options))
    client.close()
    remote, local = (event["exception"]["values"] for event in events)
    for value in remote + local:
        for frame in value["stacktrace"]["frames"]:
            frame.pop("vars", None)  # They stay in the worker.
    assert remote == local
    assert remote[-1]["stacktrace"]["frames"][0]["module"] == "scripts.failing"


def test_pytest_shows_each_function_down_to_its_failing_line(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import glasspool\n"
        "from scripts import failing\n"
        "def test_it():\n"
        "    with glasspool.Executor(1) as executor:\n"
        "        executor.run(failing.invoice)\n"
    )
    report = subprocess.run(
        [sys.executable, "-m", "pytest", "--tb=long", "--showlocals", "--color=no"],
        cwd=tmp_path,
        env={
            **os.environ,
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHONPATH": str(Path(__file__).parents[1]),
        },
        capture_output=True,
        text=True,
        timeout=60,
    ).stdout
    line = traceback.extract_tb(local_error(failing.invoice).__traceback__)[-1].lineno
    assert "    @passed_through\n    def invoice():\n>       prices = sorted(\n" in report
    assert re.search(r"def unit_price\(self, total, count\):\n +label = .*\n> +return {", report)
    assert f"failing.py:{line}: ZeroDivisionError" in report
