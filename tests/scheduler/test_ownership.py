"""Only the scheduling package changes a task's progress, a slot, or the scheduler."""

import ast
from dataclasses import fields
from pathlib import Path

import pytest

from glasspool._scheduling.records import Request, Task

ROOT = Path(__file__).parents[2]
PROGRESS = {field.name for field in fields(Task)} - {field.name for field in fields(Request)}
PARTS = {"scheduler", "fleet", "slot", "outbox", "queue"}


def writes(source):
    """Objects are known by their usual names. A caller may reset its task's `value`."""
    tree = ast.parse(source)
    inside_calls = {
        inner
        for node in ast.walk(tree)
        if isinstance(node, ast.ClassDef)
        and any(ast.unparse(base).endswith(("Task", "Call")) for base in node.bases)
        for inner in ast.walk(node)
    }
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
            owner = ast.unparse(node.value).rpartition(".")[2].lstrip("_")
            is_task = owner in ("task", "call", "chunk") or (
                owner == "self" and node in inside_calls
            )
            if owner in PARTS or (is_task and node.attr in PROGRESS - {"value"}):
                yield ast.unparse(node)


def test_nothing_outside_scheduling_assigns_its_fields():
    paths = [*ROOT.glob("pool/**/*.py"), *ROOT.glob("telemetry/**/*.py")]
    # A worker has no scheduler, and its `task` is another class.
    paths = [p for p in paths if not {"_scheduling", "_worker", "_in_worker.py"} & set(p.parts)]
    assert paths
    assert [(path.name, write) for path in paths for write in writes(path.read_text())] == []


@pytest.mark.parametrize(
    "source",
    ["self.slot.pid, x = y", "self._outbox.wake_at += 1", "class S(Call):\n  self.phase = 1"],
)
def test_such_an_assignment_is_found(source):
    assert len(list(writes(source))) == 1
