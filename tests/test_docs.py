"""The Python blocks of the manual run. A page is one script file, since ``elementwise`` reads its source."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def script_of(page):
    """The blocks, each on the lines that it has in the page, so that a traceback points into that."""
    text, script = page.read_text(encoding="utf-8"), ""
    for block in BLOCK.finditer(text):
        script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    return script


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if script_of(page)]
WITH_PEERS = [page for page in PAGES if re.search("^import (torch|jax)", script_of(page), re.MULTILINE)]


@pytest.mark.parametrize("page", [page for page in PAGES if page not in WITH_PEERS], ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path):
    run_page(page, tmp_path)


def run_page(page, tmp_path):
    (tmp_path / "page.py").write_text(script_of(page), encoding="utf-8")
    finished = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert finished.returncode == 0, finished.stderr
