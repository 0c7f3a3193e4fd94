import shutil
import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def sockets(monkeypatch):
    """A folder of the test's own, so that the command finds no other program."""
    parent = Path(tempfile.mkdtemp(dir="/tmp"))  # Short, as a socket's path must be.
    monkeypatch.setenv("GLASSPOOL_CONSOLE_DIR", str(parent / "sockets"))
    monkeypatch.delenv("GLASSPOOL_CONSOLE", raising=False)
    yield parent / "sockets"
    shutil.rmtree(parent)
