"""The `glasspool` command: its arguments, and what each subcommand does."""

import argparse
import contextlib
import io
import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from ... import Profile
from . import text
from .channel import MAX_PROFILE
from .client import ANSWER_WAIT, CommandError, Survey, survey, why_no_pools

_TOP_WAITING = 50  # Waiting tasks that `top` asks each pool for.


def _ask(options: argparse.Namespace, command: str, **request: Any) -> Survey:
    request |= {"command": command, "pool": options.pool}
    return survey(options.pid, request, ANSWER_WAIT + request.get("seconds", 0))


def _pools(options: argparse.Namespace, command: str, **request: Any) -> list[text.Json]:
    """At least one pool's answer. Programs that give none are reported."""
    found = _ask(options, command, **request)
    if not found.pools:
        raise CommandError(" ".join(found.problems) or why_no_pools(options.pid, options.pool))
    for problem in found.problems:
        _warn(problem)
    return found.pools


def _warn(message: str) -> None:
    print(text.plain(message), file=sys.stderr)


def _warn_of_blocked_loops(pools: list[text.Json]) -> None:
    for pool in pools:
        if pool["loop_blocked"]:
            _warn(text.blocked_loop(pool))


def _print_json(data: object) -> None:
    print(json.dumps(data, indent=2))  # All ASCII, with control characters escaped.


def _flat_tasks(pools: list[text.Json]) -> list[text.Json]:
    return [{"pid": p["pid"], "pool": p["pool"], **task} for p in pools for task in p["tasks"]]


