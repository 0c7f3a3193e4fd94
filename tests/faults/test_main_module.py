"""Code that workers cannot import: scripts, notebooks and test modules."""

import sys

import pytest
from faults.programs import source

SESSION = """
import glasspool
executor = glasspool.Executor(1)
print("ran once")
FACTOR = 2
def scale(n): return n * FACTOR

print(executor.run(scale, 1))
FACTOR = 3
print(executor.run(scale, 1))
def scale(n): return -n * FACTOR

print(executor.run(scale, 1))
class Box: pass

print(type(executor.run(Box)) is Box)
"""
PRINTED = ["ran once", "2", "3", "-3", "True"]


@pytest.mark.parametrize(
    "arguments",
    [["session.py"], ["-m", "session"], ["-m", "package"], ["package"], ["-c", SESSION], ["-"]],
    ids=["script", "module", "package", "folder", "command", "stdin"],
)
def test_a_program_needs_no_guard_however_it_is_started(start, tmp_path, arguments):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/__main__.py").write_text(SESSION)
    (tmp_path / "session.py").write_text(SESSION)
    assert start(sys.executable, *arguments, stdin=SESSION).finish() == PRINTED


def test_the_interactive_prompt_works(start):
    program = start(sys.executable, "-i", "-q", stdin=SESSION)
    assert program.finish(quietly=False) == PRINTED


def test_a_console_script_works(start, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/tool_cli.py").write_text(
        "import glasspool\ndef work(): return __name__\n"
        "def main(): print(glasspool.Executor(1).run(work))"
    )
    (tool := tmp_path / "bin/tool").write_text(
        f"#!{sys.executable}\nimport sys\nfrom tool_cli import main\nsys.exit(main())"
    )
    tool.chmod(0o755)
    assert start(tool).finish() == ["tool_cli"]


def test_ipython_cells_work_and_show_their_lines(script, tmp_path):
    cells = [
        *SESSION.split("\n\n"),
        "pool = glasspool.Pool(size=1)\nprint(await pool.run(scale, 2))",
        "FACTOR = 5\nprint(await pool.run(scale, 2))",
        "def broken():\n    return 1 / 0  # in a cell",
        "import traceback\nerror = executor.submit(broken).exception()\n"
        "print('# in a cell' in ''.join(traceback.format_exception(error)))",
    ]
    program = script(
        f"""
        from IPython.core.interactiveshell import InteractiveShell

        shell = InteractiveShell.instance()
        for cell in {cells!r}:
            shell.run_cell(cell).raise_error()
        """,
        env={"IPYTHONDIR": str(tmp_path)},
    )
    assert program.finish() == [*PRINTED, "-6", "-10", "True"]


