"""Checks against what Grafana and Prometheus publish on npm: a schema and a grammar."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from dashboards.queries import filled_queries, load_dashboards
from dashboards.rules import load_rules

from support.programs import require

PACKAGES = ["@grafana/schema@13.2.3", "@prometheus-io/lezer-promql@0.315.0", "typescript@5.9.3"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("npm")
    flags = ["--no-audit", "--no-fund", "--no-package-lock", "--ignore-scripts", "--prefer-offline"]
    subprocess.run([require("npm"), "install", "--prefix", folder, *flags, *PACKAGES], check=True)
    for name in ("schema.ts", "parse_promql.mjs"):
        shutil.copy(Path(__file__).with_name(name), folder)
    return folder


def type_check(project, text):
    (project / "boards.ts").write_text(
        f'import type {{ Dashboard }} from "./schema";\nconst boards: Dashboard[] = {text};\n'
    )
    flags = ["--strict", "--noEmit", "--skipLibCheck", "--module", "preserve", "--lib", "es2022"]
    return subprocess.run(
        [require("node"), "node_modules/typescript/bin/tsc", *flags, "boards.ts"],
        cwd=project,
        capture_output=True,
        text=True,
    )


@pytest.fixture
def boards():
    return json.dumps(list(load_dashboards().values()), indent=1)


def test_the_dashboards_fit_grafanas_schema(project, boards):
    done = type_check(project, boards)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("right", "wrong"),
    [('"fillOpacity"', '"fillOpasity"'), ('"background"', '"backdrop"'), ('"stat"', '"stats"')],
    ids=["key", "enum", "panel type"],
)
def test_the_schema_check_catches_a_misspelling(project, boards, right, wrong):
    done = type_check(project, boards.replace(right, wrong, 1))
    assert done.returncode != 0
    assert wrong in done.stdout


def test_rules_and_queries_fit_the_grammar_of_prometheus_3(project):
    broken = "sum by job (up)"
    exprs = [rule["expr"] for rule in load_rules()] + [query.expr for query in filled_queries()]
    rejected = subprocess.check_output(
        [require("node"), "parse_promql.mjs"],
        cwd=project,
        input=json.dumps([*exprs, broken]),
        text=True,
    )
    assert json.loads(rejected) == [broken]
