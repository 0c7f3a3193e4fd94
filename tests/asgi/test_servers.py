"""The middleware under real uvicorn and hypercorn."""

import contextlib
import http.client
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from support.programs import ROOT
from support.services import Service, eventually, still_alive

REQUESTS = 24
HYPERCORN = ["hypercorn", "--graceful-timeout=90", "--keep-alive=90", "--bind=127.0.0.1:0"]
SERVERS = {
    "uvicorn": ["uvicorn", "--port=0", "--timeout-keep-alive=90"],
    "hypercorn": HYPERCORN,
    "hypercorn-trio": [*HYPERCORN, "--worker-class=trio"],
}


def serve(server, setup, folder, **env):
    command = [sys.executable, "-m", *SERVERS[server], "asgi.served:app"]
    env |= {"PYTHONPATH": str(ROOT / "tests"), "SETUP": setup, "FOLDER": str(folder)}
    return Service(command, folder / "log", **env)


@pytest.mark.parametrize(
    ("server", "setup"),
    [
        ("uvicorn", "fastapi-added"),
        ("uvicorn", "litestar-wrapped"),
        ("hypercorn", "litestar-wrapped"),
        ("hypercorn-trio", "starlette-wrapped"),
    ],
)
def test_faults_are_answered_and_sigterm_loses_no_accepted_request(server, setup, tmp_path):
    with (
        httpx.Client(timeout=90, trust_env=False) as client,
        ThreadPoolExecutor(REQUESTS) as threads,
        serve(server, setup, tmp_path) as service,
        contextlib.closing(http.client.HTTPConnection(service.address, timeout=90)) as idle,
    ):
        faults = [client.get(service.url) for _ in range(2)]
        seen = [(response.status_code, response.json()["error"]) for response in faults]
        assert seen == [(500, "crash"), (504, "timeout")]

        answers = [threads.submit(client.get, service.url) for _ in range(REQUESTS)]
        service.wait_for(lambda: service.output().count("accepted\n") == len(faults) + REQUESTS)
        idle.request("GET", "/nothing")
        idle.getresponse().read()
        family = service.family()
        # The workers too, as under systemd. Hypercorn's own children would die of that.
        for process in family if server == "uvicorn" else [service.process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()
        assert idle.sock.recv(1) == b""  # The server has begun to shut down.
        (tmp_path / "gate-0").touch()

        assert [answer.result().status_code for answer in answers] == [200] * REQUESTS
        service.wait()
        assert "pool closed" in service.output()
        eventually(lambda: not still_alive(family))


@pytest.mark.parametrize("server", SERVERS)
def test_a_server_whose_pool_cannot_start_exits_with_the_real_error(server, tmp_path):
    with serve(server, "fastapi-added", tmp_path, MODULE="no_such_module_here") as service:
        service.wait()
    assert "No module named 'no_such_module_here'" in service.output()
