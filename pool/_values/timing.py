"""The intervals and thresholds that the pool chooses itself."""

from __future__ import annotations

from dataclasses import dataclass

NEVER = float("inf")


@dataclass(slots=True)
class Timing:
    """Times are in seconds. The limits that users set are in `Rules`."""

    check_interval: float = 0.2  # Between periodic checks, while there is work.
    late_after: float = 0.3  # A longer gap between checks means that the pool was paused.
    trim_after: float = 2.0  # With no large value for this long, memory kept for reuse is freed.

    ahead_work: float = 0.003  # A worker is handed tasks ahead up to this expected run time,
    ahead_tasks: int = 64  # or up to this many.
    fair_ahead_task: float = 0.00025  # With `fair_by`, longer tasks are not handed ahead.
    medium_task: float = 0.0005  # The least that a task with medium arguments counts for.
    short_task: float = 0.006  # If a task runs for longer, those behind it are taken back.

    answer_wait: float = 0.1  # A worker answers a probe within this, unless C code holds the GIL.
    min_probe_gap: float = 0.005  # Between probes of a task that stays just short of its timeout.
    dump_wait: float = 0.3  # For the stack that a signal asks for.
    signal_risk: float = 1.0  # A death this soon after that signal is blamed on the signal.
    claim_wait: float = 0.3  # From seeing a task unclaimed to taking it back.
    # How long every lane must be held before a temporary worker is started. A worker that does
    # not respond may still be using a CPU, so it is given longer.
    held_by_streams: float = 1.0
    held_by_unresponsive: float = 10.0

    stacks_wait: float = 0.5  # For workers to answer a request for stacks.
    listener_grace: float = 1.0  # For async listeners to catch up when the pool closes.
    source_grace: float = 1.0  # For a map's source to clean up after its reader is cancelled.
    exit_grace: float = 10.0  # For a worker's clean-up, before it is killed.
    kill_grace: float = 10.0  # For a killed worker to die, before it is counted as gone.
    revive_every: float = 10.0  # Between new tries for a dead slot.
    stable_after: float = 1.0  # A worker that stayed up this long is no part of a crash loop.
    max_workers_lost: int = 3  # A task fails once more than this have died before they claimed it.
