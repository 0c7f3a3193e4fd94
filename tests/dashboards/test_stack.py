"""docker-compose.yml and what it mounts. None of this needs a Docker engine."""

import json
import re
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml
from dashboards.rules import load_alerts

from support.programs import ROOT, require

PROMETHEUS = ROOT / "dashboards" / "prometheus" / "prometheus.yml"
ALERTMANAGER = ROOT / "dashboards" / "alertmanager" / "alertmanager.yml"


@pytest.fixture(scope="module")
def services():
    command = [require("docker-compose"), "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT))["services"]


def mounted(service, path):
    """Return the file of this repository that the service sees at `path`."""
    [source] = [
        Path(volume["source"], Path(path).relative_to(volume["target"]))
        for volume in service["volumes"]
        if Path(path).is_relative_to(volume["target"])
    ]
    return source


def provisioned(services, kind):
    path = mounted(services["grafana"], f"/etc/grafana/provisioning/{kind}/glasspool.yml")
    return yaml.safe_load(path.read_text())


def test_the_stack_publishes_its_five_services_on_loopback_only(services):
    assert services.keys() == {"demo", "prometheus", "alertmanager", "grafana", "jaeger"}
    assert {port["host_ip"] for s in services.values() for port in s["ports"]} == {"127.0.0.1"}


def test_every_mount_exists_and_is_read_only(services):
    volumes = [volume for service in services.values() for volume in service.get("volumes", [])]
    assert volumes
    for volume in volumes:
        assert Path(volume["source"]).exists(), volume
        assert volume["read_only"], volume


@pytest.mark.parametrize(
    ("name", "config", "checker"),
    [
        ("prometheus", PROMETHEUS, ["promtool", "check", "config"]),
        ("alertmanager", ALERTMANAGER, ["amtool", "check-config"]),
    ],
)
def test_a_server_is_given_a_valid_configuration(services, name, config, checker):
    flags = dict(flag.split("=", 1) for flag in services[name]["command"])
    assert mounted(services[name], flags["--config.file"]) == config
    done = subprocess.run([require(checker[0]), *checker[1:], config], capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_inhibitions_name_real_alerts():
    named = set(re.findall(r"Glasspool\w+", ALERTMANAGER.read_text()))
    assert named
    assert named <= load_alerts().keys()


def test_grafana_finds_the_dashboards(services):
    grafana = services["grafana"]
    [provider] = provisioned(services, "dashboards")["providers"]
    home = mounted(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert home in mounted(grafana, provider["options"]["path"]).glob("*.json")


def test_services_address_each_other_by_their_names_and_ports(services):
    config = yaml.safe_load(PROMETHEUS.read_text())
    jobs = config["scrape_configs"] + config["alerting"]["alertmanagers"]
    used = {
        target for job in jobs for group in job["static_configs"] for target in group["targets"]
    }
    used |= {urlsplit(s["url"]).netloc for s in provisioned(services, "datasources")["datasources"]}
    offered = {f"{name}:{port['target']}" for name, s in services.items() for port in s["ports"]}
    assert used == offered - {"grafana:3000"}


def test_exemplars_are_stored_and_link_to_jaeger(services):
    sources = {s["type"]: s for s in provisioned(services, "datasources")["datasources"]}
    [direct] = sources["prometheus"]["jsonData"]["exemplarTraceIdDestinations"]
    [port] = services["jaeger"]["ports"]
    assert "--enable-feature=exemplar-storage" in services["prometheus"]["command"]
    assert direct["name"] == "trace_id"
    assert direct["url"] == f"http://127.0.0.1:{port['published']}/trace/$${{__value.raw}}"
    assert "datasourceUid" not in direct


def test_grafana_knows_the_scrape_interval(services):
    sources = {s["type"]: s for s in provisioned(services, "datasources")["datasources"]}
    interval = yaml.safe_load(PROMETHEUS.read_text())["global"]["scrape_interval"]
    assert sources["prometheus"]["jsonData"]["timeInterval"] == interval


def test_the_image_runs_unprivileged_under_an_init():
    final_stage = (ROOT / "Dockerfile").read_text().rpartition("\nFROM ")[2]
    assert int(re.search(r"^USER (\d+)$", final_stage, re.M)[1]) > 0
    assert json.loads(re.search(r"^ENTRYPOINT (.*)$", final_stage, re.M)[1])[0] == "tini"


def test_what_the_image_copies_exists_and_is_not_ignored():
    lines = re.findall(r"^COPY (?!--from)(.*) \S+$", (ROOT / "Dockerfile").read_text(), re.M)
    copied = {source for line in lines for source in line.split()}
    assert copied == set(re.findall(r"^!(.*)$", (ROOT / ".dockerignore").read_text(), re.M))
    assert [source for source in copied if not (ROOT / source).exists()] == []
