"""The shipped alert rules, and a way to run them on made-up series."""

import subprocess

import yaml

from support.programs import ROOT, require

RULES = ROOT / "dashboards" / "prometheus" / "rules.yml"


def load_rules():
    return [
        rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]
    ]


def load_alerts():
    """Return each alerting rule by its name."""
    return {rule["alert"]: rule for rule in load_rules() if "alert" in rule}


def promtool_test(folder, series, **checks):
    """Run `promtool test rules` on series sampled once a minute; fail with what it prints."""
    test = {"interval": "1m", "input_series": series, **checks}
    path = folder / "test.yml"
    path.write_text(
        yaml.safe_dump({"rule_files": [str(RULES)], "evaluation_interval": "1m", "tests": [test]})
    )
    done = subprocess.run(
        [require("promtool"), "test", "rules", path], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
