"""Runs the Django example as its docstring says."""

import re
import sys

import httpx
import pytest

from support.services import Service, still_alive

MANAGE = ("-m", "examples.django_site.manage")


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("SITE_DATA", str(tmp_path))


def test_its_own_tests_pass_and_never_open_the_real_database(run_python, tmp_path):
    report = run_python(*MANAGE, "test", "examples.django_site")[1]
    assert "Ran 3 tests" in report
    assert list(tmp_path.iterdir()) == []


def test_under_gunicorn_a_long_job_shows_progress_and_is_cancelled(run_python, tmp_path):
    run_python(*MANAGE, "migrate")
    options = "--bind 127.0.0.1:0 --no-control-socket --threads 8 examples.django_site.wsgi"
    with (
        Service([sys.executable, "-m", "gunicorn", *options.split()], tmp_path / "log") as server,
        httpx.Client(base_url=server.url, timeout=60, trust_env=False) as client,
    ):

        def post(path, **form):
            form["csrfmiddlewaretoken"] = client.cookies["csrftoken"]
            return client.post(path, data=form, follow_redirects=True)

        def progress(page):
            found = re.search(r'<progress value="(\d+)"', client.get(page).text)
            return int(found[1]) if found else 0

        client.get("/")
        assert "errorlist" in post("/", limit=-1).text
        long_job = post("/", limit=10**9).url.path
        first = server.wait_for(lambda: progress(long_job))
        server.wait_for(lambda: progress(long_job) > first)
        assert "no result" in post(f"{long_job}/cancel").text

        short_job = post("/", limit=100).url.path
        server.wait_for(lambda: "there are 25." in client.get(short_job).text)
        client.close()
        family = server.family()
        server.process.terminate()
        assert server.wait() == 0 and "Traceback" not in server.output()
        assert still_alive(family) == []
