"""What it costs to keep a script's variables up to date, and what never crosses."""

COUNTED = """
    import asyncio, logging, sys, time
    import glasspool

    logging.basicConfig(stream=sys.stdout, format="%(message)r", level=logging.INFO)

    class Table:
        def __init__(self, delay=0):
            self.delay = delay

        def __getstate__(self):
            with open("pickled", "a") as file:
                file.write("x")
            until = time.thread_time() + self.delay
            while time.thread_time() < until:
                pass
            return vars(self)

        def __setstate__(self, state):
            with open("loaded", "a") as file:
                file.write("x")
            vars(self).update(state)

    def count(name):
        with open(name, "a+") as file:
            return file.tell()

    def look_up(x):
        return price_table.delay
"""


def test_an_unchanged_value_reaches_a_worker_once(printed, form):
    main = """
        price_table = Table()
        with glasspool.Executor(1) as executor:
            for x in range(10):
                executor.run(look_up, x)
        print(count("loaded"))
    """
    assert printed(COUNTED, main, form)[-1] == "1"


def test_one_check_serves_a_whole_map(printed, form):
    main = """
        price_table = Table()
        with glasspool.Executor(1) as executor:
            executor.run(look_up, 0)
            before = count("pickled")
            list(executor.map(look_up, range(200)))
            print("checks:", count("pickled") - before)

        async def main():
            async with glasspool.Pool(size=1) as pool:
                await pool.run(look_up, 0)
                before = count("pickled")
                await pool.map(look_up, range(200))
                print("checks:", count("pickled") - before)
        asyncio.run(main())
    """
    assert [line for line in printed(COUNTED, main, form) if "checks:" in line] == ["checks: 1"] * 2


def test_slow_looks_are_logged_once_with_the_variable_and_the_cure(printed, form):
    main = """
        price_table = Table(delay=0.01)
        with glasspool.Executor(1) as executor:
            for x in range(40):
                executor.run(look_up, x)
    """
    (line,) = printed(COUNTED, main, form)
    assert "price_table" in line and "module" in line and "initializer" in line


def test_a_large_immutable_value_needs_no_look(printed, form):
    main = """
        TEXT, NUMBERS = "x" * 20_000_000, tuple(range(300_000))
        def sizes():
            return len(TEXT), len(NUMBERS)
        with glasspool.Executor(1) as executor:
            print({executor.run(sizes) for _ in range(40)})
    """
    assert printed(COUNTED, main, form) == ["{(20000000, 300000)}"]


def test_a_name_that_an_import_bound_is_imported_and_not_copied(printed, tmp_path, form):
    (tmp_path / "resources.py").write_text(
        "import os\nlines = (line for line in 'abc')\nstate = {'pid': os.getpid()}"
    )
    top = """
        import glasspool, os, resources
        from resources import lines, state as renamed

        def task():
            return next(lines), renamed is resources.state, renamed["pid"] == os.getpid()
    """
    main = "with glasspool.Executor(1) as executor: print(executor.run(task))"
    assert printed(top, main, form) == ["('a', True, True)"]


def test_a_later_call_does_not_reset_the_globals_of_a_running_task(printed, form):
    top = """
        import asyncio, glasspool

        seen = {}

        async def work(index):
            seen[index] = index * index
            async with asyncio.timeout(20):
                while len(seen) < 4:
                    await asyncio.sleep(0.001)
            return seen[index]

        async def main():
            async with glasspool.Pool(size=1, concurrency=4) as pool:
                print(await asyncio.gather(*(pool.run(work, index) for index in range(4))))
    """
    assert printed(top, "asyncio.run(main())", form) == ["[0, 1, 4, 9]"]


def test_calls_that_wait_in_the_queue_keep_the_values_assigned_when_they_were_made(printed, form):
    top = """
        import glasspool

        def scaled(x):
            return x * factor
    """
    main = """
        with glasspool.Executor(1) as executor:
            futures = []
            for factor in range(5):
                futures.append(executor.submit(scaled, 10))
            print([future.result() for future in futures])
    """
    assert printed(top, main, form) == ["[0, 10, 20, 30, 40]"]


def test_a_case_that_is_registered_after_the_first_call_is_used(printed, form):
    top = """
        import functools, glasspool

        @functools.singledispatch
        def kind(value):
            return "other"
    """
    main = """
        with glasspool.Executor(1) as executor:
            print(executor.run(kind, 1))
            kind.register(int, lambda value: "int")
            print(executor.run(kind, 1))
    """
    assert printed(top, main, form) == ["other", "int"]


def test_a_global_that_is_read_through_the_module_follows_the_parent(printed, form):
    top = """
        import sys, glasspool
        LIMIT = 1

        def read(name):
            return getattr(sys.modules[__name__], name)
    """
    main = """
        LIMIT = 5
        with glasspool.Executor(1) as executor:
            print(executor.run(read, "LIMIT"))
    """
    assert printed(top, main, form) == ["5"]


def test_a_local_class_is_freed_on_both_sides_after_its_call(printed, form):
    top = """
        import gc, glasspool

        def make():
            class Local:
                pass
            return Local

        def alive():
            gc.collect()
            return sum(cls.__name__ == "Local" for cls in object.__subclasses__())
    """
    main = """
        with glasspool.Executor(1) as executor:
            for _ in range(5):
                executor.run(callable, make())
            executor.run(int)
            alive(), gc.collect()
            print(alive(), executor.run(alive))
    """
    assert printed(top, main, form) == ["0 0"]


def test_each_kind_of_change_is_seen_after_calls_that_saw_none(printed, form):
    top = """
        import glasspool

        class Shop:
            rate = 1

        def closure():
            kept = 1
            def change(value):
                nonlocal kept
                kept = value
            return (lambda: kept), change

        read_cell, change_cell = closure()
        first, second, table, shop = [1], [2], {"a": 1}, Shop()

        def helper(x=1, *, y=1):
            return x, y

        def task():
            values = Shop.rate, read_cell(), first, second, table, vars(shop), helper(), min(0, 1)
            return repr(values)
    """
    main = """
        changes = [
            "Shop.rate = 1.0",
            "change_cell(True)",
            "second.insert(0, first.pop())",
            "table['b'] = table.pop('a')",
            "shop.__dict__ = {'open': 1}",
            "helper.__defaults__ = (2,)",
            "helper.__kwdefaults__['y'] = 3",
            "helper.__code__ = (lambda x, *, y: y).__code__",
            "min = max",
            "del min",
        ]
        with glasspool.Executor(1) as executor:
            for change in changes:
                for _ in range(3):
                    executor.run(task)
                exec(change)
                print(executor.run(task) == task())
    """
    assert printed(top, main, form) == ["True"] * 10
