"""Reads from compiled code which names it uses, imports and assigns."""

from __future__ import annotations

import dis
import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import CodeType

_READS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS", "DELETE_GLOBAL"}
_GLOBAL_WRITES = {"STORE_GLOBAL", "DELETE_GLOBAL"}
_WRITES = {*_GLOBAL_WRITES, "STORE_NAME", "DELETE_NAME"}
# These look a global up by a name that is in a string, as `frame.query("x > @limit")` does.
_EVALUATORS = {"eval", "exec", "globals", "query"}


@dataclass
class Uses:
    """The names in a function's code, and in the code that is nested in it."""

    reads: dict[str, None] = field(default_factory=dict)
    writes: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    attribute_writes: set[str] = field(default_factory=set)
    attribute_deletes: set[str] = field(default_factory=set)
    quoted: set[str] = field(default_factory=set)  # In strings that it may evaluate.
    evaluates: bool = False  # It may read any global, as through `eval` or `globals()`.


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def words_in(values: Iterable[object]) -> set[str]:
    return {word for text in values if type(text) is str for word in re.findall(r"\w+", text)}


@functools.lru_cache(maxsize=4096)
def uses_of(function: CodeType) -> Uses:
    uses = Uses()
    for code in nested_code(function):
        for op in dis.get_instructions(code):
            if op.opname in _READS:
                uses.reads[op.argval] = None
            if op.opname in _GLOBAL_WRITES:
                uses.writes.add(op.argval)
            elif op.opname == "STORE_ATTR":
                uses.attribute_writes.add(op.argval)
            elif op.opname == "DELETE_ATTR":
                uses.attribute_deletes.add(op.argval)
            elif op.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                uses.attributes.add(op.argval)
        if _EVALUATORS.intersection(code.co_names):
            uses.quoted |= words_in(code.co_consts)
    uses.evaluates = not _EVALUATORS.isdisjoint(uses.reads.keys() - {"query"}) or (
        "modules" in uses.attributes and "__name__" in uses.reads
    )
    return uses


def imports_in(top_level: CodeType) -> Iterator[tuple[str, str, str]]:
    """Each `from module import attribute as name`, as (name, module, attribute).

    A relative module starts with dots. `import *` has "*" for both the name and the attribute.
    """
    for code in nested_code(top_level):
        ops = _instructions(code)
        module = ""
        for at, op in enumerate(ops):
            if op.opname == "IMPORT_NAME":
                module = "." * ops[at - 2].argval + op.argval
                if ops[at - 1].argval == ("*",):
                    yield "*", module, "*"
            elif op.opname == "IMPORT_FROM" and ops[at + 1].opname in _WRITES:
                yield ops[at + 1].argval, module, op.argval


def set_up_names(top_level: CodeType) -> set[str]:
    """Attributes that a top level may have added to a library, as `register("name")` does."""
    ops = [op for op in _instructions(top_level) if op.opname != "PUSH_NULL"]
    return {
        op.argval
        for before, op in itertools.pairwise(ops)
        if (op.opname == "STORE_ATTR" and before.opname == "LOAD_ATTR")
        or (op.opname == "LOAD_CONST" and type(op.argval) is str and "register" in before.argrepr)
    }


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [op for op in dis.get_instructions(code) if op.opname != "EXTENDED_ARG"]


def _line(op: dis.Instruction) -> int:
    return (op.positions and op.positions.lineno) or 0


def guarded_lines(top_level: CodeType) -> list[range]:
    """The lines of each `if __name__ == "__main__":` block."""
    ops, blocks = _instructions(top_level), []
    for at, op in enumerate(ops[2:], 2):
        operands = [(before.opname, before.argval) for before in ops[at - 2 : at]]
        if not (
            op.opname == "COMPARE_OP"
            and op.argval == "=="
            and ("LOAD_NAME", "__name__") in operands
            and ("LOAD_CONST", "__main__") in operands
            and ops[at + 1].opname.endswith("IF_FALSE")
        ):
            continue
        after = _line(next(other for other in ops if other.offset >= ops[at + 1].argval))
        # With nothing after the block, the jump leads to a return that has the line of the `if`.
        blocks.append(range(_line(op), after if after > _line(op) else 1 << 30))
    return blocks


def assigned_later(top_level: CodeType, guarded: list[range]) -> set[str]:
    """Globals that may get another value after the part of the script that workers run."""
    later: set[str] = set()
    used_early: set[str] = set()
    functions = [code for code in top_level.co_consts if isinstance(code, CodeType)]
    used_later = {name for code in functions for name in uses_of(code).reads}
    for op in _instructions(top_level):
        in_guard = any(_line(op) in block for block in guarded)
        if op.opname in _READS:
            (used_later if in_guard else used_early).add(op.argval)
        if in_guard and op.opname in _WRITES:
            later.add(op.argval)
    for code in functions:
        # A function that only the top level calls is a part of it.
        if code.co_name not in used_early - used_later:
            later |= uses_of(code).writes
    return later
