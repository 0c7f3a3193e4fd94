"""The intervals that the pool chooses itself."""

from __future__ import annotations

from dataclasses import dataclass

NEVER = float("inf")


@dataclass
class Timing:
    """The pool's own intervals, in seconds. The limits that users set are in `Rules`."""

    pulse: float = 0.2  # Between checks, while there is work.
    late_after: float = 0.3  # A longer gap between checks is a pause.
    answer_wait: float = 0.1  # A helper thread gets the GIL well within this, unless C holds it.
    claim_wait: float = 0.3  # From seeing a task unclaimed to taking it back.
    # How long every lane must be held before a temporary worker is started. A worker that does
    # not respond may still be using a CPU, so it is given longer.
    lend_for_streams: float = 1.0
    lend_for_silence: float = 10.0
