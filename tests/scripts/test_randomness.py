"""No two calls or workers replay one random stream, and a seeded run on one worker repeats."""

import json

import pytest

# Each entry of draw()'s result comes from another kind of generator.
STANDARD = """
    import json, os, random as random_module
    from random import random
    from glasspool import Executor

    random_module.seed(1)
    seeded, unseeded = random_module.Random(2), random_module.Random()
    bound_method = random_module.Random(3).random
    nested = {"generators": [random_module.Random(4)]}

    class Simulation:
        generator = random_module.Random(5)

    def make_closure():
        generator = random_module.Random(6)
        return lambda: generator.random()

    closure = make_closure()

    def draw(_=None, default=random_module.Random(7)):
        return {
            "imported function": random(),
            "module": random_module.random(),
            "unseeded global": unseeded.random(),
            "own: global": seeded.random(),
            "own: bound method": bound_method(),
            "own: in a container": nested["generators"][0].random(),
            "own: class attribute": Simulation.generator.random(),
            "own: closure": closure(),
            "own: default": default.random(),
        }
"""
NUMPY = """
    import json, os
    import numpy as np
    from numpy.random import rand
    from glasspool import Executor

    np.random.seed(1)
    generator, legacy = np.random.default_rng(2), np.random.RandomState(3)
    twister = np.random.Generator(np.random.MT19937(4))
    parent_of_children = np.random.default_rng(5)

    def draw(_=None):
        return {
            "imported function": rand(),
            "module": np.random.random(),
            "own: Generator": generator.random(),
            "own: RandomState": legacy.rand(),
            "own: MT19937": twister.random(),
            "own: spawned child": parent_of_children.spawn(1)[0].random(),
        }
"""
SCIPY = """
    import json, os
    import numpy as np
    from scipy import stats
    from scipy.stats import norm
    from glasspool import Executor

    np.random.seed(1)
    frozen = stats.expon(scale=2)

    def draw(_=None):
        return {"module": stats.uniform.rvs(), "imported": norm.rvs(), "frozen": frozen.rvs()}
"""
LIBRARIES = {"random": STANDARD, "numpy": NUMPY, "scipy": SCIPY}


def repeated(rows):
    return [kind for kind in rows[0] if len({row[kind] for row in rows}) < len(rows)]


@pytest.mark.parametrize("library", LIBRARIES)
def test_calls_replacement_workers_and_a_second_pool_never_replay(printed, library, form):
    main = """
        with Executor(1) as executor:
            rows = [executor.run(draw), executor.run(draw), *executor.map(draw, range(3))]
            executor.submit(os._exit, 1).exception()
            rows += executor.map(draw, range(3))
        with Executor(1) as executor:
            rows += executor.map(draw, range(3))
        print(json.dumps(rows))
    """
    assert repeated(json.loads(*printed(LIBRARIES[library], main, form))) == []


@pytest.mark.parametrize("library", ["random", "numpy"])
def test_two_workers_never_replay(printed, library, form):
    main = """
        def draw_together(index):
            open(f"arrived-{index}", "w").close()
            while not os.path.exists(f"arrived-{1 - index}"):
                os.sched_yield()
            return [draw() for _ in range(3)]

        with Executor(2) as executor:
            futures = [executor.submit(draw_together, index) for index in range(2)]
            print(json.dumps([row for future in futures for row in future.result()]))
    """
    assert repeated(json.loads(*printed(LIBRARIES[library], main, form))) == []


@pytest.mark.parametrize("library", ["random", "numpy"])
def test_a_seeded_run_on_one_worker_repeats_and_starts_from_the_exact_state(printed, library, form):
    main = """
        with Executor(1) as executor:
            rows = [executor.run(draw) for _ in range(3)]
            executor.submit(os._exit, 1).exception()
            rows.append(executor.run(draw))
        print(json.dumps(rows))
        print(json.dumps([draw() for _ in range(3)]))
    """

    def own(line):
        return [{k: v for k, v in row.items() if k.startswith("own")} for row in json.loads(line)]

    in_workers, in_parent = map(own, printed(LIBRARIES[library], main, form))
    assert in_workers[:3] == in_parent
    assert own(printed(LIBRARIES[library], main, form)[0]) == in_workers


def test_a_generator_that_is_sent_again_does_not_replay(printed, form):
    top = """
        import random
        from glasspool import Executor

        state = {"round": 0, "generator": random.Random(1)}

        def draw():
            return state["generator"].random()
    """
    main = """
        draws = []
        with Executor(1) as executor:
            for state["round"] in range(4):
                draws += [executor.run(draw), executor.run(draw)]
            state["generator"].random()
            draws += [executor.run(draw), executor.run(draw)]
        print(len(set(draws)))
    """
    assert printed(top, main, form) == ["10"]


def test_a_closure_that_is_the_task_does_not_replay(printed, form):
    top = """
        import random
        from glasspool import Executor

        def main():
            generator = random.Random(1)
            with Executor(1) as executor:
                draws = [executor.run(lambda: generator.random()) for _ in range(5)]
                draws += executor.map(lambda _: generator.random(), range(5))
                draws += [executor.run(random.random) for _ in range(5)]
            print(len(set(draws)))
    """
    assert printed(top, "main()", form) == ["15"]


def test_a_generator_that_is_an_argument_or_that_the_task_seeds_does_replay(printed, form):
    top = """
        import random
        import numpy as np
        from glasspool import Executor

        shared = random.Random()

        def from_argument(generator):
            return generator.random()

        def seeded_by_the_task():
            random.seed(1), np.random.seed(2), shared.seed(3)
            return random.random(), np.random.random(), shared.random()
    """
    main = """
        with Executor(1) as executor:
            for generator in (random.Random(1), np.random.default_rng(1), shared):
                draws = {executor.run(from_argument, generator) for _ in range(3)}
                print(draws == {generator.random()})
            print({executor.run(seeded_by_the_task) for _ in range(3)} == {seeded_by_the_task()})
    """
    assert printed(top, main, form) == ["True"] * 4


def test_the_parents_generators_are_left_as_they_were(printed, form):
    main = """
        before = random_module.getstate(), seeded.getstate()
        for _ in range(2):
            with Executor(1) as executor:
                executor.run(draw)
        print(before == (random_module.getstate(), seeded.getstate()))
    """
    assert printed(STANDARD, main, form) == ["True"]


def test_a_seed_in_the_main_part_makes_a_run_repeat_and_no_two_pools_alike(printed, form):
    top = """
        import random, sys
        import numpy as np
        from glasspool import Executor

        random.seed(0)

        def draw():
            return random.random(), np.random.rand()
    """
    main = """
        random.seed({seed})
        np.random.seed({seed})
        for _ in range(2):
            with Executor(1) as executor:
                print(*executor.run(draw))
        print(*draw())
    """
    first, again, other = (printed(top, main.format(seed=seed), form) for seed in (1, 1, 2))
    assert first == again
    assert len(set(" ".join(first + other).split())) == 12
