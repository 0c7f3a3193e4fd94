"""The alert rules under `promtool test rules`: which alerts fire, and that no others do."""

import re
from math import inf

import pytest
from dashboards.rules import load_alerts, promtool_test
from dashboards.simulation import EMPTY, HEALTHY, IDLE, POOL, TARGET, input_series, selector

ALERTS = load_alerts()
JOB_POOL = {"job": POOL["job"], "pool": POOL["pool"]}
SEGFAULT = {**POOL, "cause": "signal", "signal": "SIGSEGV"}
QUEUE_DEPTH = {**POOL, "reason": "queue-depth"}
QUEUE_WAIT = {**POOL, "reason": "queue-wait"}
DOWN = HEALTHY.but(scrape="down")
GONE = HEALTHY.but(scrape="gone")
STARTING = IDLE.but(new_process=True, starting=4, idle=0)


def episode(*fault, before=10, around=HEALTHY):
    """Healthy, then the fault, then healthy for longer than any short window."""
    return [around] * before + list(fault) + [around] * 35


def lasting(minutes, **fault):
    return [HEALTHY.but(**fault)] * minutes


# Each fault, and every alert that it sets off.
FAULTS = {
    "one crash": (episode(*lasting(1, crash=1, worker_crashes=1)), {"WorkerCrashed": SEGFAULT}),
    "one burst of crashes": (episode(*lasting(1, worker_crashes=8)), {"WorkerCrashed": SEGFAULT}),
    "a crash after a restart": (
        episode(*lasting(1, new_process=True), *lasting(1, worker_crashes=1)),
        {"WorkerCrashed": SEGFAULT},
    ),
    "crash loop": (
        episode(*lasting(15, worker_crashes=1)),
        {"WorkerCrashed": SEGFAULT, "CrashLoop": POOL},
    ),
    "no live worker": (episode(*lasting(4, idle=0, busy=0, restarting=4)), {"NoLiveWorker": POOL}),
    "below target": (episode(*lasting(7, idle=0, starting=1)), {"WorkersBelowTarget": POOL}),
    "dead slot": (episode(*lasting(3, idle=0, dead=1)), {"SlotDead": POOL}),
    "memory near the limit": (episode(*lasting(7, memory=950e6)), {"MemoryNearLimit": POOL}),
    "refused by depth": (episode(*lasting(1, refused_depth=1)), {"TasksRefused": QUEUE_DEPTH}),
    "refused by wait": (episode(*lasting(1, refused_wait=1)), {"TasksRefused": QUEUE_WAIT}),
    "full queue that sometimes dips": (
        episode(*(lasting(2, queued=100) + lasting(1, queued=70)) * 4),
        {"QueueNearFull": POOL},
    ),
    "slow queue": (episode(*lasting(15, wait=5)), {"QueueWaitHigh": POOL}),
    "nothing starts or ends": (
        episode(*(HEALTHY.but(ok=0, oldest_wait=60 * age) for age in range(4))),
        {"QueueStalled": POOL},
    ),
    "first timeout": (episode(*lasting(1, timeout=1)), {"TaskTimeouts": POOL}),
    "stuck task": (
        episode(*(HEALTHY.but(oldest_age=60 * age) for age in range(9))),
        {"TaskStuck": POOL},
    ),
    "many task errors": (episode(*lasting(10, error=200)), {"TaskErrorsHigh": POOL}),
    "only target down": (episode(*[DOWN] * 8), {"TargetDown": TARGET, "MetricsAbsent": JOB_POOL}),
    "only target removed": (episode(*[GONE] * 8), {"MetricsAbsent": JOB_POOL}),
    "never scraped": (episode(*[DOWN] * 8, before=0), {"MetricsAbsent": {}}),
    "fast burn": (
        episode(*lasting(10, refused_depth=150), before=90),
        {
            "TasksRefused": QUEUE_DEPTH,
            "ErrorBudgetFastBurn": JOB_POOL,
            "ErrorBudgetSlowBurn": JOB_POOL,
        },
    ),
    "slow burn by timeouts": (
        episode(*lasting(60, timeout=6)),
        {"TaskTimeouts": POOL, "ErrorBudgetSlowBurn": JOB_POOL},
    ),
    "slow burn by crashed tasks": (
        episode(*lasting(60, crash=6)),
        {"ErrorBudgetSlowBurn": JOB_POOL},
    ),
    "a spike too brief to burn the budget": (
        episode(*lasting(4, timeout=40), before=90),
        {"TaskTimeouts": POOL},
    ),
    "too few failures to burn the budget": (
        episode(IDLE.but(timeout=3), around=IDLE),
        {"TaskTimeouts": POOL},
    ),
}

