"""The live page's data, as one function of JSON in and JSON out."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from .history import History


def page_data(histories: Sequence[History], query: Mapping[str, str]) -> dict[str, Any]:
    """Answer one poll. It never waits, and any thread may call it.

    The query's keys:
        pool: The index of the pool to report on.
        since: The `now` of an earlier answer. Only what has changed since then is sent.
        history: The `history` of that answer. If it is another pool's, everything is sent.
        stacks: If present, workers are asked for their tasks' stacks, for a later answer.
        profile: If present, a profile is started, unless the last one is too recent.
    """
    try:
        since, index = float(query.get("since", 0)), int(query.get("pool", 0))
    except ValueError:
        raise ValueError("`since` is a time from an earlier answer; `pool` is an index.") from None
    index = index if 0 <= index < len(histories) else 0
    history = histories[index]
    if query.get("history", history.id) != history.id:
        since = 0
    if "stacks" in query:
        history.stacks.refresh()
    if "profile" in query:
        history.profiles.start()
    return {
        "pid": os.getpid(),
        "pools": [each.summary() for each in histories],
        "pool": index,
        "history": history.id,
        **history.report(since),
    }
