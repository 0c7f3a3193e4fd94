"""Workers start with the parent's settings, wherever the task is defined."""

import pytest
from faults.programs import source

PROBES = """
    import decimal, locale, sys, warnings

    def decimals():
        context = decimal.getcontext()
        return context.prec, context.rounding, context.traps[decimal.Inexact], context.Emax

    def warning_outcomes():
        outcomes = []
        for text in ("fatal: disk", "harmless"):
            try:
                warnings.warn(text, RuntimeWarning)
                outcomes.append("passed")
            except RuntimeWarning:
                outcomes.append("raised")
        return outcomes

    def locales():
        return locale.setlocale(locale.LC_COLLATE), locale.setlocale(locale.LC_NUMERIC)

    def numpy_errors():
        import numpy
        return numpy.geterr()

    def everything():
        return decimals(), warning_outcomes(), locales(), sys.getrecursionlimit(), numpy_errors()

    async def everything_async():
        return everything()
"""
CHANGE_SETTINGS = """
    import decimal, locale, sys, warnings, numpy
    from glasspool import Executor

    context = decimal.Context(prec=5, rounding=decimal.ROUND_UP, Emax=99, traps=[decimal.Inexact])
    decimal.setcontext(context)
    warnings.simplefilter("ignore", RuntimeWarning)
    warnings.filterwarnings("error", "fatal", RuntimeWarning)
    locale.setlocale(locale.LC_ALL, "C.UTF-8")
    sys.setrecursionlimit(4321)
    numpy.seterr(divide="raise", over="ignore")
"""


@pytest.mark.parametrize("task_is_in", ["the script", "a module"])
def test_tasks_and_replacement_workers_have_the_settings(printed, tmp_path, form, task_is_in):
    (tmp_path / "probes.py").write_text(source(PROBES))
    top = PROBES if task_is_in == "the script" else "from probes import *"
    main = """
        import os
        print(everything())
        with Executor(1) as executor:
            print(executor.run(everything))
            print(executor.run(everything_async))
            executor.submit(os._exit, 1).exception()
            print(executor.run(everything))
        with Executor(1, concurrency=2) as executor:
            print(executor.run(everything))
            print(executor.run(everything_async))
    """
    parent, *workers = printed(top, source(CHANGE_SETTINGS, main), form)
    assert "(5, 'ROUND_UP', True, 99), ['raised', 'passed']" in parent
    assert workers == [parent] * 5


def test_the_parents_later_setting_wins_over_the_top_levels(printed):
    top = """
        decimal.getcontext().prec = 9
        sys.setrecursionlimit(2000)
        warnings.simplefilter("error")
        import numpy
        numpy.seterr(all="warn")
    """
    main = """
        import asyncio, glasspool
        print(everything())
        with Executor(1) as executor:
            print(executor.run(everything))
        async def main():
            async with glasspool.Pool(size=1) as pool:
                await pool.run(int)
                print(await pool.run(everything))
        asyncio.run(main())
    """
    parent, *workers = printed(source(PROBES, top), source(CHANGE_SETTINGS, main))
    assert workers == [parent] * 2


def test_a_worker_does_not_import_numpy_for_its_error_state(printed):
    top = """
        import sys
        def has_numpy():
            return "numpy" in sys.modules
    """
    main = source(CHANGE_SETTINGS, "with Executor(1) as executor: print(executor.run(has_numpy))")
    assert printed(top, main, "unguarded") == ["False"]
