"""Runs every Python example in the README and the docs.

Each block is a whole program. One whose first line is `# name.py` is saved under that name, so
later blocks of its page can import it. If that is a file of this project, the block must be an
excerpt of it instead, and the file has a test of its own.
"""

import re
import subprocess
import sys
import textwrap

import pytest

from support.programs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_examples_run(page, tmp_path):
    for number, code in enumerate(examples(page)):
        named = re.match(r"# (\S+\.py)\n", code)
        if named and (ROOT / named[1]).is_file():
            excerpt, source = code[named.end() :], (ROOT / named[1]).read_text()
            assert any(textwrap.indent(excerpt, " " * n) in source for n in (0, 4, 8)), code
            continue
        script = tmp_path / (named[1] if named else f"example_{number}.py")
        script.write_text(code)
        done = subprocess.run(
            [sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=60
        )
        assert done.returncode == 0, f"{code}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
