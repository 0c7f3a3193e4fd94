"""Turns calls into messages for workers."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable
from dataclasses import replace
from time import monotonic
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from .._errors import SerializationError
from .._in_worker import note_arguments_loaded
from .._pickling.names import MAIN_NAMES
from .._scripts.entries import Entries, Entry
from .._scripts.frozen import Freezer, Frozen
from .._scripts.initargs import pack_initargs
from .._scripts.needs import Key, Needs
from .._scripts.script import find_script, seeds_of_the_script
from .._scripts.settings import capture_settings
from .._scripts.variables import Copies, Variables
from .._transport.codec import INLINE_LIMIT, Packer, dumps
from .._transport.separate import separate
from .._transport.shortcuts import LONG_TEXT, quicker_text
from .call import Call
from .config import Config
from .worker_start import WorkerStart, plan_preload, settings_for_workers

__all__ = ["Caller", "Copies", "Packing", "globals_of"]

_MAX_CACHED = 1024


class Caller:
    """What workers take over from the thread that starts a pool."""

    def __init__(self, is_executor: bool = False) -> None:
        self.is_executor = is_executor
        self.script = find_script(starting_pool=True)
        self.settings = capture_settings()
        self.seeds = seeds_of_the_script(self.script)
        self.globals = script_globals()


class Globals:
    """The script's globals as they were bound when a call, or a whole `map`, was submitted."""

    __slots__ = ("needs", "roots", "snapshots", "time")

    def __init__(self, namespace: dict[str, Any] | None) -> None:
        self.time = monotonic()
        self.snapshots = {} if namespace is None else {id(namespace): namespace.copy()}
        self.roots: list[Entry] = []
        self.needs: Needs | None = None  # Those of `roots`.


def script_globals() -> Globals:
    return Globals(vars(sys.modules["__main__"]))


def globals_of(fn: Any) -> Globals:
    while type(fn) is not FunctionType:
        if isinstance(fn, functools.partial):
            fn = fn.func
        elif type(fn) is MethodType:
            fn = fn.__func__
        else:
            return Globals(None)
    namespace = fn.__globals__
    return Globals(namespace if namespace.get("__name__") in MAIN_NAMES else None)


def _arguments_loaded() -> None:
    """Pickled in front of a callable, as a call of `note_arguments_loaded`."""


class _Reducers(Entries):
    def reduce(self, obj: Any) -> Any:
        if type(obj) is Frozen:
            self.referred_to.entries += obj.entries
            return NotImplemented
        if obj is _arguments_loaded:
            return note_arguments_loaded, ()
        return NotImplemented if obj is note_arguments_loaded else super().reduce(obj)


