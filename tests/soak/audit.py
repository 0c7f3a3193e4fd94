"""The checks made after each round, when a pool is at rest. Each yields its discrepancies."""

from collections import Counter
from fractions import Fraction

from . import mix, tasks
from .faults import START_TIMEOUT

_GENTLE_EXITS = ("max-tasks", "restart", "resize", "idle")  # A temporary worker ends idle.
_LABELS = ("outcome", "reason", "cause", "state")


def check_calls(calls, witness, runs, profile):
    for call in calls:
        counts = [runs.pop(serial, 0) for serial in call.serials]
        if problem := _problem(call, witness, counts, profile):
            yield f"call {call.serial} ({call.outcome}) {problem}: {call.finished}"
    for what, left in (("runs", runs), ("spans", witness.spans)):
        if left:
            yield f"{what} that belong to no call of this round: {list(left)[:5]}"


def _problem(call, witness, runs, profile):
    event = call.finished
    if not call.submitted and call.outcome is None and not any(runs):
        return None  # Its batch, or the stream whose reader would have made it, ended first.
    if event is None:
        return "has no task:finished"
    outcome, task_id = event.outcome, event.task_id
    spans = witness.spans.pop(task_id, ())
    # A caller may be cancelled after its task has ended and before it resumes.
    if call.outcome not in (outcome, "cancelled") and not isinstance(
        call, mix.Chunk | mix.UnseenCall
    ):
        return "disagrees with its event"
    if outcome == "cancelled" and not call.given_up:
        return "was cancelled by nobody"
    most = int(event.worker is not None and outcome != "rejected" and call.ends != "unknown")
    if call.withdrawn and (most or outcome not in ("cancelled", "rejected")):
        return "was not withdrawn, though its future said so"
    if max(runs, default=0) > most:
        return f"ran {max(runs)} times"
    # A chunk that fails or is cut short runs its first items only.
    least = most * {"ok": len(runs), "error": len(runs[:1])}.get(outcome, 0)
    if sum(runs) < least or runs != sorted(runs, reverse=True):
        return f"ran its items {runs} times"
    if call.started != (event.worker is not None):
        return f"has {call.started} task:started"
    if witness.timeouts.get(task_id, 0) != (outcome == "timeout"):
        return "disagrees with worker:timeout"
    if witness.refusals.get(task_id, 0) != (outcome == "rejected"):
        return "disagrees with worker:rejected"
    if outcome == "timeout" and not (call.timeout and event.duration >= call.timeout):
        return "timed out within its limit"
    if outcome == "crash" and event.pid not in witness.ends:
        return "crashed, but its worker did not end"
    if [said for said, _ in spans] != [outcome] * profile.traced:
        return f"has the spans {spans}"
    if call.fn is tasks.advance and outcome == "ok" and call.progress != tasks.STEPS:
        return f"ended with the progress {call.progress}"
    if call.fn is tasks.report:
        inner, logs = witness.inner_spans[call.serial], witness.logs[call.serial]
        for got, right in ((inner, spans[0][1]), (logs, task_id)):
            if got != [right] and (got or outcome == "ok"):
                return f"sent {got}, not one record for {right}"
    return None


def check_batch(batch):
    """Its reader got what the events of its chunks imply: no more, no less, and in order."""
    due, errors = [], []
    for chunk in batch.calls:
        outcome = chunk.finished.outcome if chunk.finished else "cancelled"
        results = [repr(n if action == "echo" else LookupError(n)) for n, action in chunk.items]
        if outcome == "error":
            outcome = next((r for r in results if r.startswith("LookupError")), "no error")
        if outcome == "ok":
            due += results
        elif batch.keep_going and outcome != "cancelled":
            due += [outcome] * len(results)
        else:
            errors.append(outcome)
            due += [None] * len(results)
    got, raised = batch.got, batch.raised
    if (batch.ordered and got != due[: len(got)]) or not Counter(got) <= Counter(due):
        yield f"a batch gave {got}, but its events imply {due}"
    if raised is None and len(got) not in (len(due), batch.read):
        yield f"a batch gave {len(got)} results of {len(due)}"
    in_turn = batch.ordered and batch.lazy
    if raised is not None and raised not in (errors[:1] if in_turn else errors):
        yield f"a batch raised {raised}, but its events imply {errors}"
    elif raised is not None and in_turn and len(got) != due.index(None):
        yield f"a batch raised after {len(got)} results, not {due.index(None)}"


