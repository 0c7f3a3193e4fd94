"""SciPy's distributions, plain and frozen, and a fitted interpolator in a global."""

from concurrent.futures import ProcessPoolExecutor

from scipy.interpolate import CubicSpline
from scipy.stats import expon, norm

waiting_time = expon(scale=3)
curve = CubicSpline([0, 1, 2, 3], [0, 1, 8, 27])


def draw(_):
    return norm.rvs(), waiting_time.rvs(), round(float(curve(1.5)), 3)


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        rows = [executor.submit(draw, n).result() for n in range(20)]
    print([len(set(column)) for column in zip(*rows, strict=True)], rows[0][2])