class Packing:
    def __init__(self, config: Config, caller: Caller) -> None:
        self._caller = caller
        script = caller.script
        if not (script and script.can_run_again and config.import_main):
            script = None
        self.entries = entries = _Reducers(script)
        self._variables = Variables(entries)
        self._packer = Packer(config.launcher.capabilities.passes_descriptors, entries)
        self._by_reference: dict[object, bytes] = {}

    def plan_start(self, config: Config, at_start: Globals) -> WorkerStart:
        """Replacements get the same message, and so the globals as they were at the start."""
        caller, script = self._caller, self.entries.script
        to_load: dict[str, Any] = {
            "module": config.module,
            "module_is_file": config.module_is_file,
            "settings": settings_for_workers(config.spec, caller.settings),
            "runs_top_level": bool(script and caller.is_executor and not script.is_a_tool),
            "seeds": caller.seeds,
            "initializer": None,
        }
        spec = plan_preload(config, script, to_load)
        roots: list[Entry] = [self.entries.main_scope()] if to_load["runs_top_level"] else []
        needs_of, referred_to = self._variables.needs_at_start, self.entries.referred_to.entries
        if (fn := config.initializer) is None:
            return WorkerStart(spec, to_load, needs_of(roots, at_start.time, at_start.snapshots))
        referred_to.clear()
        try:
            value = self._target(fn), config.initargs
            to_load["initializer"], fds = pack_initargs(value, self._packer)
            needs = needs_of([*roots, *referred_to], at_start.time, at_start.snapshots)
        except Exception as error:
            raise self._pickling_error(fn, error, "initializer's") from error
        finally:
            referred_to.clear()
        to_load["inherited_fds"] = fds
        to_load["assigned"] = needs.assigned, needs.attribute_writes
        return WorkerStart(replace(spec, inherited_fds=fds), to_load, needs)

    def worker_ready(self, pinned: set[Key]) -> None:
        self._variables.pin(pinned)

    def freezer(self) -> Freezer:
        return Freezer(self.entries)

    def pack(self, call: Call) -> BaseException | None:
        """Set `call.packed` and `call.needs`, or return why that cannot be done."""
        referred_to = self.entries.referred_to.entries
        try:
            target = self._target(call.fn)
            for arg in (args := call.args):
                if type(arg) is str and len(arg) >= LONG_TEXT:
                    args = tuple(map(quicker_text, args))
                    break
            packed = self._packer.pack((args, call.context, target))
            if referred_to:
                call.needs = self._needs(call.globals, list(dict.fromkeys(referred_to)))
            call.packed = packed
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            return self._pickling_error(call.fn, error)
        finally:
            referred_to.clear()
        return None

    def pack_each(
        self, fn: Any, rows: Iterable[Any], max_bytes: int, until: float
    ) -> tuple[list[bytes], Frozen]:
        """Pickle a call for each row of arguments, up to one that is large or cannot be pickled.

        The `Frozen` goes in the same message, and brings along what the calls need of the script.
        """
        referred_to, calls = self.entries.referred_to.entries, []
        try:
            target = self._target(fn)
            for row in rows:
                packed = self._packer.pack((row, None, target))
                if type(packed) is not bytes or len(packed) >= INLINE_LIMIT:
                    break
                calls.append(packed)
                if (max_bytes := max_bytes - len(packed)) < 0 or monotonic() > until:
                    break
        except KeyboardInterrupt:
            raise
        except BaseException:
            pass  # As a task of its own, that call fails with the reason.
        finally:
            entries = list(dict.fromkeys(referred_to))
            referred_to.clear()
        return calls, Frozen(dumps(None), [], entries)

    def pack_item(self, call: Call, carrier: Frozen) -> object:
        """What to put in a group's message for the item. Raises `SerializationError`.

        `carrier` goes in the same message, and brings along what the item needs of the script.
        """
        referred_to = self.entries.referred_to.entries
        try:
            packed = separate(call.args, self._packer.pack(call.args))
            if referred_to:
                self._needs(call.globals, entries := list(dict.fromkeys(referred_to)))
                carrier.entries += entries
        except (KeyboardInterrupt, SerializationError):
            raise
        except BaseException as error:
            raise SerializationError.about("argument", "pickled", error) from error
        finally:
            referred_to.clear()
        return packed

    def _needs(self, submitted: Globals, roots: list[Entry]) -> Needs:
        self._variables.calls += 1
        if submitted.needs is None or submitted.roots != roots:
            submitted.needs = self._variables.needs(roots, submitted.time, submitted.snapshots)
            submitted.roots = roots
        return submitted.needs

    def _target(self, fn: Any) -> object:
        """What to send for a callable: its name, its token, its cached pickle, or itself.

        A `partial` is a list of its parts, which is quicker to pickle.
        """
        kind = type(fn)
        if kind is functools.partial:
            return [fn.args, fn.keywords, self._target(fn.func)]
        if kind is not FunctionType and not _is_module_builtin(fn):
            return str.__str__(fn) if isinstance(fn, str) else (_arguments_loaded, fn)
        if blob := self._by_reference.get(fn):
            return blob
        if self.entries.is_definition(fn):
            return self.entries.token_of(fn)
        if len(self._by_reference) >= _MAX_CACHED:
            self._by_reference.clear()
        blob = self._by_reference[fn] = self._packer.pack_inline(fn)
        return blob

    def _pickling_error(
        self, fn: object, error: BaseException, whose: str = "task's"
    ) -> BaseException:
        if isinstance(error, SerializationError):
            return error
        part = "argument"
        try:
            self._packer.pack(fn)
        except BaseException:
            part = "callable"
        return SerializationError.about(part, "pickled", error, whose)


def _is_module_builtin(fn: object) -> bool:
    return type(fn) is BuiltinFunctionType and type(fn.__self__) is ModuleType
