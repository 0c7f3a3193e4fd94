"""The socket on which a program answers the command."""

import contextlib
import json
import os
import socket
import subprocess
import sys

import anyio
import psutil
import pytest

from glasspool import Executor
from glasspool.telemetry import instrument
from glasspool.telemetry._console import server
from support.calls import until
from support.services import eventually
from support.terminals import command, json_of

STATUS = b'{"command": "status"}\n'


def offer(pool):
    return instrument(pool, metrics=False, traces=False, logs=False, console=True)


@pytest.fixture
def executor():
    with Executor(1, name="jobs") as executor:
        offer(executor)
        executor.ready()
        yield executor


def connect(sockets):
    [path] = sockets.iterdir()
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(60)
    connection.connect(str(path))
    return connection


def ask(sockets, request):
    with connect(sockets) as connection, connection.makefile("rb") as answers:
        with contextlib.suppress(ConnectionError):
            connection.sendall(request)
        return json.loads(answers.readline())


@pytest.mark.anyio
async def test_it_listens_only_while_an_offered_pool_runs(make_pool, sockets):
    hidden, pool = make_pool(name="hidden"), make_pool(name="offered")
    handle = offer(pool)
    await hidden.ready()
    assert not sockets.exists()
    for _ in range(2):
        async with pool:
            answer = await anyio.to_thread.run_sync(ask, sockets, STATUS)
            assert [each["pool"] for each in answer["pools"]] == ["offered"]
        await until(lambda: not list(sockets.iterdir()))
    await pool.ready()
    handle.close()
    assert not list(sockets.iterdir())


def test_a_pool_that_is_offered_both_ways_is_listed_once(monkeypatch):
    monkeypatch.setenv("GLASSPOOL_CONSOLE", "1")
    with Executor(1, name="jobs") as executor:
        executor.ready()
        offer(executor)
        assert [pool["pool"] for pool in json_of("top")] == ["jobs"]


def test_bad_requests_are_refused_without_waiting_for_more(executor, sockets, monkeypatch, caplog):
    monkeypatch.setattr(server, "CLIENT_WAIT", 600)
    refusals = {
        b"x" * (10 << 20): "at most 4096 bytes",
        b"\x80\x05\xff\n": "JSON object",
        b"[" * 4000 + b"\n": "JSON object",
        b"[]\n": "JSON object",
        b'{"command": ["eval"]}\n': "Unknown `command`",
        b'{"command": "abort", "task": true}\n': "`task`",
        b'{"command": "status", "limit": -1}\n': "`limit`",
        b'{"command": "profile", "seconds": NaN}\n': "`seconds`",
        b'{"command": "profile", "seconds": 1e9}\n': "`seconds`",
        b'{"command": "page", "query": {"since": []}}\n': "`query`",
    }
    for request, reason in refusals.items():
        assert reason in ask(sockets, request)["error"]
    assert ask(sockets, STATUS)["pools"]
    assert not caplog.records


def test_stalled_clients_hold_up_no_task_and_are_bounded(executor, sockets, monkeypatch):
    monkeypatch.setattr(server, "CLIENT_WAIT", 600)
    with contextlib.ExitStack() as stalled:
        for _ in range(server.MAX_CLIENTS):
            stalled.enter_context(connect(sockets)).sendall(b'{"comm')
        assert "Too many clients" in ask(sockets, STATUS)["error"]
        assert executor.run(abs, -1) == 1
    eventually(lambda: "pools" in ask(sockets, STATUS))


def test_a_client_that_sends_nothing_is_dropped(executor, sockets, monkeypatch):
    monkeypatch.setattr(server, "CLIENT_WAIT", 0.05)
    assert ask(sockets, b"") == {"error": "No whole request arrived"}


def test_sampling_stops_when_its_client_leaves(executor, sockets):
    worker = psutil.Process(executor.run(os.getpid))
    threads = worker.num_threads()
    with connect(sockets) as connection:
        connection.sendall(b'{"command": "profile", "seconds": 600}\n')
        eventually(lambda: worker.num_threads() > threads)
    eventually(lambda: worker.num_threads() == threads)


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can become another user")
def test_another_user_is_refused_even_if_the_modes_are_loosened(executor, sockets):
    [path] = sockets.iterdir()
    program = (
        "import os, socket, sys; os.setuid(65534); s = socket.socket(socket.AF_UNIX);"
        "s.connect(sys.argv[1]); print(s.recv(4096))"
    )

    def as_another_user():
        done = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
        return done.stdout + done.stderr

    sockets.parent.chmod(0o755)
    assert "PermissionError" in as_another_user()
    sockets.chmod(0o755)
    path.chmod(0o777)
    assert "Only the user who runs the program may ask" in as_another_user()


def test_a_folder_that_others_can_use_is_refused_and_the_pool_runs_on(sockets, caplog):
    sockets.mkdir()
    sockets.chmod(0o777)
    with Executor(1) as executor, offer(executor):
        assert executor.run(abs, -1) == 1
        assert not list(sockets.iterdir())
    assert "only this user can use" in caplog.text
    assert "only this user can use" in command("tasks").stderr
