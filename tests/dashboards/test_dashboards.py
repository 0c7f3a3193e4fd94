"""The committed JSON: up to date, within grafana/dashboard-linter's rules, and giving data."""

import re
import subprocess
import sys
from itertools import product

import pytest
from dashboards.queries import FOLDER, filled_queries, load_dashboards, panels, raw_queries
from dashboards.rules import promtool_test
from dashboards.simulation import HEALTHY, IDLE, POOL, input_series

from support.programs import ROOT

DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
# Grafana shows an unknown unit as a suffix, and the schema takes any string.
UNITS = {"bytes", "opm", "ops", "percentunit", "s", "short"}
TROUBLED = HEALTHY.but(error=3, timeout=2, crash=1, worker_crashes=1, refused_depth=4)


@pytest.fixture(params=["glasspool-overview", "glasspool-tasks"])
def board(request):
    return load_dashboards()[request.param]


def test_the_json_is_what_the_generator_writes(tmp_path):
    def contents(folder):
        return {path.name: path.read_text() for path in folder.iterdir()}

    subprocess.run([sys.executable, "-m", "dashboards.generator", tmp_path], cwd=ROOT, check=True)
    assert contents(FOLDER) == contents(tmp_path), "run: python -m dashboards.generator"


def test_a_dashboard_is_read_only_and_needs_no_import_step(board):
    assert board["editable"] is False
    assert "__inputs" not in board


def test_variables_choose_the_data_source_job_instance_and_pool(board):
    source, *labels = board["templating"]["list"]
    assert (source["name"], source["label"]) == ("datasource", "Data source")
    assert (source["type"], source["query"]) == ("datasource", "prometheus")
    assert [variable["name"] for variable in labels[:3]] == ["job", "instance", "pool"]
    on_time_range_change = 2
    for variable in labels:
        assert variable["type"] == "query"
        assert variable["label"] == variable["name"].title()
        assert variable["datasource"] == DATASOURCE
        assert (variable["multi"], variable["allValue"]) == (True, ".+")
        assert variable["refresh"] == on_time_range_change
        assert re.fullmatch(rf"label_values\(\w+\{{.*\}}, {variable['name']}\)", variable["query"])


def test_every_panel_has_a_title_description_unit_and_queries(board):
    for panel in panels(board):
        assert panel["title"]
        assert panel["description"], panel["title"]
        assert panel["fieldConfig"]["defaults"]["unit"] in UNITS, panel["title"]
        assert panel["datasource"] == DATASOURCE, panel["title"]
        ref_ids = [target["refId"] for target in panel["targets"]]
        assert 0 < len(ref_ids) == len(set(ref_ids)), panel["title"]


def test_panels_have_distinct_ids_and_tile_the_grid(board):
    ids = [panel["id"] for panel in board["panels"]]
    assert len(ids) == len(set(ids))
    cells = sorted(
        cell
        for at in (panel["gridPos"] for panel in board["panels"])
        for cell in product(range(at["y"], at["y"] + at["h"]), range(at["x"], at["x"] + at["w"]))
    )
    assert cells == list(product(range(cells[-1][0] + 1), range(24)))


def test_every_selector_obeys_the_variables(board):
    for query in raw_queries(board):
        selectors = re.findall(r"glasspool_\w+(\{[^}]*\})?", query.expr)
        assert selectors, query.source
        for matchers, label in product(selectors, ["job", "instance", "pool"]):
            assert f'{label}=~"${label}"' in matchers, query.source


def test_counters_are_read_over_grafanas_own_intervals(board):
    counter = r"(?:(\w+)\()?glasspool_\w+_(?:total|bucket|count|sum)\{[^}]*\}(?:\[(.*?)\])?"
    reads = {read for query in raw_queries(board) for read in re.findall(counter, query.expr)}
    assert reads == {("rate", "$__rate_interval"), ("increase", "$__range")}


def test_failures_and_run_times_ask_for_exemplars(board):
    asking = " ".join(query.expr for query in raw_queries(board) if query.exemplars)
    assert "glasspool_task_failures_total" in asking
    assert "glasspool_task_duration_seconds_bucket" in asking


def test_no_outcome_can_hide_the_exemplars_of_another(board):
    """Grafana keeps one exemplar a step for each query."""
    asking = [q for q in raw_queries(board) if q.exemplars and "task_failures_total" in q.expr]
    outcomes = [re.findall(r'outcome="(\w+)"', query.expr) for query in asking]
    assert all(len(chosen) == 1 for chosen in outcomes)
    assert {"error", "timeout", "crash"} <= {chosen for [chosen] in outcomes}


def check(expr, *values):
    samples = [{"labels": "{}", "value": value} for value in values]
    return {"expr": expr, "eval_time": "10m", "exp_samples": samples}


@pytest.mark.parametrize("chosen", [{}, {**POOL, "task": "resize"}], ids=["all", "one"])
def test_every_query_gives_numbers_for_a_pool_in_trouble(chosen, tmp_path):
    # NaN fails the comparison, as an empty result does.
    checks = [
        check(f"group(({query.expr}) >= 0)", 1)
        for query in filled_queries(rate_interval="4m", **chosen)
    ]
    promtool_test(tmp_path, input_series([TROUBLED] * 11), promql_expr_test=checks)


def test_no_query_shows_a_pool_that_was_not_chosen(tmp_path):
    checks = [check(query.expr) for query in filled_queries(rate_interval="4m", pool="other")]
    promtool_test(tmp_path, input_series([TROUBLED] * 11), promql_expr_test=checks)


@pytest.mark.parametrize(
    ("minute", "shown"),
    [
        (IDLE, {"Missing workers": 0, "Throughput": 0, "Bad outcomes": 0, "Oldest task": 0}),
        (
            HEALTHY.but(ok=420, error=60, timeout=60, refused_wait=60, busy=1, oldest_age=42),
            {"Missing workers": 2, "Throughput": 10, "Bad outcomes": 0.2, "Oldest task": 42},
        ),
        (TROUBLED, {"Crashes": 5, "Refusals": 20}),
        (IDLE, {"Oldest wait": 0}),
        (HEALTHY.but(oldest_wait=85), {"Oldest wait": 85}),
    ],
    ids=["idle", "degraded", "troubled", "none waits", "stalled"],
)
def test_the_headline_numbers_are_right(minute, shown, tmp_path):
    exprs = {q.source: q.expr for q in filled_queries(rate_interval="4m", time_range="5m")}
    checks = [check(exprs[f"glasspool-overview: {title} (A)"], n) for title, n in shown.items()]
    promtool_test(tmp_path, input_series([minute] * 11), promql_expr_test=checks)
