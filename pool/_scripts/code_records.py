"""Makes the records of functions, classes and namespaces, whose parts cross one by one."""

from __future__ import annotations

import contextlib
import pickle
import sys
from collections.abc import Mapping
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import TYPE_CHECKING, Any

from .._pickling.by_value import take_class_apart
from .._pickling.makers import make_cache, make_empty, make_namespace
from .._pickling.members import ABSENT, is_small_atom, kind_of, members_of
from .._pickling.names import MAIN_NAMES
from .bytecode import uses_of, words_in
from .check import Check
from .code_makers import make_class, make_function
from .entries import CACHE_WRAPPER, Entry, Form, Scope, Variable, are_same, parts_of
from .modules import is_standard, submodules
from .record import CACHE_GENERATION, MAIN, Record, failure_text
from .top_level import make_main

if TYPE_CHECKING:
    from .record import Member

_FUNCTION_NAMES = ("__name__", "__qualname__", "__module__", "__doc__")


def update_scope(check: Check, scope: Scope) -> None:
    namespace, script = scope.obj, check.entries.script
    call: tuple[Any, ...]
    if scope.token == MAIN:
        scope.source.read_new_cells()
        top_level = script and script.for_workers()
        call = make_main, namespace.get("__package__"), top_level, scope.source.set_up_names
    else:
        call = make_namespace, {n: namespace.get(n) for n in ("__name__", "__package__")}
    scope.publish(Record(scope.token, make=pickle.dumps(call, 5), kind="namespace"))


def update_members(check: Check, entry: Entry) -> None:
    obj = entry.obj
    parts = parts_of(obj)
    # A module that has been imported since may be one that the code reaches as an attribute.
    shape = len(sys.modules), entry.cache_generation
    same = shape == entry.shape and are_same(parts, entry.parts)
    if same and all(check.current(child.obj) is child for child in entry.replaceable):
        return
    entry.parts, entry.shape = parts, shape
    members = dict(members_of(obj))
    record, children = Record(entry.token, kind=kind_of(obj)), list[Entry]()
    if _has_own_in_workers(entry):
        record.path, record.prefer_own = entry.path, True
    else:
        entry.path = None
    try:
        if type(obj) is FunctionType:
            members |= _submodules_used(check, entry, members)
        elif isinstance(obj, type):
            members = _class_members(check, entry, record, children)
        elif type(obj) is CACHE_WRAPPER:
            members = {"__wrapped__": obj.__wrapped__, CACHE_GENERATION: entry.cache_generation}
        # This comes first, because a part gets its top-level path when its entry is made.
        record.members = _tokens(check, entry, members, children)
        if not isinstance(obj, type):
            record.make, _ = check.dump(_call_to_make(check, entry, children), entry, children)
    except Exception as error:
        record.error = failure_text(error)
    entry.children = list(dict.fromkeys(children))
    entry.publish(record)


def _has_own_in_workers(entry: Entry) -> bool:
    """A class inside another object may have been put there later, unless it was defined there."""
    if entry.path is None or not isinstance(entry.obj, type) or len(entry.path) == 2:
        return entry.path is not None
    return entry.obj.__qualname__ == ".".join(map(str, entry.path[1:]))


def _tokens(
    check: Check, entry: Entry, members: Mapping[Any, Any], children: list[Entry]
) -> dict[Any, Member]:
    tokens: dict[Any, Member] = {}
    replaceable, is_class = [], isinstance(entry.obj, type)
    for key, value in members.items():
        if type(key) not in (str, int, tuple):
            raise TypeError(f"one of its values cannot be pickled, under the key {key!r:.50}")
        if value is ABSENT or is_small_atom(value):
            tokens[key] = None if value is ABSENT else (value,)
            continue
        child = check.current(value, entry.path and (*entry.path, key))
        if is_class and child.form is not Form.MEMBERS and not _is_plain(entry.obj, key, value):
            # The class's machinery, which changes only with the class.
            check.refresh(child).is_constant |= not check.is_global(value)
        if child.form is Form.WHOLE and not child.is_constant:
            replaceable.append(child)
        children.append(child)
        tokens[key] = child.token
    entry.replaceable = replaceable
    return tokens