@contextlib.contextmanager
def _from_the_extra(package: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise
        raise CommandError(f"This needs {package}. Install glasspool[console].") from None


def _top(options: argparse.Namespace) -> None:
    if options.json:
        _print_json(_pools(options, "status", limit=_TOP_WAITING))
        return
    with _from_the_extra("rich"):
        from . import top
    if options.once or not sys.stdout.isatty():
        top.print_once(Survey(_pools(options, "status", limit=_TOP_WAITING), []))
    else:
        top.show(lambda: _look(options), options.interval)


def _look(options: argparse.Namespace) -> Survey:
    found = _ask(options, "status", limit=_TOP_WAITING)
    if found.pools or found.problems:
        return found
    return Survey([], [why_no_pools(options.pid, options.pool)])


def _tasks(options: argparse.Namespace) -> None:
    pools = _pools(options, "status")
    _warn_of_blocked_loops(pools)
    if options.json:
        _print_json(_flat_tasks(pools))
    else:
        print(text.table([text.TASK_COLUMNS, *text.task_rows(pools)]))


def _stacks(options: argparse.Namespace) -> None:
    task_id = _narrow_to_task(options) if options.task else None
    pools = _pools(options, "stacks")
    if task_id is not None:
        pools = [p | {"tasks": [t]} for p in pools for t in p["tasks"] if t["id"] == task_id]
        if not pools:
            raise CommandError(f"Process {options.pid} has no running task {task_id}.")
    if options.json:
        _print_json(pools)
    else:
        print("\n\n".join(map(text.stacks, pools)))


def _profile(options: argparse.Namespace) -> None:
    if options.output is not None:
        _check_output(options.output)
    pools = _pools(options, "profile", seconds=options.seconds)
    stacks: defaultdict[tuple[str, ...], float] = defaultdict(float)
    for pool in pools:
        if pool["stacks"] is None:
            _warn(f"No profile came from {text.pool_title(pool)}: its event loop is blocked.")
        for stack, seconds in pool["stacks"] or ():
            stacks[tuple(stack)] += seconds
    if all(pool["stacks"] is None for pool in pools):
        raise CommandError(
            "No pool was profiled. `glasspool stacks` shows where a loop is blocked."
        )
    profile = Profile(stacks, options.seconds)
    if options.json:
        rows = [{"stack": stack, "seconds": seconds} for stack, seconds in sorted(stacks.items())]
        _print_json({"seconds": options.seconds, "stacks": rows})
    else:
        print(text.hottest_lines(profile))
    if options.output is not None:
        _save(profile, options.output)
        _warn(f"Saved {options.output}")


def _check_output(path: str) -> None:
    """Before the wait, and without touching a file that is there."""
    try:
        Profile.check_suffix(path)
    except ValueError as error:
        raise CommandError(str(error)) from None
    folder = os.path.dirname(path) or "."
    if not os.path.isdir(folder):
        raise CommandError(f"Cannot write {path}: there is no folder {folder}")
    if not os.access(target := path if os.path.exists(path) else folder, os.W_OK):
        raise CommandError(f"Cannot write {path}: {target} is read-only for this user")


def _save(profile: Profile, path: str) -> None:
    try:
        profile.save(path)
    except OSError as error:
        raise CommandError(f"Cannot write {path}: {error.strerror}") from None


def _narrow_to_task(options: argparse.Namespace) -> int:
    """Sets `options.pid` to the process of the task that was named, and returns the task's id."""
    pid, task_id = options.task
    if pid is not None and options.pid not in (None, pid):
        raise CommandError(f"The task is in process {pid}, but --pid is {options.pid}.")
    if pid is None and options.pid is None:
        # Each process counts its own tasks, so a bare id could mean another's.
        found = _ask(options, "status", limit=0)
        pids = {pool["pid"] for pool in found.pools}
        if len(pids) + len(found.problems) > 1:
            raise CommandError("Several processes have pools. Name the task as PID:ID.")
        pid = next(iter(pids), None)
    options.pid = options.pid if pid is None else pid
    return int(task_id)


def _abort(options: argparse.Namespace) -> None:
    task_id = _narrow_to_task(options)
    pools = _pools(options, "abort", task=task_id)
    if not (pool := next((pool for pool in pools if pool["aborted"]), None)):
        raise CommandError(f"Process {options.pid} has no waiting or running task {task_id}.")
    if options.json:
        _print_json({**pool, "id": task_id})
    elif pool["loop_blocked"]:
        print(
            f"Task {task_id} will be aborted once the event loop of {text.pool_title(pool)} runs."
        )
    else:
        print(f"Aborted task {task_id} in {text.pool_title(pool)}.")


def _live(options: argparse.Namespace) -> None:
    with _from_the_extra("uvicorn"):
        from . import live
    live.serve(options.pid, options.pool, options.port)


def _seconds(value: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(value) <= MAX_PROFILE:
            return float(value)
    raise argparse.ArgumentTypeError(f"give seconds above 0 and at most {MAX_PROFILE}")


def _task(value: str) -> tuple[int | None, int]:
    if not (match := re.fullmatch(r"(?:(\d{1,10}):)?(\d{1,19})", value)):
        raise argparse.ArgumentTypeError("give PID:ID, as `glasspool tasks` shows it")
    return int(match[1]) if match[1] else None, int(match[2])


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="glasspool",
        description="Look into this user's running pools. A program offers its pools with "
        "instrument(pool, console=True), or when it is started with GLASSPOOL_CONSOLE=1.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, run: Callable[[argparse.Namespace], None], does: str) -> Any:
        command = commands.add_parser(name, help=does, description=f"{does.capitalize()}.")
        command.set_defaults(run=run)
        command.add_argument("--pid", type=int, help="only the pools of the program with this pid")
        command.add_argument("--pool", metavar="NAME", help="only the pools with this name")
        if run is not _live:
            command.add_argument("--json", action="store_true", help="print JSON")
        return command.add_argument

    option = add("top", _top, "watch pools and their tasks")
    option("--once", action="store_true", help="print one screen and end")
    option("--interval", type=_seconds, default=1.0, help="seconds between screens (default: 1)")
    add("tasks", _tasks, "list running and waiting tasks")
    option = add("stacks", _stacks, "show the stack of each running task")
    option("task", type=_task, nargs="?", metavar="PID:ID", help="only this task")
    option = add("profile", _profile, "show the lines on which tasks spend their time")
    option("seconds", type=_seconds, nargs="?", default=5.0, help="how long (default: 5)")
    option("-o", "--output", metavar="FILE", help="also save it, as .html, .json, .txt or .folded")
    option = add("abort", _abort, "stop a task")
    option("task", type=_task, metavar="PID:ID", help="with one process, the ID is enough")
    option = add("live", _live, "serve the live page on loopback")
    option("--port", type=int, default=0, help="by default, any that is free")
    return parser


def main() -> int:
    options = _parser().parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options.run(options)
        sys.stdout.flush()
    except CommandError as error:
        _warn(f"glasspool: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As in `glasspool tasks | head`. The flush at exit must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 141
    return 0