HARMLESS = {
    "healthy": episode(),
    "idle": episode(around=IDLE),
    "clean restart": episode(EMPTY, DOWN, DOWN, STARTING),
    "shrunk to zero": episode(*[EMPTY] * 70, EMPTY.but(target=1, starting=1)),
    "no limits": episode(around=HEALTHY.but(capacity=inf, queued=5000, memory_limit=inf)),
    "recycling workers": episode(*(lasting(1, recycled=9, idle=0, starting=1) + lasting(1)) * 9),
    "a few task errors": episode(*lasting(30, error=30)),
    "rare errors in a quiet pool": episode(*[IDLE.but(error=1), IDLE] * 10, around=IDLE),
    "callers that cancel": episode(*lasting(30, cancelled=300)),
    "one long wait": episode(*lasting(1, oldest_wait=90)),
    "a brief backlog": episode(*lasting(2, queued=100, wait=5)),
}


def samples(alerts):
    return [
        {
            "labels": selector("", {"alertname": f"Glasspool{name}", **labels}),
            "value": 1,
        }
        for name, labels in alerts.items()
    ]


def assert_fired(folder, series, minutes, alerts):
    """Exactly these alerts fired at some time, and none is left at the end."""
    end = f"{minutes - 1}m"
    ever = f'max_over_time(ALERTS{{alertstate="firing"}}[{minutes}m])'
    promtool_test(
        folder,
        series,
        promql_expr_test=[
            {
                "expr": f"group without (alertstate, severity) ({ever})",
                "eval_time": end,
                "exp_samples": samples(alerts),
            },
            {"expr": "ALERTS", "eval_time": end, "exp_samples": []},
        ],
    )


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_fires_its_alerts_and_they_resolve(fault, tmp_path):
    minutes, alerts = FAULTS[fault]
    assert_fired(tmp_path, input_series(minutes), len(minutes), alerts)


@pytest.mark.parametrize("case", HARMLESS)
def test_nothing_fires_without_a_fault(case, tmp_path):
    assert_fired(tmp_path, input_series(HARMLESS[case]), len(HARMLESS[case]), {})


def test_a_deploy_that_replaces_the_instance_is_silent(tmp_path):
    old = input_series([HEALTHY] * 10 + [GONE] * 20)
    new = input_series([GONE] * 11 + [STARTING] + [HEALTHY] * 18, instance="next:8000")
    assert_fired(tmp_path, old + new, 30, {})


def test_a_healthy_instance_hides_no_fault_of_another(tmp_path):
    minutes = episode(*lasting(4, idle=0, busy=0, restarting=4), *[DOWN] * 8)
    healthy = input_series([HEALTHY] * len(minutes), instance="other:8000")
    alerts = {"NoLiveWorker": POOL, "TargetDown": TARGET}
    assert_fired(tmp_path, input_series(minutes) + healthy, len(minutes), alerts)


def test_a_crash_and_a_refusal_fire_at_the_first_scrape_that_shows_them(tmp_path):
    minutes = [HEALTHY] * 10 + lasting(1, worker_crashes=1, refused_depth=1)
    check = {
        "expr": 'group without (alertstate, severity) (ALERTS{alertstate="firing"})',
        "eval_time": "10m",
        "exp_samples": samples({"WorkerCrashed": SEGFAULT, "TasksRefused": QUEUE_DEPTH}),
    }
    promtool_test(tmp_path, input_series(minutes), promql_expr_test=[check])


def test_a_notification_names_the_fault_and_links_to_its_panel(tmp_path):
    annotations = ALERTS["GlasspoolWorkerCrashed"]["annotations"] | {
        "description": "Pool images on web:8000 lost about 1 worker(s) in 5 minutes: "
        "cause signal, signal SIGSEGV.",
        "dashboard_url": "http://127.0.0.1:3000/d/glasspool-tasks"
        "?viewPanel=13&var-job=api&var-instance=web%3A8000&var-pool=images",
    }
    alert = {"exp_labels": {**SEGFAULT, "severity": "warning"}, "exp_annotations": annotations}
    check = {"alertname": "GlasspoolWorkerCrashed", "eval_time": "11m", "exp_alerts": [alert]}
    promtool_test(tmp_path, input_series(FAULTS["one crash"][0]), alert_rule_test=[check])


@pytest.mark.parametrize("name", ALERTS)
def test_an_alert_has_a_fault_here_and_quotes_only_labels_that_it_carries(name):
    short = name.removeprefix("Glasspool")
    fired = [alerts[short] for _, alerts in FAULTS.values() if short in alerts]
    assert fired
    quoted = re.findall(r"\$labels\.(\w+)", " ".join(ALERTS[name]["annotations"].values()))
    assert set(quoted) <= set().union(*fired)
