"""Turns calls into messages for workers."""

from __future__ import annotations

from typing import Any

from ._by_value import Lender
from ._call import Call
from ._callables import Callables
from ._codec import Packer
from ._errors import SerializationError
from ._options import Config


class Caller:
    """What workers take over from the thread that starts a pool."""

    def __init__(self, is_executor: bool = False) -> None:
        self.is_executor = is_executor


def globals_of(fn: object) -> Any:
    """The script's globals as they are when a call is submitted."""
    return None


class Copies:
    """What one worker has been sent of the script."""

    def update(self, needs: Any) -> bytes:
        """The body of a VARIABLES frame, or nothing if the worker has all that a call needs."""
        return b""


class Packing:
    def __init__(self, config: Config, caller: Caller) -> None:
        self._config = config
        self.spec = config.spec
        self._lender = Lender()
        self._packer = Packer(config.launcher.local, self._lender)
        self._callables = Callables(self._packer, self._lender)
        self._initializer = self._pack_initializer()

    def new_worker(self) -> tuple[dict[str, Any], Copies]:
        """What a worker's `Loader` starts with."""
        config = self._config
        return {
            "module": config.module,
            "module_is_file": config.module_is_file,
            "initializer": self._initializer,
        }, Copies()

    def worker_ready(self, pinned: set[Any]) -> None:
        self._lender.pinned |= pinned

    def pack(self, call: Call) -> BaseException | None:
        """Set `call.packed`, or return why that cannot be done."""
        try:
            target = self._callables.target(call.fn)
            call.packed = self._packer.pack((call.args, call.context, target))
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            return self._blame(call.fn, error)
        return None

    def _pack_initializer(self) -> bytes | None:
        config = self._config
        if (fn := config.initializer) is None:
            return None
        # As on any other machine: the message is kept for replacements, so it holds no files.
        target = fn if isinstance(fn, str) else (None, fn)
        try:
            return self._packer.pack_inline((target, config.initargs))
        except Exception as error:
            raise self._blame(fn, error, "initializer's") from error

    def _blame(self, fn: object, error: BaseException, whose: str = "task's") -> BaseException:
        part = "argument"
        try:
            self._packer.pack(fn)
        except BaseException:
            part = "callable"
            if culprit := self._callables.unpicklable_global(fn):
                whose = f"{whose} global {culprit}, and so its"
        return SerializationError.about(part, "pickled", error, whose)