def test_test_modules_work_under_pytests_importlib_mode(start, tmp_path):
    (tmp_path / "suite").mkdir()
    (tmp_path / "suite/test_it.py").write_text(
        source("""
        import dataclasses, glasspool, pytest

        LIMIT = 1

        @dataclasses.dataclass
        class Point:
            x: int

        def check(point):
            assert point.x <= LIMIT
            return point

        def test_it(monkeypatch):
            with glasspool.Executor(1) as executor:
                with pytest.raises(AssertionError, match="2 <= 1"):
                    executor.run(check, Point(2))
                monkeypatch.setitem(globals(), "LIMIT", 2)
                assert executor.run(check, Point(2)) == Point(2)
        """)
    )
    command = [sys.executable, "-P", "-m", "pytest", "--import-mode=importlib", "-q", "suite"]
    program = start(*command, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert "1 passed" in program.finish()[-1]


@pytest.fixture(params=[1, 3], ids=["plain", "concurrent"])
def check(request, script):
    """Runs assertions as a script's own top level, where `start` makes an executor."""

    def check(text):
        prelude = f"""
            import functools, glasspool

            def start(**options):
                return glasspool.Executor(1, concurrency={request.param}, **options)
        """
        assert script(prelude, text, "print('checked')").finish() == ["checked"]

    return check


def test_globals_and_helpers_follow_the_parents(check):
    check("""
        import xml.dom.minidom
        run = start().run
        RATE, TABLE, count = 2, {"a": 1}, 0

        def helper(n, extra=0):
            return n * RATE + extra

        def task(n):
            return [helper(n) for _ in range(1)][0]

        def look_up():
            return dict(TABLE)

        def bump():
            global count
            count += 1
            return count

        for RATE in (2, 3, 3.0, 2, [7], 2):
            assert repr(run(lambda: RATE)) == repr(RATE)
        for RATE in (2, 3, 3.0, 2):
            assert repr(run(task, 1)) == repr(task(1))
        def helper(n, extra=10):
            return n + extra
        assert run(task, 1) == 11
        helper.__defaults__ = (20,)
        assert run(task, 1) == 21
        helper.__code__ = (lambda n, extra: -extra).__code__
        assert run(task, 1) == -20

        assert run(look_up) == {"a": 1}
        TABLE["b"] = 2
        assert run(look_up) == {"a": 1, "b": 2}
        assert [run(bump), run(bump), count] == [1, 2, 0]
        assert [run(lambda k=k: k) for k in range(3)] == [0, 1, 2]
        assert [run((lambda k: lambda: k)(k)) for k in range(3)] == [0, 1, 2]
        assert run(lambda: xml.dom.minidom.__name__) == "xml.dom.minidom"

        def late():
            return LATER
        try:
            run(late)
            raise AssertionError
        except NameError:
            LATER = 5
        assert run(late) == 5

        def attribute():
            return getattr(helper, "factor", None)
        assert run(attribute) is None
        helper.factor = 4
        assert run(attribute) == 4
    """)


def test_what_the_initializer_sets_keeps_the_workers_value(check):
    check("""
        import os, threading
        model, calls, state, loaded, RATE = None, 0, {}, [], 1

        class Registry:
            instance, entries, version = None, {}, 1

            def describe(self):
                return self.instance, self.entries, self.version

        def load():
            global model, only_here
            model, only_here = threading.Lock(), "here"

        def set_up(name):
            global calls
            calls = 0
            load()
            state["lock"] = threading.Lock()
            loaded.append(name * RATE)
            Registry.instance = name
            Registry.entries[name] = 1

        def task():
            global calls
            calls += 1
            return model.locked(), only_here, calls, list(state), loaded, RATE

        executor = start(initializer=functools.partial(set_up, "a"))
        run = executor.run
        assert run(task) == (False, "here", 1, ["lock"], ["a"], 1)
        model, RATE = threading.Lock(), 2
        assert run(task) == (False, "here", 2, ["lock"], ["a"], 2)
        Registry.version = 2
        assert run(lambda: Registry().describe()) == ("a", {"a": 1}, 2)
        assert run(Registry().describe) == ("a", {"a": 1}, 2)
        executor.submit(os._exit, 1).exception()
        assert run(task) == (False, "here", 1, ["lock"], ["a"], 2)
        assert (calls, state, loaded, Registry().describe()) == (0, {}, [], (None, {}, 2))
    """)


def test_classes_make_a_round_trip_without_altering_the_parents(check):
    check("""
        import abc, collections, dataclasses, enum, typing
        run = start().run
        T = typing.TypeVar("T")

        class Colour(enum.Enum):
            RED = 1
            def loud(self):
                return self.name + "!"

        class Access(enum.IntFlag):
            READ, WRITE = 1, 2

        class Shape(abc.ABC, typing.Generic[T]):
            made = []
            @abc.abstractmethod
            def area(self): ...

        @dataclasses.dataclass(frozen=True)
        class Square(Shape[int]):
            side: int
            colour: Colour = Colour.RED
            tags: list = dataclasses.field(default_factory=list)

            def area(self):
                return self.side**2

            @functools.cached_property
            def perimeter(self):
                return 4 * self.side

        @dataclasses.dataclass(slots=True)
        class Slim:
            x: int

        class Pair(typing.NamedTuple):
            left: int

        Old = collections.namedtuple("Old", "x")

        class Refused(Exception):
            def __init__(self, square, *, why):
                super().__init__(why)
                self.square = square

        def grow(square):
            Shape.made.append("in the worker")
            Square.area = lambda self: 4
            return dataclasses.replace(square, side=square.perimeter)

        def refuse(square):
            raise Refused(square, why="no")

        classes = (Colour, Access, Shape, Square, Slim, Pair, Refused)
        run(lambda: classes)
        before = [dict(vars(cls)) for cls in classes]
        made = Shape.made
        for _ in range(2):
            assert run(Square(2).area) == 4
            assert run(grow, Square(1)) == Square(4)
            assert run(dataclasses.asdict, Slim(1)) == {"x": 1}
            assert run(Colour, 1) is Colour.RED and run(Colour.RED.loud) == "RED!"
            for value in (Access.READ | Access.WRITE, Slim(1), Pair(1), Old(1), Square):
                back = run(lambda x: x, value)
                assert back == value and type(back) is type(value)
            assert run(lambda x: isinstance(x, Shape) and x.colour is Colour.RED, Square(1))
            try:
                run(refuse, Square(3))
                raise AssertionError
            except Refused as error:
                assert (error.square, error.args) == (Square(3), ("no",))
        assert Shape.made is made == []
        for cls, members in zip(classes, before):
            assert all(vars(cls)[name] is member for name, member in members.items())

        first = Slim(1)
        class Slim:
            x = "redefined"
        assert run(lambda: Slim.x) == "redefined"
        assert run(lambda x: x, first) == first
    """)


def test_cached_and_decorated_helpers_work(check):
    check("""
        import contextlib, os
        run = start().run

        @functools.lru_cache(maxsize=None)
        def fib(n):
            return n if n < 2 else fib(n - 1) + fib(n - 2)

        @functools.cache
        def load_once():
            return os.urandom(8)

        def doubled(fn):
            @functools.wraps(fn)
            def wrapper(*args):
                return 2 * fn(*args)
            return wrapper

        @contextlib.contextmanager
        def opened():
            yield RATE

        @doubled
        def task():
            with opened() as rate:
                return rate

        @functools.singledispatch
        def kind(value):
            return "other"

        @kind.register
        def _(value: int):
            return "int"

        assert run(fib, 80) == run(lambda: fib(80)) == 23416728348467685
        assert fib.cache_info().currsize == 0
        assert run(load_once) == run(lambda: load_once()) != load_once()
        @functools.cache
        def load_once():
            return "redefined"
        assert run(lambda: load_once()) == "redefined"
        for RATE in (1, 2):
            assert run(task) == 2 * RATE
        assert (run(kind, 1), run(kind, "")) == ("int", "other")
    """)


def test_modules_that_an_import_would_not_give_travel_by_value(script, tmp_path):
    (tmp_path / "plugins").mkdir()
    (tmp_path / "plugin.py").write_text("def which(): return 'the namesake'")
    (tmp_path / "plugins/plugin.py").write_text("def which(): return 'loaded by hand'")
    program = script("""
        import glasspool, importlib.util, sys, types

        def load(name):
            spec = importlib.util.spec_from_file_location(name, "plugins/plugin.py")
            module = sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module

        made = sys.modules["made"] = types.ModuleType("made")
        exec("def which(): return 'made in memory'", vars(made))
        run = glasspool.Executor(1).run
        print(run(load("plugin").which))
        print(run(made.which))
        print(run(lambda module: module.which(), load("other")))
    """)
    assert program.finish() == ["loaded by hand", "made in memory", "loaded by hand"]


def test_a_task_that_uses_multiprocessing_does_not_start_pools_without_end(script, tmp_path):
    program = script("""
        import glasspool, multiprocessing, os
        from faults import tasks

        def task():
            child = multiprocessing.get_context("spawn").Process(target=os.getpid)
            child.start()
            child.join()

        tasks.note("runs")
        if len(open("runs").readlines()) < 4:
            glasspool.Executor(1).run(task)
    """)
    program.finish(quietly=False)
    assert len((tmp_path / "runs").read_text().split()) <= 2