def _call_to_make(check: Check, entry: Entry, children: list[Entry]) -> tuple[Any, ...]:
    obj = entry.obj
    if type(obj) is CACHE_WRAPPER:
        return make_cache, obj.__wrapped__, obj.cache_parameters()
    if type(obj) is not FunctionType:
        return make_empty, type(obj)
    annotations = b""
    with contextlib.suppress(Exception):
        if obj.__annotations__:
            annotations, _ = check.dump(dict(obj.__annotations__), entry, children)
    names = {name: getattr(obj, name) for name in _FUNCTION_NAMES}
    if entry.scope is None:
        place: object = obj.__globals__["__name__"]
    else:
        children.append(entry.scope)
        place = entry.scope.token
    return make_function, obj.__code__, place, names, annotations


def _submodules_used(check: Check, entry: Entry, members: dict[Any, Any]) -> dict[Any, Any]:
    """Also settles whose globals the function has, and which of them it needs."""
    fn, entries = entry.obj, check.entries
    module = fn.__globals__.get("__name__")
    in_module = fn.__globals__ is getattr(sys.modules.get(module), "__dict__", None)
    is_library_code = is_standard(module) or entry.path or hasattr(fn, "__wrapped__")
    if in_module and is_library_code and entries.modules.is_importable(module):
        return {}
    entry.scope = entries.scope_of(fn.__globals__, fn.__code__)
    entry.uses = uses = uses_of(fn.__code__)
    entry.looked_up_names = _looked_up_names(fn)
    bound = check.values_of(entry.scope)
    values = [*members.values(), *(Variable(bound.get(name)).value for name in uses.reads)]
    packages = [value for value in values if type(value) is ModuleType]
    used = [name for package in packages for name in submodules(package, uses.attributes)]
    return {("module", name): sys.modules[name] for name in used}


def _looked_up_names(obj: Any) -> list[str]:
    """Its own name, by which pickle finds it, and those in annotations that are strings."""
    names = {obj.__qualname__.partition(".")[0]}
    with contextlib.suppress(Exception):
        hints = map(str, obj.__annotations__.values())
        names |= words_in(hint for hint in hints if not hint.startswith("<class"))
    return sorted(names)


def _class_members(
    check: Check, entry: Entry, record: Record, children: list[Entry]
) -> dict[str, Any]:
    cls, entries = entry.obj, check.entries
    module = sys.modules.get(cls.__module__)
    if module is not None and not entries.modules.is_importable(cls.__module__):
        entry.scope, entry.looked_up_names = entries.scope_of(vars(module)), _looked_up_names(cls)
    if entry.path is None:
        args, members = take_class_apart(cls)
        # pydantic keeps every local of the function that defined a model, for a rebuild.
        if "__pydantic_parent_namespace__" in members:
            members["__pydantic_parent_namespace__"] = None
        record.make, _ = check.dump((make_class, *args), entry, children)
        return members
    record.error = f"the script's top level did not define {cls.__qualname__} in this worker"
    assert entries.script is not None
    # The worker's own class would still have what the script has since deleted.
    members = dict.fromkeys(uses_of(entries.script.code).attribute_deletes, ABSENT)
    others = [*cls.__bases__, type(cls)]
    for name, value in list(vars(cls).items()):
        if _is_plain(cls, name, value) or _is_method_of_the_script(value):
            members[name] = value
        else:
            others.append(value)
            members.pop(name, None)
    children += check.definitions_in(others)
    return members


def _is_method_of_the_script(value: Any) -> bool:
    if type(value) is not FunctionType or value.__globals__.get("__name__") not in MAIN_NAMES:
        return False
    # Not one that dataclasses or attrs has generated.
    return bool(value.__code__.co_filename == value.__globals__.get("__file__"))


def _is_plain(cls: type, name: str, value: object) -> bool:
    """Whether an attribute is the script's own, and not the work of Python or of a library."""
    if name == "_abc_impl" or (name.startswith("_") and name.endswith("_")):
        return False
    kind = type(value)
    if kind in (MemberDescriptorType, GetSetDescriptorType) or kind.__name__ == "_tuplegetter":
        return False
    package = _package(kind)
    if kind is cls and hasattr(cls, "__members__"):
        return False
    if is_standard(package) or package in MAIN_NAMES:
        return True
    return not hasattr(kind, "__get__") and package not in map(_package, (*cls.__mro__, type(cls)))


def _package(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]
