import sys

import pytest

pytest.register_assert_rewrite("faults.harness", "faults.programs")

from faults.harness import SUBJECTS, WAYS, nothing_left  # noqa: E402
from faults.programs import Program, source  # noqa: E402


@pytest.fixture(params=WAYS)
def way(request):
    return request.param


@pytest.fixture
def anyio_backend(way):
    return WAYS[way]


@pytest.fixture
async def subject(way, timing):
    """Makes pools, and checks at the end that their books balance and that they left nothing."""
    made = []

    def make(module=None, **options):
        made.append(SUBJECTS[way](module, **options))
        made[-1].pool._core.timing = timing
        return made[-1]

    with nothing_left():
        yield make
        for pool in made:
            await pool.destroy()
            pool.check_the_books()


@pytest.fixture
def start(tmp_path):
    """Starts a command in `tmp_path`, and ends whatever is left of it."""
    programs = []

    def start(*argv, **options):
        programs.append(Program(argv, tmp_path, **options))
        return programs[-1]

    yield start
    for program in programs:
        program.end()


@pytest.fixture
def script(start, tmp_path):
    """Starts a Python program made of these pieces of source."""

    def script(*parts, prefix=(), **options):
        (tmp_path / "program.py").write_text(source(*parts))
        return start(*prefix, sys.executable, "program.py", **options)

    return script
