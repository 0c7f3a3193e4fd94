"""The rule for a script's variables, against a model, on random sequences of steps.

The rule: a worker gets the parent's value when it has not had it or the parent's has changed since.
Otherwise its own copy is left alone. A name that the initializer assigns stays the worker's.
"""

import contextlib
import copy
import itertools
import json
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scripts.running import without_guard

VARIABLES = ["first", "second", "Config.third", "Config.fourth"]
INITIALIZERS = [[], ["first"], ["Config.third"], ["second", "Config.fourth"]]
MISSING = "missing"


def script():
    """A script with ordinary functions for each variable. It takes its steps from stdin."""
    text = "import contextlib, json, os, sys\nimport glasspool\n"
    text += "first, second = [0], [0]\nclass Config:\n    third, fourth = [0], [0]\n"

    def function(name, variables, *lines):
        names = [variable for variable in variables if "." not in variable]
        body = [*(f"global {name}" for name in names), *lines]
        return f"def {name}(value=None):\n" + "".join(f"    {line}\n" for line in body)

    for index, variable in enumerate(VARIABLES):
        text += function(f"read_{index}", [], f"return {variable}")
        text += function(f"change_{index}", [], f"{variable}.append(value)")
        text += function(f"assign_{index}", [variable], f"{variable} = value")
        text += function(f"delete_{index}", [variable], f"del {variable}")
    for index, variables in enumerate(INITIALIZERS):
        lines = [f"{variable} = ['initializer']" for variable in variables]
        text += function(f"initializer_{index}", variables, *lines, "pass")
    return f"""{text}
def take_step(executor, where, action, index, value):
    if action == "kill":
        return type(executor.submit(os._exit, 1).exception()).__name__
    function = getattr(sys.modules["__main__"], f"{{action}}_{{index}}")
    try:
        if where == "map":
            return list(executor.map(function, [value]))[0]
        return function(value) if where == "parent" else executor.run(function, value)
    except (NameError, AttributeError):
        return {MISSING!r}

if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        launcher = None
        if sys.argv[1:]:
            from distributed import Client
            from glasspool.dask import DaskLauncher
            launcher = DaskLauncher(stack.enter_context(Client(sys.argv[1])))
        for line in sys.stdin:
            choice, steps = json.loads(line)
            first, second, Config.third, Config.fourth = [0], [0], [0], [0]
            initializer = globals()[f"initializer_{{choice}}"]
            with glasspool.Executor(1, initializer=initializer, launcher=launcher) as executor:
                print(json.dumps([take_step(executor, *step) for step in steps]), flush=True)
"""


class Model:
    def __init__(self, initialized):
        self.initialized = initialized
        self.parent = {variable: [0] for variable in VARIABLES}
        self.start_worker()

    def start_worker(self):
        self.worker = {variable: ["initializer"] for variable in self.initialized}
        self.last_had = {}

    def take_step(self, where, action, index, value):
        if action == "kill":
            self.start_worker()
            return "WorkerCrashError"
        variable = VARIABLES[index]
        current = self.parent.get(variable, MISSING)
        is_news = self.last_had.get(variable) != current and variable not in self.initialized
        if where != "parent" and is_news:
            self.last_had[variable] = copy.copy(current)
            self.worker[variable] = copy.copy(current)
        values = self.parent if where == "parent" else self.worker
        old = values.get(variable, MISSING)
        if action == "read":
            return copy.copy(old)
        if action == "change" and isinstance(old, list):
            return old.append(value)
        if action == "assign" or (action == "delete" and old != MISSING):
            values[variable] = copy.copy(value) if action == "assign" else MISSING
            return None
        return MISSING


@st.composite
def sequences(draw):
    """Steps in which no variable returns to an earlier value, which nothing could detect."""
    in_worker = st.sampled_from(["run", "map"])
    indexes = st.sampled_from(draw(st.lists(st.integers(0, 3), min_size=1, max_size=3)))
    kinds = st.one_of(
        st.tuples(in_worker, st.just("read")),
        st.tuples(in_worker, st.sampled_from(["assign", "change"])),
        st.tuples(st.just("parent"), st.sampled_from(["assign", "change"])),
        st.sampled_from([("parent", "delete"), ("parent", "assign"), ("run", "kill")]),
    )
    steps, deleted, numbers = [], set(), itertools.count(1)
    for (where, action), index, mutable in draw(
        st.lists(st.tuples(kinds, indexes, st.booleans()), min_size=draw(st.sampled_from([1, 12])))
    ):
        if action == "delete":
            if index in deleted:
                continue
            deleted.add(index)
        number = next(numbers)
        steps.append([where, action, index, [number] if action == "assign" and mutable else number])
    return steps + [["run", "read", index, None] for index in range(len(VARIABLES))]


@contextlib.contextmanager
def running(path, *arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, path, *arguments], **pipes) as process:
        try:
            yield process
            process.stdin.close()
            assert process.wait(60) == 0
        finally:
            process.kill()


@pytest.mark.parametrize(("place", "examples"), [("local", 40), ("dask", 12)])
def test_tasks_see_the_values_that_the_model_gives(request, tmp_path, form, place, examples):
    path = tmp_path / "program.py"
    path.write_text(script() if form == "guarded" else without_guard(script()))
    arguments = [request.getfixturevalue("cluster").address] if place == "dask" else []

    @settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=[HealthCheck.too_slow],
    )
    @given(st.integers(0, len(INITIALIZERS) - 1), sequences())
    def compare(initializer, steps):
        print(json.dumps([initializer, steps]), file=process.stdin, flush=True)
        seen = json.loads(process.stdout.readline())
        model = Model(INITIALIZERS[initializer])
        assert seen == [model.take_step(*step) for step in steps]

    with running(path, *arguments) as process:
        compare()
