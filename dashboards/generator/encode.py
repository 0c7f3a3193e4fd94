"""Turns a dashboard into the JSON that is committed."""

import json
from typing import Any

from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import Dashboard


def encode(board: Dashboard) -> str:
    plain = json.loads(json.dumps(board, cls=JSONEncoder), object_hook=_drop_sdk_defaults)
    return json.dumps(plain, indent=2, sort_keys=True) + "\n"


def _drop_sdk_defaults(node: dict[str, Any]) -> dict[str, Any]:
    """Remove what the SDK always writes and offers no way to unset."""
    # This would tuck the link between the dashboards, and the crash toggle, into a menu.
    if node.get("placement") == "inControlsMenu":
        del node["placement"]
    # Options of interval variables, written on every variable, and a table option that is gone.
    for key in ("auto", "auto_count", "auto_min", "footer"):
        node.pop(key, None)
    return node
