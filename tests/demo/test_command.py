"""`python -m examples.demo`."""

import os
import re
import signal
import socket
import sys

import httpx
import pytest

from support.services import Service, eventually, still_alive


def start(folder, **env):
    settings = {"HOST": "", "PORT": "0", "DURATION": "0", **env}
    return Service([sys.executable, "-m", "examples.demo"], folder / "log", **settings)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda n: n.name)
def test_it_prints_its_urls_and_incidents_and_a_signal_leaves_nothing(number, tmp_path):
    with start(tmp_path) as demo:
        demo.wait_for(lambda: "calm traffic" in demo.output())
        urls = re.findall(r"http://\S+", demo.output())
        assert urls == [f"{demo.url}/{path}" for path in ("", "metrics", "health")]
        assert demo.address.startswith("127.0.0.1:")
        with httpx.Client(timeout=60, trust_env=False) as web:
            demo.wait_for(lambda: web.post(f"{demo.url}/crash").status_code == 500)
        family = demo.family()
        os.killpg(demo.process.pid, number)
        assert demo.wait() == 0
        eventually(lambda: not still_alive(family))
    lines = demo.output().splitlines()[4:]
    assert any(line.endswith("SIGSEGV, while running crash") for line in lines)
    assert [line for line in lines[:-1] if not re.match(r"-- |[\d:]+ Pool 'demo': ", line)] == []
    assert lines[-1].startswith("Stopped.")


def test_it_stops_after_its_duration(tmp_path):
    with start(tmp_path, DURATION="0.1") as demo:
        assert demo.wait() == 0
    assert re.search(r"^Stopped\. Answers: .*\d+ ok", demo.output(), re.M)


def test_a_taken_port_is_reported_in_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with start(tmp_path, PORT=str(port)) as demo:
            assert demo.wait() == 1
    [line] = demo.output().splitlines()
    assert re.match(f"Cannot listen on 127.0.0.1 port {port}: Address already in use.*PORT", line)


@pytest.mark.parametrize(("name", "value"), [("PORT", "70000"), ("DURATION", "10m")])
def test_a_bad_setting_is_named(name, value, tmp_path):
    with start(tmp_path, **{name: value}) as demo:
        assert demo.wait() == 1
    assert re.fullmatch(f"{name} must be .*, not '{value}'.\n", demo.output())
