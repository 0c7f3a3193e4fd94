"""The `glasspool` command in a terminal, against real programs."""

import contextlib
import os
import queue
import re
import signal
import subprocess
import sys
import termios
import threading

import httpx
import pytest

from glasspool import Executor, Profile
from glasspool._platform.system import LINUX
from glasspool.telemetry import instrument
from glasspool.telemetry._console import text
from glasspool.telemetry._console.live import _page_data
from support import tasks
from support.console_app import HOSTILE
from support.programs import ROOT, require
from support.services import Service, eventually
from support.terminals import COMMAND, Terminal, command, in_terminal, json_of

APP = ROOT / "tests/support/console_app.py"
SLOW_LINE = next(
    f"console_app.py:{number}"
    for number, line in enumerate(APP.read_text().split("\n"), 1)
    if "The slow line" in line
)


def running_tasks(program, count):
    def find():
        found = [task for task in json_of("tasks") if task["progress"]]
        return len(found) == count and found

    return program.wait_for(find)


@contextlib.contextmanager
def script(tmp_path, name="jobs"):
    log = tmp_path / f"{len(list(tmp_path.glob('*.log')))}.log"
    with Service([sys.executable, APP, name], log, GLASSPOOL_CONSOLE="1") as program:
        yield program


def test_a_script_started_with_the_variable_is_watched_profiled_and_aborted(tmp_path, sockets):
    with script(tmp_path) as program:
        [task] = running_tasks(program, 1)
        assert (task["name"], task["labels"]) == ("__main__.crunch", {"tenant": "jobs"})
        with Terminal("top") as top:
            top.wait_for("console_app.py", "1/1", "__main__.crunch", "3/10", "tenant='jobs'")
            os.write(top.fd, b"q")
            assert "\x1b[?1049l" in top.finish()  # It has left the alternate screen.
            assert termios.tcgetattr(top.fd)[3] & termios.ECHO
        assert "in crunch" in in_terminal("stacks")
        assert "no running task 999" in in_terminal("stacks", 999, status=1)
        assert SLOW_LINE in in_terminal("profile", 0.3, "-o", tmp_path / "p.html")
        assert SLOW_LINE in (tmp_path / "p.html").read_text()
        assert "no waiting or running task 999" in in_terminal("abort", 999, status=1)
        assert "Aborted" in in_terminal("abort", task["id"])
        assert program.wait() == 0
        assert program.output() == "TaskAbortedError\n"
    assert not list(sockets.iterdir())


def test_every_process_of_uvicorn_is_found_and_one_task_is_aborted(tmp_path):
    serve = [sys.executable, "-m", "uvicorn", "support.console_app:app", "--app-dir=tests"]
    options = "--port=0", "--workers=3", "--timeout-worker-healthcheck=60"
    with Service([*serve, *options], tmp_path / "log") as server:
        found = running_tasks(server, 3)
        names = [f"{task['pid']}:{task['id']}" for task in found]
        assert len(set(names)) == 3
        with Terminal("top") as top:
            top.wait_for(*names)
        assert in_terminal("stacks").count("in crunch") == 3
        assert in_terminal("stacks", names[0]).count("in crunch") == 1
        profile = json_of("profile", 0.5)
        assert sum(row["seconds"] for row in profile["stacks"]) == pytest.approx(1.5, rel=0.1)
        assert "PID:ID" in in_terminal("abort", found[0]["id"], status=1)
        assert "Aborted" in in_terminal("abort", names[0])
        server.wait_for(lambda: "The caller saw the abort" in server.output())
        assert {task["pid"] for task in json_of("tasks")} == {task["pid"] for task in found[1:]}
        assert [pool["cancelled"] for pool in json_of("top", "--pid", found[0]["pid"])] == [1]


def test_control_characters_in_names_and_labels_do_not_reach_the_terminal(tmp_path):
    with script(tmp_path, "hostile") as program:
        [task] = running_tasks(program, 1)
        assert task["labels"] == {HOSTILE: HOSTILE}
        for arguments in "top --once", "tasks", "stacks", "profile 0.1", f"abort {task['id']}":
            output = in_terminal(*arguments.split()).replace("\r\n", "\n")
            assert r"\x1b]0;owned\x07" in output
            assert re.sub(r"\x1b\[[017]m|\n", "", output).isprintable(), output


