"""A task picks a function by name from globals(), and evaluates a formula."""

from concurrent.futures import ProcessPoolExecutor

GRAVITY = 9.8


def step_double(x):
    return 2 * x


def step_negate(x):
    return -x


def apply(step, x):
    return globals()[f"step_{step}"](x)


def evaluate(formula):
    return eval(formula)


if __name__ == "__main__":
    GRAVITY = 1.6
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(apply, ["double", "negate"], [4, 4])))
        print(executor.submit(evaluate, "GRAVITY * 10").result())
