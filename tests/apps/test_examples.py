"""Runs the examples as their docstrings say. The bot's test is with the aiogram ones."""

import asyncio
import lzma
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from aiohttp import web

from support.bot_api import serving
from support.calls import one_loop


@pytest.fixture
def serve(start_python):
    """Starts a server on a socket that already listens, so requests wait until it is up."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, fd = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
            yield lambda line: (start_python(*line.format(fd=fd).split(), pass_fds=[fd]), client)


def test_the_flask_app_serves_times_out_and_refuses_under_gunicorn(serve):
    server, client = serve(
        "-m gunicorn --bind fd://{fd} --no-control-socket --workers 2 --threads 16 --preload "
        "examples.flask_app:app"
    )
    assert client.get("/factors/600851475143").json() == {"factors": [71, 839, 1471, 6857]}
    assert client.get("/factors/1").status_code == 404
    # More than both processes can run and queue.
    with ThreadPoolExecutor(14) as threads:
        responses = list(threads.map(client.get, [f"/factors/{2**127 - 1}"] * 14))
    assert {response.status_code for response in responses} == {503, 504}
    assert all(int(r.headers["retry-after"]) >= 1 for r in responses if r.status_code == 503)
    client.close()
    family = psutil.Process(server.pid).children()
    workers = [worker for process in family for worker in process.children()]
    server.terminate()
    assert "Traceback" not in server.communicate(timeout=60)[1]
    assert server.returncode == 0
    assert workers and not any(process.is_running() for process in family + workers)


def test_the_model_service_does_not_import_the_model(run_python):
    program = "import sys, examples.model_service.service; print(*sys.modules)"
    assert "examples.model_service.model" not in run_python("-c", program)[0].split()


def test_the_batch_script_shows_progress_and_reports_the_file_that_failed(start_python, tmp_path):
    paths = [tmp_path / f"{number}.log" for number in range(4)]
    for path in paths[:3]:
        path.write_text(path.name * 1000)
    process = start_python("examples/compress_files.py", *paths)
    output, errors = process.communicate(timeout=100)
    assert process.returncode == 1 and output.startswith("Compressed 3 of 4 files")
    assert "4/4" in errors and "3.log: [Errno 2]" in errors
    for path in paths[:3]:
        assert lzma.decompress(path.with_suffix(".log.xz").read_bytes()) == path.read_bytes()


@pytest.mark.anyio
@one_loop
async def test_one_alert_is_sent_for_a_crash_and_one_for_a_flood_of_refusals(
    run_python, monkeypatch
):
    async def hook(request):
        alerts.append((await request.json())["text"])
        return web.Response()

    alerts, app = [], web.Application()
    app.router.add_post("/", hook)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    async with serving(app) as url:
        assert await asyncio.to_thread(run_python, "examples/alerts.py", url) == ("", "")
    assert sorted(alerts) == [
        "Pool trial: a worker crashed (exit) in posix._exit",
        "Pool trial: posix.getpid was refused (queue-depth)",
    ]
