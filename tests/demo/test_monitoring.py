"""The demo's faults, as seen by a real Prometheus and Alertmanager with the shipped files."""

import asyncio
import dataclasses
import math
import subprocess
import time
from collections import Counter

import httpx
import pytest
import yaml
from dashboards.queries import filled_queries
from dashboards.rules import RULES

from support.programs import ROOT, require
from support.services import Service, eventually

pytestmark = pytest.mark.timeout(300)
ON_LOOPBACK = "--web.listen-address=127.0.0.1:0"


def shipped(name):
    return yaml.safe_load((ROOT / "dashboards" / name / f"{name}.yml").read_text())


def config_flag(folder, config):
    (folder / "config.yml").write_text(yaml.safe_dump(config))
    return f"--config.file={folder / 'config.yml'}"


@pytest.fixture(scope="module")
def alertmanager(demo, tmp_path_factory):
    folder, config = tmp_path_factory.mktemp("alertmanager"), shipped("alertmanager")
    config["route"] |= {"group_wait": "0s", "group_interval": "1s"}
    config["receivers"][0]["webhook_configs"] = [{"url": f"{demo.receiver.url}/alerts"}]
    program = require("prometheus-alertmanager", "alertmanager")
    flags = [ON_LOOPBACK, "--cluster.listen-address=", f"--storage.path={folder}"]
    with Service([program, config_flag(folder, config), *flags], folder / "log") as service:
        yield service


class Prometheus:
    def __init__(self, web):
        self._web = web
        self._scraped = None

    def ask(self, endpoint, **params):
        response = self._web.get(f"/api/v1/{endpoint}", params=params)
        assert response.status_code == 200, response.text
        return response.json()["data"]

    def values(self, query, label=None):
        """As of the scrape last waited for: a later one may fail, and blank every series."""
        found = self.ask("query", query=query, time=self._scraped)["result"]
        return {series["metric"].get(label): float(series["value"][1]) for series in found}

    def exemplars(self, query):
        found = self.ask("query_exemplars", query=query)
        return [one["labels"]["trace_id"] for series in found for one in series["exemplars"]]

    def wait_for_a_scrape(self):
        query = f"timestamp(glasspool_workers_target) > {time.time()}"
        [series] = eventually(lambda: self.ask("query", query=query)["result"])
        self._scraped = float(series["value"][1]) + 0.001


@pytest.fixture(scope="module")
def prometheus(demo, alertmanager, tmp_path_factory):
    folder, config = tmp_path_factory.mktemp("prometheus"), shipped("prometheus")
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(RULES)]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [demo.service.address]}]
    config["alerting"]["alertmanagers"][0]["static_configs"] = [{"targets": [alertmanager.address]}]
    flags = [
        ON_LOOPBACK,
        "--enable-feature=exemplar-storage",
        "--rules.alert.resend-delay=1s",
        f"--storage.tsdb.path={folder / 'data'}",
    ]
    command = [require("prometheus"), config_flag(folder, config), *flags]
    with (
        Service(command, folder / "log") as service,
        httpx.Client(base_url=service.url, timeout=60, trust_env=False) as web,
    ):
        service.wait_for(lambda: web.get("/-/ready").is_success)
        yield Prometheus(web)


@pytest.fixture(scope="module")
def seen(demo, prometheus):
    """Plays the load driver's scenes, cut short, and returns its count of answers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT)
        from examples.demo import traffic

    driver = traffic.Traffic(demo.service.url)

    def play(scene, *answers, seconds=0):
        def shown():
            asyncio.run(driver.play(dataclasses.replace(scene, seconds=seconds), asyncio.Event()))
            return any((driver.seen - before)[answer] for answer in answers)

        before = driver.seen.copy()
        eventually(shown, lambda: f"{scene.title}: {driver.seen}")

    # A counter shows an event only against an earlier scrape.
    play(traffic.CALM, "error")
    prometheus.wait_for_a_scrape()
    play(traffic.CRASHES, "crash")
    # Which limit refuses the flood depends on the machine's speed. A crash has no run time to
    # project a wait from, so those fill the queue at any speed.
    play(traffic.FLOOD, "queue-depth", "queue-wait", seconds=0.5)
    play(
        traffic.Scene("a pile of crashes", 0, (traffic.Callers("/crash", count=60),)), "queue-depth"
    )
    play(traffic.HANGS, "timeout")
    play(traffic.RUSH, "queue-wait")
    prometheus.wait_for_a_scrape()
    return driver.seen


def test_prometheus_counts_what_the_load_driver_saw(seen, prometheus):
    outcomes = prometheus.values("glasspool_tasks_total", "outcome")
    reasons = prometheus.values("glasspool_rejections_total", "reason")
    assert outcomes.pop("rejected") == sum(reasons.values())
    assert Counter(outcomes | reasons) == seen
    assert seen.keys() == {"ok", "error", "timeout", "crash", "queue-depth", "queue-wait"}


def test_promtool_finds_no_fault_in_the_metrics(seen, demo):
    text = demo.web.get("/metrics").text
    assert 'outcome="crash"' in text
    done = subprocess.run(
        [require("promtool"), "check", "metrics"], input=text, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


@pytest.mark.parametrize(
    "labels",
    [
        {"alertname": "GlasspoolWorkerCrashed", "cause": "signal", "signal": "SIGSEGV"},
        {"alertname": "GlasspoolTasksRefused", "reason": "queue-depth"},
        {"alertname": "GlasspoolTasksRefused", "reason": "queue-wait"},
    ],
    ids=["crash", "queue-depth", "queue-wait"],
)
def test_a_fault_reaches_the_webhook_as_an_alert(labels, seen, demo):
    alerts = demo.receiver.alerts
    [alert, *_] = eventually(
        lambda: [a for a in alerts if labels.items() <= a["labels"].items()], lambda: alerts
    )
    assert alert["status"] == "firing"
    assert f"Pool demo on {demo.service.address}" in alert["annotations"]["description"]


@pytest.mark.parametrize("chosen", [{}, {"job": "demo", "pool": "demo"}], ids=["all", "chosen"])
def test_every_panel_has_data(chosen, seen, prometheus):
    def has_data(query):
        values = prometheus.values(f"max({query.expr})").values()
        return any(not math.isnan(value) for value in values)

    queries = list(filled_queries(rate_interval="10m", **chosen))
    assert queries
    assert [query.source for query in queries if not has_data(query)] == []
    assert [q.source for q in queries if q.exemplars and not prometheus.exemplars(q.expr)] == []


@pytest.mark.parametrize(
    ("outcome", "task", "code"),
    [("timeout", "hang", "re.fullmatch("), ("crash", "crash", "ctypes.string_at(0)")],
)
def test_an_exemplar_leads_to_the_line_at_fault(outcome, task, code, seen, demo, prometheus):
    query = f'glasspool_task_failures_total{{task="{task}", outcome="{outcome}"}}'
    trace_id = bytes.fromhex(prometheus.exemplars(query)[0])

    def named(name):
        return [s for s in demo.receiver.spans if (s.trace_id, s.name) == (trace_id, name)]

    [span] = eventually(lambda: named(task))
    eventually(lambda: named(f"POST /{task}"))
    [event] = span.events
    stack = {a.key: a.value.string_value for a in event.attributes}["exception.stacktrace"]
    source = (ROOT / "examples" / "demo" / "tasks.py").read_text().splitlines()
    [number] = [number for number, line in enumerate(source, 1) if code in line]
    assert f'tasks.py", line {number}, in {task}' in stack