def check_automatic_batch(batch, runs):
    """No item ran twice, each result is its item's own, and a crash cost one item at most."""
    ran = [runs.pop(serial, 0) for serial, _ in batch.items]
    if max(ran, default=0) > 1:
        yield f"an item of a batch ran {max(ran)} times"
    shown = {"echo": repr, "fail": lambda n: repr(LookupError(n)), "die": lambda n: "crash"}
    due = [
        shown[action](n) if runs else "crash"
        for (n, action), runs in zip(batch.items, ran, strict=True)
    ]
    got = batch.got if batch.raised is None else [*batch.got, batch.raised]
    if batch.ordered and (batch.lazy or batch.raised is None):
        is_right = all(one in (right, "crash") for one, right in zip(got, due, strict=False))
    else:
        is_right = Counter(one for one in got if one != "crash") <= Counter(due)
    crashes = sum(call.finished.outcome == "crash" for call in batch.calls if call.finished)
    if not is_right or got.count("crash") > crashes:
        yield f"a batch gave {got}, but its items and {crashes} crashes imply {due}"
    if batch.raised is None and len(got) not in (len(due), batch.read):
        yield f"a batch gave {len(got)} results of {len(due)}"
    if batch.raised is not None and batch.keep_going:
        yield f"a batch raised {batch.raised} in spite of return_exceptions"


def check_deaths(calls, witness, faults, concurrency):
    """Each death has a cause that the soak gave it, and costs only the tasks that were running."""
    victims, causes = Counter(), set()
    for call in calls:
        if event := call.finished:
            # The items of a batch take one lane together.
            victims[event.pid] += Fraction(event.outcome == "crash", event.batch_size or 1)
            causes.add((event.pid, event.outcome))
            if call.fatal:
                causes.add((event.pid, "exit"))
    by_us = faults.killed | faults.orphans
    for pid, end in witness.ends.items():
        if end.name == "worker:exit":
            killed = end.reason not in _GENTLE_EXITS
            explained = not killed or (pid, end.reason) in causes or pid in by_us
            most = concurrency - 1 if killed and pid not in by_us else concurrency * killed
        else:
            ours = end.signal == "SIGKILL" and pid in by_us
            explained = ours or (end.exit_code == tasks.EXIT_CODE and (pid, "exit") in causes)
            explained |= end.cause == "start-failed" and tasks.BAD_START in (end.stack or "")
            most = concurrency
            if not explained and pid in faults.frozen:
                # Its time may have begun a little earlier, as when it was starting.
                waited = end.time - faults.frozen[pid] > START_TIMEOUT - 1
                explained = waited and end.cause in ("killed", "start-failed")
                most = concurrency * (concurrency > 1)
        if not explained:
            yield f"a worker ended for no reason: {end}"
        if victims[pid] > most:
            yield f"{victims[pid]} tasks failed with {end}"


def check_totals(witness, stats, registry, pool):
    totals = witness.totals
    outcome = {key[1]: count for key, count in totals.items() if key[0] == "tasks_total"}.get
    wanted = {
        "completed": outcome("ok", 0),
        "failed": outcome("error", 0) + outcome("timeout", 0) + outcome("crash", 0),
        "cancelled": outcome("cancelled", 0),
        "rejected": outcome("rejected", 0),
        "restarts": totals["worker_respawns_total",],
        "queued": 0,
        "running": 0,
    }
    for field, count in wanted.items():
        if getattr(stats, field) != count:
            yield f"stats().{field} is {getattr(stats, field)}, but events say {count}"
    if witness.living != {worker.pid for worker in stats.workers}:
        yield f"events say that {witness.living} live, but stats() has {stats.workers}"

    scraped = Counter()
    for family in registry.collect():
        for name, labels, value, *_ in family.samples:
            if labels["pool"] == pool and not name.endswith(("_bucket", "_sum", "_created")):
                key = name.removeprefix("glasspool_"), *(labels[k] for k in _LABELS if k in labels)
                scraped[key] += value
    expected = Counter({**totals, ("workers", "idle"): stats.size, ("workers_target",): stats.size})
    counted = {key[0] for key in expected} | {"queue_depth", "listener_errors_total"}
    for key in {*scraped, *expected}:
        if key[0] in counted and scraped[key] != expected[key]:
            yield f"the metric {key} is {scraped[key]:g}, but events say {expected[key]}"


def add_to_totals(calls, totals):
    ended = Counter(
        (event.outcome, event.worker is not None, event.wait > 0)
        for call in calls
        if (event := call.finished)
    )
    for (outcome, ran, waited), count in ended.items():
        totals["tasks_total", outcome] += count
        totals["task_failures_total", outcome] += count * (outcome not in ("ok", "cancelled"))
        totals["task_duration_seconds_count",] += count * ran
        totals["queue_wait_seconds_count",] += count * (ran or waited)
