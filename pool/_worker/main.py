"""A worker's life: load the module, run the initializer, serve tasks, clean up."""

from __future__ import annotations

import os
import sys
from types import AsyncGeneratorType, CoroutineType, GeneratorType

from .._errors import advise_on_django
from .._in_worker import RunningTask, process, registry
from .._platform.import_hooks import after_import
from .._platform.title import set_title
from .._scripts.store import store
from .._transport import wire
from .._transport.array_buffers import ArrayBuffers
from .._transport.codec import INLINE_LIMIT, dumps, loads
from .channel import Channel
from .control import Control
from .ending import Ending, exit_process
from .imports import ImportWatch, share_imports_between_threads
from .loader import Loader
from .preload import preloaded
from .process import adopt_path, attach, current_directory, enter_directory, set_up
from .progress import ProgressSender
from .runner import Runner, flush_output

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any, NoReturn


class Worker:
    def __init__(self, channel: Channel, control: Control, config: dict[str, Any]) -> None:
        self._channel = channel
        self._config = config
        if not config["memory_is_limited"]:  # Memory kept for reuse would count against a limit.
            channel.endpoint.array_buffers = ArrayBuffers(count=2)
        self._control = control
        if config["concurrency"] > 1:
            from .lane_meter import LaneMeter

            control.meter = LaneMeter(channel)
        process.slot, process.parent_main = config["slot"], config["parent_main"]
        set_title("glasspool worker {} of pool {}".format(*config["slot"]))
        process.progress_sender = ProgressSender(channel, control)
        self._loader = Loader(control, config["passes_descriptors"])
        self._runner = Runner(channel, control, self._loader, config["concurrency"] > 1)
        self._finalizer: Iterator[Any] = iter(())
        self._ending = Ending(channel)
        self._follows_caller = True
        sys.meta_path.insert(0, watch := ImportWatch(control, channel))
        if config["concurrency"] > 1:
            share_imports_between_threads(watch)

    def start(self) -> None:
        sys.argv[:] = self._config["argv"]
        self._configure(self._config["settings"])
        if key := self._config["authkey"]:
            after_import(
                "multiprocessing.process", lambda mp: setattr(mp.current_process(), "authkey", key)
            )
        directory = preloaded.directory or current_directory()
        loaded = self._loader.start(self._config.pop("to_load"), self._initialize)
        # A directory that the module or initializer has chosen stays.
        self._follows_caller = self._config["follows_caller"] and directory == current_directory()
        if self._runner.hooks is not None:
            self._runner.hooks.clean_up()
        flush_output()
        self._control.meter.open()
        self._channel.send(wire.READY, 0, dumps((list(registry), loaded), 5))

    def _initialize(self, fn: Callable[..., Any], args: tuple[Any, ...]) -> None:
        state = fn(*args)
        if isinstance(state, CoroutineType):
            state = self._runner.event_loop().wait(state, RunningTask())
        elif isinstance(state, GeneratorType | AsyncGeneratorType):
            self._finalizer = self._runner.iterate(state, RunningTask())
            state = next(self._finalizer, None)
        process.state = state

    def _configure(self, settings: dict[str, bytes | None] | None) -> None:
        if settings:
            from .hooks import WorkerHooks

            reducers = self._loader.packer.by_value
            self._runner.hooks = self._runner.hooks or WorkerHooks(self._control, reducers)
            self._runner.hooks.configure(settings)

    def serve(self, frames: Iterator[wire.Frame]) -> None:
        channel, runner = self._channel, self._runner
        run: Callable[..., object] = runner.run
        threads = None
        if self._config["concurrency"] > 1:
            from .threads import Threads

            threads = Threads(runner.run)
            run = threads.run
        channel.may_spin = threads is None
        for kind, route, task_id, _, _, _, _, body in frames:
            if kind <= wire.STREAM:
                is_small = not route and len(body) < INLINE_LIMIT
                payload = body if is_small else channel.endpoint.receive(body, route)
                deadline = channel.claim(task_id)
                # An expired task gets no answer, since the scheduler makes the same comparison.
                if deadline is not None and deadline >= runner.last_end:
                    run(kind, task_id, payload)
                elif not isinstance(payload, bytes):
                    payload.discard()
                del payload
            elif kind == wire.VARIABLES:
                store.pending.append(body)  # The next task applies it.
            elif kind == wire.SETTINGS:
                self._configure(loads(body))
            elif kind == wire.SYS_PATH:
                adopt_path(loads(body))
            elif kind == wire.DIRECTORY:
                if self._follows_caller and body != current_directory():
                    if threads is not None:
                        threads.wait_until_idle()  # Running tasks keep their directory.
                    enter_directory(body)
            else:
                return

    def end(self) -> NoReturn:
        self._ending.begin(self._clean_up, self._loader)
        exit_process()

    def _clean_up(self) -> None:
        try:
            next(self._finalizer, None)
        finally:
            if self._runner.hooks is not None:
                self._runner.hooks.close()


def main() -> NoReturn:
    """The start of a worker that is a new interpreter, and not a fork of the template."""
    set_up(tracker=int(sys.argv[3]))
    adopt_path(sys.argv[4:])
    run([int(fd) for fd in sys.argv[1].split(",")])


def run(fds: list[int]) -> NoReturn:
    channel = Channel(fds)
    attach(channel.dump, channel.disconnect)
    frames = channel.task_frames()
    try:
        control = Control(channel)  # First, so that a spare has done it by the time it is needed.
        worker = Worker(channel, control, loads(next(frames)[-1]))
        worker.start()
    except StopIteration:
        pass
    except BaseException as error:
        from .._pickling.exceptions import format_error

        advise_on_django(error)
        channel.send(wire.START_FAILED, 0, format_error(error).encode())
    else:
        try:
            worker.serve(frames)
        except BaseException:
            sys.__excepthook__(*sys.exc_info())
        else:
            worker.end()
    flush_output()
    # The pool learns of a failure from the exit, so it must not wait for threads.
    os._exit(1)
