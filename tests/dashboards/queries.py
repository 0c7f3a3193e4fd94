"""The committed dashboards, and their queries as Grafana would send them."""

import json
import re
from typing import NamedTuple

from support.programs import ROOT

FOLDER = ROOT / "dashboards" / "grafana" / "dashboards"


class Query(NamedTuple):
    source: str
    expr: str
    exemplars: bool


def load_dashboards():
    """Return each dashboard by its uid."""
    boards = [json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))]
    return {board["uid"]: board for board in boards}


def panels(board):
    return [panel for panel in board["panels"] if panel["type"] != "row"]


def raw_queries(board):
    """Yield every panel's and annotation's query, with its variables still in it."""
    for panel in panels(board):
        for target in panel["targets"]:
            source = f"{board['uid']}: {panel['title']} ({target['refId']})"
            yield Query(source, target["expr"], target.get("exemplar", False))
    for annotation in board["annotations"]["list"]:
        yield Query(f"{board['uid']}: annotation {annotation['name']}", annotation["expr"], False)


def filled_queries(*, rate_interval="1m", time_range="30m", **chosen):
    """Yield every query of every dashboard. A variable that is not in `chosen` is set to All.

    Some give data only after a crash, a timeout or a task error within `rate_interval`.
    """
    for board in load_dashboards().values():
        values = {v["name"]: v["allValue"] for v in board["templating"]["list"] if "allValue" in v}
        values |= {"__rate_interval": rate_interval, "__range": time_range, **chosen}
        for query in raw_queries(board):
            yield query._replace(expr=_fill(query.expr, values))


def _fill(expr, values):
    return re.sub(r"\$(\w+)", lambda match: values[match[1]], expr)
