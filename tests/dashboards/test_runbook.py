"""Each alert leads somewhere: to a runbook section, and to the panel that the section names."""

import re

import pytest
from dashboards.queries import load_dashboards, panels
from dashboards.rules import load_alerts

from support.programs import ROOT

ALERTS = load_alerts()


@pytest.fixture(scope="module")
def sections():
    text = (ROOT / "docs" / "runbook.md").read_text()
    return dict(re.findall(r"^### (Glasspool\w+)\n(.*?)(?=^#|\Z)", text, re.M | re.S))


def test_the_runbook_has_a_section_for_each_alert_and_no_other(sections):
    assert sections.keys() == ALERTS.keys()


@pytest.mark.parametrize("name", ALERTS)
def test_an_alert_is_fully_described(name, sections):
    severity, annotations = ALERTS[name]["labels"]["severity"], ALERTS[name]["annotations"]
    assert re.fullmatch(r"Glasspool([A-Z][a-z]+)+", name)
    assert severity in {"warning", "critical"}
    assert annotations["summary"]
    assert annotations["description"]
    assert annotations["runbook"] == f"docs/runbook.md#{name.lower()}"
    assert f"**{severity.title()}.**" in sections[name]


@pytest.mark.parametrize("name", ALERTS)
def test_an_alert_links_to_the_panel_that_its_section_names(name, sections):
    link = re.search(r"/d/([\w-]+)\?viewPanel=(\d+)", ALERTS[name]["annotations"]["dashboard_url"])
    board = load_dashboards()[link[1]]
    [title] = [panel["title"] for panel in panels(board) if panel["id"] == int(link[2])]
    section = " ".join(sections[name].split())
    assert f"Panel: *{board['title'].removeprefix('Glasspool / ')} / {title}*" in section
