"""The faults. Each takes a function that starts a pool, and returns what it saw, as phrases."""

import asyncio
import contextlib
import inspect
import os
import traceback
from pathlib import Path

import psutil

from . import work

PATIENCE = 5  # How long a call or a process gets before it counts as stuck.
START_PATIENCE = 10  # Leaves room for retries with backoff.
TIMEOUT = 1


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def survivors(processes, patience=PATIENCE):
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(patience):
            while any(map(is_alive, processes)):
                await asyncio.sleep(0.02)
    return list(filter(is_alive, processes))


async def begin(run, name, fn=work.hold, **options):
    """Returns the call once it is running, and the process that it announced."""
    call = asyncio.create_task(run(fn, name, **options))
    while not os.path.exists(name):
        if call.done():
            raise RuntimeError("the task ended before it was seen to start") from call.exception()
        await asyncio.sleep(0.01)
    return call, psutil.Process(int(Path(name).read_text()))


async def warmed(start):
    """A pool's `run`, and its two workers, which are up and idle."""
    run = start()
    calls, workers = zip(*[await begin(run, name) for name in "ab"], strict=True)
    for name in "ab":
        os.remove(name)
    await asyncio.gather(*calls)
    return run, workers


async def ending(call, patience=PATIENCE):
    """How the call ended, and its error. A stuck call is left alone: a cancel would be a fault."""
    call = asyncio.ensure_future(call)
    await asyncio.wait([call], timeout=patience)
    if not call.done():
        return "hangs", None
    error = call.exception()
    return ("works" if error is None else f"`{type(error).__name__}`"), error


async def side_effect(subject, call):
    end, error = await ending(call)
    return f"{subject} {'fails' if error else end}"


def next_call(run):
    return side_effect("next call", run(os.getpid))


def shown(what, text, error):
    if error is not None and text in "".join(traceback.format_exception(error)):
        return f"{what} in the error"
    return f"{what} on stderr" if text in Path("stderr").read_text() else f"no {what}"


async def fate(subject, process):
    return f"{subject} {'runs on' if await survivors([process]) else 'stopped'}"


async def segfault(start):
    """A task segfaults beside another"""
    run, _ = await warmed(start)
    bystander, _ = await begin(run, "bystander")
    end, error = await ending(run(work.segfault))
    os.remove("bystander")
    line = shown("line", " in segfault\n", error)
    return end, line, await side_effect("other task", bystander), await next_call(run)


async def timeout(start):
    """A task hangs past its timeout"""
    run, _ = await warmed(start)
    call, worker = await begin(run, "hung", timeout=TIMEOUT)
    end, error = await ending(call)
    return end, shown("line", " in hold\n", error), await fate("task", worker)


async def command(start):
    """A task that launched a command times out"""
    run, _ = await warmed(start)
    call, process = await begin(run, "command", work.launch, timeout=TIMEOUT)
    await ending(call)
    seen = await fate("command", process)
    with contextlib.suppress(psutil.NoSuchProcess):
        process.kill()
    return (seen,)


async def cancel(start):
    """A running task is cancelled"""
    run, _ = await warmed(start)
    call, worker = await begin(run, "unwanted")
    call.cancel()
    return (await fate("task", worker),)


async def idle_kill(start):
    """Both workers get SIGKILL while idle"""
    run, workers = await warmed(start)
    await asyncio.sleep(0.5)  # For them to go back to waiting.
    for worker in workers:
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.kill()
    await asyncio.sleep(1)  # For the pool to notice.
    return (await next_call(run),)


async def parent_kill(start):
    """The parent gets SIGKILL, with one worker busy"""
    run, workers = await warmed(start)
    await begin(run, "busy")
    return [worker.pid for worker in workers]


async def orphans(workers):
    """The second half of `parent_kill`, for the process that did the killing."""
    left = await survivors(workers)
    return (f"{len(left)} of {len(workers)} workers left",)


async def initializer(start):
    """The initializer raises"""
    if not inspect.signature(start).parameters:
        return ("has no initializer",)
    end, error = await ending(start(work.fail_to_load)(os.getpid), START_PATIENCE)
    return end, shown("cause", work.CAUSE, error)


async def constructor(start):
    """A task raises `Refused(code, reason)`, which has its own constructor"""
    run, _ = await warmed(start)
    end, _ = await ending(run(work.refuse))
    return end, await next_call(run)


async def unpicklable(start):
    """A result cannot be pickled"""
    run, _ = await warmed(start)
    end, _ = await ending(run(work.make_lock))
    return end, await next_call(run)


SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        segfault,
        timeout,
        command,
        cancel,
        idle_kill,
        parent_kill,
        initializer,
        constructor,
        unpicklable,
    )
}
