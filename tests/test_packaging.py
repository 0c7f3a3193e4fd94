"""Installs the project as users do, and runs the README's first example with it."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.programs import ROOT, require


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of the tree, since building writes into it."""
    litter = shutil.ignore_patterns(".*", "build", "dist", "venv", "*.egg-info", "__pycache__")
    return shutil.copytree(ROOT, tmp_path / "source", ignore=litter)


def wheel(source):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=source)
    (built,) = source.glob("dist/*-py3-none-any.whl")
    return built


def repository(source):
    git = [require("git"), "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        run(*git, *step, cwd=source)
    return f"git+{source.as_uri()}"


def files(folder):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder) for path in paths if "__pycache__" not in path.parts}


@pytest.mark.parametrize("package", [wheel, repository])
def test_an_install_holds_only_glasspool_and_runs_the_readme(source, tmp_path, package):
    site, elsewhere = tmp_path / "site", tmp_path / "elsewhere"
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    install = [sys.executable, "-m", "pip", "install", "--no-compile", "--target", site]
    run(*install, *offline, package(source), cwd=tmp_path)

    installed = {path.name for path in site.iterdir() if path.suffix != ".dist-info"}
    assert installed == {"bin", "glasspool"}
    telemetry = {"telemetry" / path for path in files(source / "telemetry")}
    assert files(site / "glasspool") == files(source / "pool") | telemetry
    assert Path("py.typed") in files(site / "glasspool")

    elsewhere.mkdir()
    readme = (source / "README.md").read_text()
    example = re.search(r"^```python\n(.*?)^```", readme, re.MULTILINE | re.DOTALL)[1]
    (elsewhere / "example.py").write_text(example)
    # PYTHONPATH comes before the development install, which still provides the dependencies.
    python = ["env", f"PYTHONPATH={site}", sys.executable]
    found = run(*python, "-c", "import glasspool; print(glasspool.__file__)", cwd=elsewhere)
    assert Path(found.strip()).is_relative_to(site)
    run(*python, "example.py", cwd=elsewhere)
    assert "profile" in run(*python, site / "bin/glasspool", "--help", cwd=elsewhere)
