import textwrap

import pytest

pytest.register_assert_rewrite("scripts.differential", "faults.harness", "faults.programs")

from faults.programs import source  # noqa: E402
from scripts.running import GUARD, run  # noqa: E402

from support.dask_cluster import running_cluster  # noqa: E402


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory) as cluster:
        cluster.add(1)
        yield cluster


@pytest.fixture(params=["guarded", "unguarded"])
def form(request):
    return request.param


@pytest.fixture
def printed(tmp_path):
    """Runs a script made of a top level and a main part, and returns the lines that it prints."""

    def printed(top, main, form="guarded", quietly=True, **options):
        main = source(main)
        if form == "guarded":
            main = GUARD + textwrap.indent(main, "    ")
        (tmp_path / "program.py").write_text(source(top) + main)
        return run(tmp_path, "program.py", **options).finish(quietly=quietly)

    return printed
