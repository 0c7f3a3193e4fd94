"""Programs that are embedded, frozen, or upgraded while they run."""

import os
import pkgutil
import shutil
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
import pytest
from faults.programs import source, wait_until_gone

import glasspool
from glasspool import Executor, WorkerCrashError
from support.programs import ROOT, require

UWSGI = Path(sys.prefix, "bin", "uwsgi")


@pytest.mark.skipif(sys.platform != "linux" or sys.version_info >= (3, 14), reason="no uWSGI")
def test_under_uwsgi_workers_run_on_the_interpreter_that_it_embeds(start, tmp_path):
    app = """
        import sys
        from glasspool import Executor

        executor = Executor(1)

        def application(environ, respond):
            prefix = executor.run(eval, "__import__('sys').prefix", {})
            respond("200 OK", [])
            return [f"{sys.executable}\\n{prefix}".encode()]
    """
    (tmp_path / "app.py").write_text(source(app))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd, port = listener.fileno(), listener.getsockname()[1]
        options = f"--http-socket fd://{fd} --master --die-on-term --need-app --wsgi-file app.py"
        program = start(require(str(UWSGI)), "--home", sys.prefix, *options.split(), fds=[fd])
    reply = httpx.get(f"http://127.0.0.1:{port}/", timeout=60, trust_env=False, verify=False)
    assert reply.text.splitlines() == [str(UWSGI), sys.prefix], program.err
    family = program.descendants()
    program.process.terminate()
    program.finish(quietly=False)
    wait_until_gone(family)


@pytest.mark.parametrize(
    "changes",
    [{"frozen": True}, {"executable": "/bin/host", "exec_prefix": "/nowhere", "orig_argv": []}],
    ids=["frozen", "embedded"],
)
def test_a_program_with_no_interpreter_is_told_once_what_works(monkeypatch, changes):
    python, crashes = sys.executable, []
    for name, value in changes.items():
        monkeypatch.setattr(sys, name, value, raising=False)
    with Executor(1) as executor, pytest.raises(WorkerCrashError, match="python=") as caught:
        executor.on("worker:crash", crashes.append)
        executor.run(int)
    assert len(crashes) == 1
    assert "Check its module" not in str(caught.value)
    with Executor(1, python=python) as executor:
        assert executor.run(abs, -1) == 1


def test_a_frozen_program_is_told_if_its_interpreter_lacks_glasspool(monkeypatch, tmp_path):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S -E "$@"\n')
    python.chmod(0o755)
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    with Executor(1, python=python) as executor:
        assert f"must be installed for {python}" in str(executor.submit(int).exception())


def test_a_pyinstaller_build_starts_workers_from_itself(start, tmp_path):
    app = """
        import os, sys
        from glasspool import Executor
        import helper

        def local(n):
            return n + 1

        if __name__ == "__main__":
            print("started")
            with Executor(1) as executor:
                print(executor.run(local, 1), executor.run(helper.double, 2))
                print(executor.submit(helper.crash, sys.argv[1]).exception().exit_code)
    """
    helper = """
        import os
        from multiprocessing.shared_memory import SharedMemory

        def double(n):
            return n * 2

        def crash(name):
            SharedMemory(name, create=True, size=16)
            os._exit(3)
    """
    (tmp_path / "app.py").write_text(source(app))
    (tmp_path / "helper.py").write_text(source(helper))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (hooks,) = pkgutil.resolve_name(project["entry-points"]["pyinstaller40"]["hook-dirs"])()
    # Optional imports of the dependencies, which would take minutes to bundle.
    unused = "numpy trio uvloop pytest _pytest IPython dask distributed setuptools pkg_resources"
    options = [f"--exclude-module={name}" for name in unused.split()]
    build = [sys.executable, "-m", "PyInstaller", "--additional-hooks-dir", hooks, *options]
    env = {**os.environ, "PYINSTALLER_CONFIG_DIR": str(tmp_path)}
    done = subprocess.run([*build, "app.py"], cwd=tmp_path, env=env, capture_output=True, text=True)
    if "ERROR: Python shared library" in done.stderr:
        pytest.skip("PyInstaller needs a Python that has its shared library")
    assert done.returncode == 0, done.stderr
    (tmp_path / "helper.py").unlink()
    # Through cat, to wait for the resource tracker too.
    program = start("sh", "-c", f"dist/app/app frozen-{os.getpid()} 2>&1 | cat")
    lines = program.finish()
    assert lines[:3] == ["started", "2 4", "3"]
    assert "1 leaked shared_memory" in lines[3]


@pytest.mark.parametrize(("addition", "expected"), [("", "32"), ("# New\n", "Restart the program")])
def test_a_replacement_starts_after_a_reinstall_but_not_after_an_upgrade(
    script, tmp_path, addition, expected
):
    shutil.copytree(Path(glasspool.__file__).parent, tmp_path / "glasspool")
    program = script(f"""
        import os, pathlib
        from glasspool import Executor

        with Executor(1) as executor:
            executor.run(int)
            for path in pathlib.Path("glasspool").rglob("*.py"):
                path.write_text(path.read_text() + {addition!r})
            executor.submit(os._exit, 1).exception()
            future = executor.submit(pow, 2, 5)
            print(future.exception() or future.result())
    """)
    assert expected in program.finish()[0]