def test_a_killed_programs_socket_is_ignored_and_a_stopped_one_is_named(tmp_path, sockets):
    with script(tmp_path) as killed, script(tmp_path) as stopped, script(tmp_path) as well:
        running_tasks(well, 3)
        killed.process.kill()
        killed.wait()
        stopped.process.send_signal(signal.SIGSTOP)
        done = command("tasks")
        assert done.returncode == 0
        assert re.findall(r"^(\d+):", done.stdout, re.MULTILINE) == [str(well.process.pid)]
        assert done.stderr.startswith(f"Process {stopped.process.pid}: It does not answer")
        assert done.stderr.count("\n") == 1
        assert len(list(sockets.iterdir())) == 2


def test_a_blocked_event_loop_is_reported_with_its_line_and_its_tasks(tmp_path):
    gate, blocked, release = tasks.Gate(tmp_path), threading.Event(), threading.Event()

    def block_the_loop(_):
        blocked.set()
        release.wait()

    with Executor(1) as executor, instrument(executor, metrics=False, console=True):
        try:
            executor.submit(tasks.hold, gate)
            eventually(gate.is_reached)
            executor.on("task:queued", block_the_loop)
            executor.submit(abs, 1)
            blocked.wait()
            top, stacks = command("top").stdout, command("stacks").stdout
            [tab] = _page_data(None, None, {})["pools"]
        finally:
            release.set()
            gate.open()
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    assert ("is blocked, at File" if has_gil else "is blocked.") in top
    assert ("in block_the_loop" if has_gil else "Its stack cannot be read") in stacks
    assert "support.tasks.hold" in top
    assert "support.tasks.hold" in stacks
    assert tab["health"] == "blocked"
    assert tab["line"].startswith("File") if has_gil else tab["line"] is None


@pytest.mark.parametrize(
    ("value", "choice"), [("True", "--pool=other"), ("on", "--pid=0")], ids=["pool", "pid"]
)
def test_a_choice_that_matches_no_pool_lists_those_that_run(monkeypatch, value, choice):
    monkeypatch.setenv("GLASSPOOL_CONSOLE", value)
    with Executor(1, name="jobs") as executor:
        executor.ready()
        done = command("tasks", choice)
    assert done.returncode == 1
    assert f"These are running: pool jobs of process {os.getpid()}" in done.stderr


def test_a_profiles_line_in_the_standard_library_comes_with_the_line_that_led_to_it():
    own, library = "work (/app/jobs.py:3)", f"skip ({pytest.__file__}:5)"
    get, wait = f"get ({queue.__file__}:1)", f"wait ({threading.__file__}:2)"
    stacks = {("a", own, get, wait): 3, ("b", own, library): 2, ("c", get, wait): 1}
    rows = text.hottest_lines(Profile(stacks, 6)).split("\n")[1:]
    assert [row.split(maxsplit=3)[3] for row in rows] == [f"{own} > {wait}", library, wait]


def test_live_serves_the_pools_of_all_programs_at_a_secret_address(tmp_path):
    with (
        Service([*COMMAND, "live"], tmp_path / "live") as live,
        httpx.Client(trust_env=False, timeout=60) as web,
    ):
        url = live.wait_for(lambda: re.search(r"http://127\.0\.0\.1\S+(?=\n)", live.output()))[0]
        assert "<html" in web.get(url).text
        assert web.get(f"{live.url}/?since=0").status_code == 404
        assert "No running pool" in web.get(url, params={"since": 0}).text
        with script(tmp_path, "one") as one, script(tmp_path, "two") as two:
            running_tasks(one, 2)

            def poll():
                answer = web.get(url, params={"since": 0, "pool": 1})
                return answer.is_success and answer.json()["pool"] == 1 and answer.json()

            data = eventually(poll)
        pools = [(pool["pid"], pool["name"]) for pool in data["pools"]]
        assert pools == sorted([(one.process.pid, "one"), (two.process.pid, "two")])
        assert data["pid"] == pools[1][0]
        assert data["lanes"][0]["running"][0]["task"] == "__main__.crunch"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tasks", "GLASSPOOL_CONSOLE=1"),
        ("profile 600 -o p.svg", "End the name with .html"),
        ("profile 600 -o missing/p.html", "there is no folder missing"),
        ("profile nan", "give seconds above 0"),
        ("abort seven", "give PID:ID"),
    ],
)
def test_a_mistake_is_explained_at_once(arguments, message):
    done = command(*arguments.split())
    assert done.returncode
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.skipif(not LINUX, reason="Only Linux lets a process change what ps shows")
def test_ps_shows_each_workers_pool_and_slot():
    with Executor(2, name="images") as executor:
        for index, pid in executor.broadcast(os.getpid).items():
            shown = subprocess.check_output([require("ps"), "-o", "args=", str(pid)], text=True)
            assert shown == f"glasspool worker {index} of pool images\n"
