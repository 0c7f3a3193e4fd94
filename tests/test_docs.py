"""Runs every Python example in the README and the docs.

Each block is a whole program, and a `text` block straight after it is its output. One whose first
line is `# name.py` is saved under that name, so later blocks of its page can import it. If that is
a file of this project, the block must be an excerpt of it instead, and the file has its own test.
"""

import doctest
import importlib
import json
import os
import re
import runpy
import subprocess
import sys
import textwrap

import httpx
import pytest

from glasspool import Pool, WorkerCrashError
from support.programs import ROOT, require
from support.services import Service

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]


def examples(page):
    """Each Python block, with its expected output or an empty string."""
    pattern = r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?"
    return re.findall(pattern, page.read_text(), re.MULTILINE | re.DOTALL)


def save_named_blocks(page, folder):
    pattern = r"^```\w+\n(# (\w+\.\w+)\n.*?)^```"
    for text, name in re.findall(pattern, page.read_text(), re.MULTILINE | re.DOTALL):
        (folder / name).write_text(text)


def python(*arguments, cwd):
    done = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, f"{arguments}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def assert_matches(expected, output):
    assert doctest.OutputChecker().check_output(expected, output, doctest.ELLIPSIS), output


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_examples_run_and_print_what_the_page_shows(page, tmp_path):
    for number, (code, expected) in enumerate(examples(page)):
        named = re.match(r"# (\S+\.py)\n", code)
        if named and (ROOT / named[1]).is_file():
            excerpt, source = code[named.end() :], (ROOT / named[1]).read_text()
            assert any(textwrap.indent(excerpt, " " * n) in source for n in (0, 4, 8)), code
            continue
        script = tmp_path / (named[1] if named else f"example_{number}.py")
        script.write_text(code)
        output = python(script, cwd=tmp_path)
        if expected:
            assert_matches(expected, output)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).is_file()] == []


@pytest.mark.parametrize("name", ["glasspool", "glasspool.asgi", "glasspool.telemetry"])
def test_the_reference_has_every_public_name(name):
    pages = "".join(page.read_text() for page in DOCS.glob("reference/*.md"))
    listed = re.findall(rf"^::: {re.escape(name)}\.(\w+)$", pages, re.MULTILINE)
    assert set(importlib.import_module(name).__all__) - set(listed) == set()


def test_the_tutorial_ends_with_a_firing_alert(tmp_path):
    program, page = require("prometheus"), DOCS / "tutorial.md"
    save_named_blocks(page, tmp_path)
    (tmp_path / "rules.yml").write_text((ROOT / "dashboards/prometheus/rules.yml").read_text())
    config = tmp_path / "prometheus.yml"
    serve = [sys.executable, "-m", "uvicorn", "service:app", "--port=0", f"--app-dir={tmp_path}"]
    scrape = [
        program,
        f"--config.file={config}",
        "--web.listen-address=127.0.0.1:0",
        f"--storage.tsdb.path={tmp_path / 'data'}",
    ]
    with Service(serve, tmp_path / "service.log") as service, httpx.Client(trust_env=False) as web:
        config.write_text(config.read_text().replace("127.0.0.1:8000", service.address))
        with Service(scrape, tmp_path / "prometheus.log") as prometheus:

            def series(query):
                reply = web.get(f"{prometheus.url}/api/v1/query", params={"query": query})
                return reply.is_success and reply.json()["data"]["result"]

            prometheus.wait_for(lambda: series("glasspool_worker_crashes_total"))
            calls = re.findall(
                r"\$ curl (-X POST )?'?http://[\d.:]+([^'\n]+)'?\n(.*)", page.read_text()
            )
            for post, path, expected in calls:
                reply = web.request("POST" if post else "GET", service.url + path)
                assert_matches(expected, reply.text)
            firing = 'ALERTS{alertname="GlasspoolWorkerCrashed",alertstate="firing"}'
            [alert] = prometheus.wait_for(lambda: series(firing))
        assert alert["metric"]["signal"] == "SIGSEGV"
        assert web.get(f"{service.url}/live/").is_success
        assert "in read_address" in service.output()


def test_the_coverage_setting_measures_lines_that_ran_only_in_a_worker(tmp_path):
    save_named_blocks(DOCS / "testing.md", tmp_path)
    test = "test_scoring.py::test_a_worker_scores_with_its_model"

    def missed_lines():
        python("-m", "pytest", test, "--cov=scoring", "--cov-report=json", cwd=tmp_path)
        return json.loads((tmp_path / "coverage.json").read_text())["totals"]["missing_lines"]

    assert missed_lines() == 0
    (tmp_path / "pyproject.toml").unlink()
    assert missed_lines() > 0


@pytest.fixture
def is_ready(tmp_path):
    save_named_blocks(DOCS / "deployment.md", tmp_path)
    return runpy.run_path(str(tmp_path / "probe.py"))["is_ready"]


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_readiness_probe_fails_when_no_worker_can_start(
    is_ready, tmp_path, anyio_backend
):
    (model := tmp_path / "model").touch()
    pool = Pool(size=2, min_size=1, initializer=os.stat, initargs=(model,), max_restarts=0)
    async with pool:
        assert await is_ready(pool)
        model.unlink()
        with pytest.raises(WorkerCrashError):
            await pool.run(os._exit, 1)
        assert not await is_ready(pool)


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_readiness_probe_passes_an_idle_pool_but_no_closed_one(is_ready, anyio_backend):
    async with Pool(size=1, min_size=0) as pool:
        assert await is_ready(pool)
        assert pool.stats().workers == ()
    assert not await is_ready(pool)
