"""Cells in a real Jupyter kernel. One kernel runs them all, as in a long notebook."""

import re
import sys
import tempfile
import textwrap

import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec


class Notebook:
    def __init__(self, client):
        self.client = client

    def outputs(self, cell):
        messages = []
        self.client.execute_interactive(
            textwrap.dedent(cell), output_hook=messages.append, timeout=60
        )
        return [(message["msg_type"], message["content"]) for message in messages]

    def __call__(self, cell):
        """Runs a cell that must succeed, and returns the text of its value."""
        outputs = dict(self.outputs(cell))
        assert "error" not in outputs, "\n".join(outputs["error"]["traceback"])
        if "execute_result" in outputs:
            return outputs["execute_result"]["data"]["text/plain"]

    def error(self, cell):
        shown = "\n".join(dict(self.outputs(cell))["error"]["traceback"])
        return re.sub(r"\x1b\[[\d;]*m", "", shown)


@pytest.fixture(scope="module")
def cell():
    # Not tmp_path, which can be too long for the name of a socket.
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", folder)

        class ThisPython(KernelManager):
            kernel_spec = KernelSpec(
                argv=[sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
            )

        manager = ThisPython(
            transport="ipc", ip=f"{folder}/kernel", connection_file=f"{folder}/kernel.json"
        )
        manager.start_kernel(cwd=folder)
        client = manager.client()
        try:
            client.start_channels()
            client.wait_for_ready(60)
            notebook = Notebook(client)
            notebook("import glasspool\nexecutor = glasspool.Executor(1)")
            yield notebook
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)


def test_a_redefined_function_or_helper_is_used_at_once(cell):
    cell("def helper(x): return x + 1\ndef task(x): return 2 * helper(x)")
    assert cell("executor.run(task, 1)") == "4"
    cell("def helper(x): return x + 10")
    assert cell("executor.run(task, 1)") == "22"
    cell("def task(x): return -helper(x)")
    assert cell("executor.run(task, 1)") == "-11"
    cell("del helper")
    assert "NameError: name 'helper'" in cell.error("executor.run(task, 1)")


def test_a_redefined_class_is_used_and_old_instances_keep_theirs(cell):
    definition = """
        import dataclasses
        @dataclasses.dataclass
        class Shape:
            side: int
            def area(self): return self.side ** {}
    """
    cell(definition.format(2))
    cell("def make(side): return Shape(side)\ndef area(shape): return shape.area()")
    assert cell("old = executor.run(make, 3)\nexecutor.run(area, old)") == "9"
    cell(definition.format(3))
    cell("new = executor.run(make, 3)")
    assert cell("type(new) is Shape, type(old) is Shape") == "(True, False)"
    assert cell("executor.run(area, new), executor.run(area, old)") == "(27, 9)"


def test_a_frame_that_is_changed_in_place_between_cells_is_sent_again(cell):
    cell("""
        import pandas as pd
        frame = pd.DataFrame({"a": [1, 2, 3]})
        def total(): return int(frame.to_numpy().sum())
    """)
    assert cell("executor.run(total)") == "6"
    for change, total in [
        ("frame.loc[0, 'a'] = 11", 16),
        ("frame['b'] = 100", 316),
        ("frame.drop(index=2, inplace=True)", 213),
        ("frame = frame.head(1)", 111),
    ]:
        cell(change)
        assert cell("executor.run(total)") == str(total)


def test_a_lazily_loaded_model_lasts_until_its_cell_is_changed(cell):
    cell("""
        import os
        model = None
        def predict():
            global model
            model = model or os.urandom(8)
            return model
    """)
    first = cell("executor.run(predict)")
    cell("unrelated = 1")
    assert cell("executor.run(predict)") == first
    cell("model = 'chosen by hand'")
    assert cell("executor.run(predict)") == "'chosen by hand'"


def test_random_draws_differ_between_calls_and_cells(cell):
    cell("""
        import numpy as np
        from random import random
        rng, draws = np.random.default_rng(0), []
    """)
    for _ in range(3):
        cell("""
            def draw(_): return random(), np.random.random(), rng.random()
            draws += executor.map(draw, range(10))
        """)
    assert cell("[len(set(column)) for column in zip(*draws)]") == "[30, 30, 30]"


def test_a_pool_is_awaited_at_the_top_of_a_cell(cell):
    cell("pool = glasspool.Pool(size=1)\nfactor = 2\ndef scale(x): return x * factor")
    assert cell("await pool.map(scale, range(3))") == "[0, 2, 4]"
    assert cell("factor = 5\nawait pool.run(scale, 2)") == "10"
    cell("await pool.close()")


def test_a_cell_with_a_guard_is_not_run_again(cell):
    cell("""
        with open("runs", "a") as file: file.write("x")
        def double(x): return 2 * x
        if __name__ == "__main__":
            with glasspool.Executor(1) as guarded:
                result = guarded.run(double, 4)
    """)
    assert cell("from pathlib import Path\nresult, Path('runs').read_text()") == "(8, 'x')"


def test_a_decimal_context_set_in_a_cell_holds_in_a_new_pool(cell):
    cell(
        "import decimal\ndecimal.getcontext().prec = 3\ndef third(): return decimal.Decimal(1) / 3"
    )
    cell("with glasspool.Executor(1) as new: result = new.run(third)")
    assert cell("result == third()") == "True"


def test_an_exception_is_displayed_with_the_failing_line_of_its_cell(cell):
    cell("def share(total, people):\n    each = total / people\n    return each")
    shown = cell.error("executor.run(share, 1, 0)")
    assert re.search(r"Cell In\[\d+\], line 2, in share\(", shown), shown
    assert "----> 2     each = total / people" in shown
    assert "ZeroDivisionError" in shown.splitlines()[-1]
    assert cell("executor.run(share, 1, 2)") == "0.5"
