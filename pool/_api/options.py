"""A pool's options, checked once."""

from __future__ import annotations

import functools
import logging
import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from .._engine.config import Config
from .._launch.launcher import Launcher, WorkerSpec
from .._launch.local.spawner import LocalLauncher
from .._scheduling.rules import Rules, default_backoff
from .._transport.wire import MAX_CONCURRENCY
from .._values.arguments import seconds, time_limit, whole
from .._values.timing import NEVER

_DOTTED_NAME = re.compile(r"[\w-]+(\.[\w-]+)*")


def _count_limit(option: str, value: object, least: int) -> float:
    return NEVER if value is None else whole(option, value, least)


def _require(option: str, value: object, valid: object, expected: str) -> None:
    if not valid:
        raise TypeError(f"{option} must be {expected}, not {value!r}")


def _is_text(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value


def configure(options: dict[str, Any]) -> Config:
    """Check the arguments of `Pool`, given by name, and build its configuration."""
    module, initializer, initargs = options["module"], options["initializer"], options["initargs"]
    valid = initializer is None or isinstance(initializer, str) or callable(initializer)
    _require("initializer", initializer, valid, "a callable or a registered name")
    initargs = check_initargs(initargs, initializer)
    if (launcher := options["launcher"]) is None:
        launcher = LocalLauncher()
    _require("launcher", launcher, hasattr(launcher, "capabilities"), "a launcher")
    rules = _rules(options, launcher)
    env_of = _env_by_slot(options["env"])
    _ask_for_each_env(env_of, rules.size)
    spec = _spec(options, env_of(0), rules.size)
    import_main = options["import_main"]
    _require("import_main", import_main, isinstance(import_main, bool), "True or False")
    module, is_file = _module(module)
    preload = _preload(options["preload"], module, import_main)
    return Config(
        rules=rules,
        launcher=launcher,
        spec=spec,
        module=module,
        module_is_file=is_file,
        initializer=initializer,
        initargs=initargs,
        import_main=import_main,
        preload=preload,
        env_of=env_of,
        given_min_size=None if options["min_size"] is None else rules.min_size,
    )


def check_initargs(initargs: Any, initializer: object) -> tuple[Any, ...]:
    _require("initargs", initargs, isinstance(initargs, tuple | list), "a tuple")
    if initargs and initializer is None:
        raise ValueError("initargs needs an initializer")
    return tuple(initargs)


def resized(config: Config, size: Any, min_size: Any) -> Config:
    """Check the arguments of `resize`, and build the configuration that they ask for."""
    size = _size(size, config.launcher)
    given = config.given_min_size if min_size is None else whole("min_size", min_size, 0, size)
    _ask_for_each_env(config.env_of, size)
    rules = replace(config.rules, size=size, min_size=size if given is None else min(given, size))
    spec = replace(config.spec, neighbours=size)
    return replace(config, rules=rules, spec=spec, given_min_size=given)


def _size(size: Any, launcher: Launcher) -> int:
    if isinstance(size, str) and size != "auto":
        raise ValueError(f'size must be a whole number or "auto", not {size!r}')
    return launcher.default_size() if size == "auto" else whole("size", size, 1)


def _preload(preload: Any, module: str | None, import_main: bool) -> tuple[str, ...]:
    if preload is True and module is None:
        raise ValueError("preload=True means the pool's module, so it needs module=")
    if isinstance(preload, bool):
        return (module,) if preload and module else ()
    names = [preload] if isinstance(preload, str) else preload
    valid = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    _require("preload", preload, valid, 'a list of modules\' names, True or "__main__"')
    for name in names:
        if not _DOTTED_NAME.fullmatch(name) or name.endswith(".py"):
            raise ValueError(
                f"preload must list dotted names, not {name!r}. For a file, give it as module= "
                "with preload=True."
            )
    if "__main__" in names and not import_main:
        raise ValueError('preload="__main__" runs the top level, which import_main=False forbids')
    return tuple(dict.fromkeys(names))


def _module(module: str | os.PathLike[str] | None) -> tuple[str | None, bool]:
    if module is None:
        return None, False
    _require(
        "module",
        module,
        isinstance(module, str | os.PathLike),
        "a dotted name or a Path (size= sets the number of workers)",
    )
    if isinstance(module, os.PathLike) or module.endswith(".py") or os.sep in module:
        if not os.path.isfile(path := os.path.abspath(os.path.expanduser(module))):
            raise ValueError(f"module must be a dotted name or a file, and {path} is no file")
        return path, True
    if module == "__main__":
        raise ValueError(
            "module cannot be __main__. Pass its functions to run() "
            "directly, or move them to a module of their own."
        )
    if not _DOTTED_NAME.fullmatch(module):
        raise ValueError(f"module must be a dotted name or a file, not {module!r}")
    return module, False


def _rules(options: dict[str, Any], launcher: Launcher) -> Rules:
    name, size, backoff = options["name"], options["size"], options["backoff"]
    _require("name", name, isinstance(name, str), "a string")
    if not name or not name.isprintable():
        raise ValueError(f"name must be printable text, not {name!r}")
    size = _size(size, launcher)
    _require("backoff", backoff, callable(backoff), "a function of the number of crashes")
    kill_on_cancel = options["kill_on_cancel"]
    _require("kill_on_cancel", kill_on_cancel, isinstance(kill_on_cancel, bool), "True or False")
    fair_by = options["fair_by"]
    valid = fair_by is None or (isinstance(fair_by, str) and fair_by)
    _require("fair_by", fair_by, valid, 'the name of a label, such as "tenant"')
    concurrency = whole("concurrency", options["concurrency"], 1, MAX_CONCURRENCY)
    min_size = options["min_size"]
    return Rules(
        name=name,
        size=size,
        min_size=size if min_size is None else whole("min_size", min_size, 0, size),
        concurrency=concurrency,
        timeout=time_limit("timeout", options["timeout"]),
        kill_timeout=seconds("kill_timeout", options["kill_timeout"], zero=True),
        kill_on_cancel=kill_on_cancel,
        max_queue=_count_limit("max_queue", options["max_queue"], 0),
        max_queue_wait=time_limit("max_queue_wait", options["max_queue_wait"]),
        fair_by=fair_by,
        max_restarts=whole("max_restarts", options["max_restarts"], 0),
        backoff=_with_fallback(backoff),
        start_timeout=time_limit("start_timeout", options["start_timeout"]),
        max_tasks_per_worker=_count_limit(
            "max_tasks_per_worker", options["max_tasks_per_worker"], 1
        ),
        idle_timeout=seconds("idle_timeout", options["idle_timeout"], zero=True),
        hand_ahead=launcher.capabilities.recalls_tickets and concurrency == 1,
    )


def _with_fallback(backoff: Callable[[int], float]) -> Callable[[int], float]:
    def delay(crashes: int) -> float:
        try:
            value = seconds("backoff's delay", backoff(crashes), zero=True)
            if math.isinf(value):
                raise ValueError("backoff's delay must be finite")
        except Exception:
            logging.getLogger("glasspool").exception("backoff failed, so the default applies")
            return default_backoff(crashes)
        return value

    return delay


def _env_by_slot(env: Any) -> Callable[[int], dict[str, str]]:
    if callable(env) and not isinstance(env, Mapping):
        # Cached, so that a replacement gets what the slot's first worker got.
        return functools.cache(lambda index: _variables(f"env({index})", env(index)))
    variables = _variables("env", {} if env is None else env)
    return lambda index: variables


def _ask_for_each_env(env_of: Callable[[int], object], size: int) -> None:
    """Now, so that a mistake in the program's function raises in the program's own call."""
    for index in range(size):
        env_of(index)


def _variables(option: str, env: Any) -> dict[str, str]:
    _require(option, type(env), isinstance(env, Mapping), "a mapping")
    for key, value in env.items():
        # The value is not shown: it may be a secret.
        valid = _is_text(key) and key and "=" not in key
        _require(f"{option}'s key", key, valid, "a variable's name")
        valid = _is_text(value) or isinstance(value, os.PathLike)
        _require(f"{option}[{key!r}]", type(value), valid, "a string")
    return {key: os.fspath(value) for key, value in env.items()}


def _spec(options: dict[str, Any], env: dict[str, str], size: int) -> WorkerSpec:
    python, args, memory_limit = options["python"], options["python_args"], options["memory_limit"]
    valid = bool(python is None or isinstance(python, os.PathLike) or (python and _is_text(python)))
    _require("python", python, valid, "a path")
    valid = args is None or (isinstance(args, list | tuple) and all(map(_is_text, args)))
    _require("python_args", args, valid, 'a list of strings, such as ["-X", "dev"]')
    return WorkerSpec(
        env=env,
        python=None if python is None else os.fspath(python),
        python_args=None if args is None else tuple(args),
        memory_limit=None if memory_limit is None else whole("memory_limit", memory_limit, 1),
        neighbours=size,
    )
