"""A pool's options, checked once."""

from __future__ import annotations

import enum
import logging
import math
import operator
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, Literal, TypedDict

from ._launcher import Launcher, WorkerSpec
from ._local import LocalLauncher
from ._wire import NEVER

MAX_CONCURRENCY = 1024


class Default(enum.Enum):
    """Stands for the pool's own `timeout`, since None means no limit."""

    TIMEOUT = enum.auto()


DEFAULT: Final = Default.TIMEOUT
Timeout = float | Default | None


class PoolOptions(TypedDict, total=False):
    """The keyword options of `Pool` and `Executor`."""

    name: str
    size: int | Literal["auto"]
    concurrency: int
    timeout: float | None
    kill_timeout: float
    kill_on_cancel: bool
    max_queue: int | None
    max_queue_wait: float | None
    max_restarts: int
    backoff: Callable[[int], float]
    start_timeout: float | None
    env: Mapping[str, str] | None
    python: str | os.PathLike[str] | None
    python_args: Sequence[str] | None
    memory_limit: int | None
    max_tasks_per_worker: int | None
    min_size: int | None
    idle_timeout: float
    launcher: Launcher | None
    import_main: bool


def default_backoff(consecutive_crashes: int) -> float:
    return (
        0.0 if consecutive_crashes <= 1 else min(0.2 * 2.0 ** min(consecutive_crashes - 2, 6), 10)
    )


@dataclass(frozen=True)
class Rules:
    """What the scheduler decides by. A limit that is not set is infinite."""

    name: str = "default"
    size: int = 1
    min_size: int = 1
    concurrency: int = 1
    timeout: float = NEVER
    kill_timeout: float = 0.5
    kill_on_cancel: bool = True
    max_queue: float = 1024
    max_queue_wait: float = NEVER
    max_restarts: int = 5
    backoff: Callable[[int], float] = field(default=default_backoff)
    start_timeout: float = 60.0
    max_tasks_per_worker: float = NEVER
    idle_timeout: float = 60.0
    hand_ahead: bool = False


@dataclass(frozen=True)
class Config:
    rules: Rules
    launcher: Launcher
    spec: WorkerSpec
    module: str | None
    module_is_file: bool
    initializer: Callable[..., object] | str | None
    initargs: tuple[Any, ...]
    import_main: bool


def seconds(option: str, value: object, *, zero: bool = False) -> float:
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        raise TypeError(f"{option} must be a number of seconds, not {value!r}")
    number = float(value)
    if not (number > 0 or (zero and number == 0)):
        raise ValueError(f"{option} must be {'0 or more' if zero else 'above 0'}, not {value!r}")
    return number


def time_limit(option: str, value: object, *, zero: bool = False) -> float:
    return NEVER if value is None else seconds(option, value, zero=zero)


def whole(option: str, value: Any, least: float = -NEVER, most: float = NEVER) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{option} must be a whole number, not {value!r}")
    if not least <= value <= most:
        bound = f"at least {least}" if value < least else f"at most {most}"
        raise ValueError(f"{option} must be {bound}, not {value!r}")
    return operator.index(value)


def _bound(option: str, value: object, least: int) -> float:
    return NEVER if value is None else whole(option, value, least)


def _require(option: str, value: object, valid: object, expected: str) -> None:
    if not valid:
        raise TypeError(f"{option} must be {expected}, not {value!r}")


def _is_text(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value


def configure(
    module: str | os.PathLike[str] | None,
    initializer: Callable[..., object] | str | None,
    initargs: Sequence[Any],
    options: PoolOptions,
) -> Config:
    if unknown := options.keys() - PoolOptions.__annotations__.keys():
        known = ", ".join(sorted(["initializer", "initargs", *PoolOptions.__annotations__]))
        raise TypeError(f"{min(unknown)!r} is not an option. The options are {known}.")
    valid = initializer is None or isinstance(initializer, str) or callable(initializer)
    _require("initializer", initializer, valid, "a callable or a registered name")
    _require("initargs", initargs, isinstance(initargs, tuple | list), "a tuple")
    if initargs and initializer is None:
        raise ValueError("initargs needs an initializer")
    if (launcher := options.get("launcher")) is None:
        launcher = LocalLauncher()
    _require("launcher", launcher, hasattr(launcher, "launch"), "a launcher")
    rules = _rules(options, launcher)
    spec = _spec(options, rules.size)
    import_main = options.get("import_main", True)
    _require("import_main", import_main, isinstance(import_main, bool), "True or False")
    return Config(
        rules, launcher, spec, *_module(module), initializer, tuple(initargs), import_main
    )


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
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", module):
        raise ValueError(f"module must be a dotted name or a file, not {module!r}")
    return module, False


def _rules(options: PoolOptions, launcher: Launcher) -> Rules:
    given: dict[str, Any] = {**vars(Rules()), "size": "auto", "min_size": None, **options}
    name, size, backoff = given["name"], given["size"], given["backoff"]
    _require("name", name, isinstance(name, str), "a string")
    if not name or not name.isprintable():
        raise ValueError(f"name must be printable text, not {name!r}")
    if isinstance(size, str) and size != "auto":
        raise ValueError(f'size must be a whole number or "auto", not {size!r}')
    size = launcher.default_size() if size == "auto" else whole("size", size, 1)
    _require("backoff", backoff, callable(backoff), "a function of the number of crashes")
    kill_on_cancel = given["kill_on_cancel"]
    _require("kill_on_cancel", kill_on_cancel, isinstance(kill_on_cancel, bool), "True or False")
    concurrency = whole("concurrency", given["concurrency"], 1, MAX_CONCURRENCY)
    min_size = given["min_size"]
    return Rules(
        name=name,
        size=size,
        min_size=size if min_size is None else whole("min_size", min_size, 0, size),
        concurrency=concurrency,
        timeout=time_limit("timeout", given["timeout"]),
        kill_timeout=seconds("kill_timeout", given["kill_timeout"], zero=True),
        kill_on_cancel=kill_on_cancel,
        max_queue=_bound("max_queue", given["max_queue"], 0),
        max_queue_wait=time_limit("max_queue_wait", given["max_queue_wait"]),
        max_restarts=whole("max_restarts", given["max_restarts"], 0),
        backoff=_guarded(backoff),
        start_timeout=time_limit("start_timeout", given["start_timeout"]),
        max_tasks_per_worker=_bound("max_tasks_per_worker", options.get("max_tasks_per_worker"), 1),
        idle_timeout=seconds("idle_timeout", given["idle_timeout"], zero=True),
        hand_ahead=launcher.local and concurrency == 1,
    )


def _guarded(backoff: Callable[[int], float]) -> Callable[[int], float]:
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


def _spec(options: PoolOptions, size: int) -> WorkerSpec:
    env, python = options.get("env"), options.get("python")
    args, memory_limit = options.get("python_args"), options.get("memory_limit")
    env = {} if env is None else env
    _require("env", type(env), isinstance(env, Mapping), "a mapping")
    for key, value in env.items():
        # The value is not shown: it may be a secret.
        _require("env's key", key, _is_text(key) and key and "=" not in key, "a variable's name")
        valid = _is_text(value) or isinstance(value, os.PathLike)
        _require(f"env[{key!r}]", type(value), valid, "a string")
    valid = bool(python is None or isinstance(python, os.PathLike) or (python and _is_text(python)))
    _require("python", python, valid, "a path")
    valid = args is None or (isinstance(args, list | tuple) and all(map(_is_text, args)))
    _require("python_args", args, valid, 'a list of strings, such as ["-X", "dev"]')
    return WorkerSpec(
        env={key: os.fspath(value) for key, value in env.items()},
        python=None if python is None else os.fspath(python),
        python_args=None if args is None else tuple(args),
        memory_limit=None if memory_limit is None else whole("memory_limit", memory_limit, 1),
        neighbours=size,
    )
