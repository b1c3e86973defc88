"""The manual's examples run, and its links lead somewhere.

A block with `title="name"` is written to that file. A plain `python` block runs after the page's
earlier ones, and an `sh` block runs unless it is marked `no-test`.
"""

import os
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES += [ROOT / folder / "README.md" for folder in ("examples", "bench", "contrib_layers")]
TUTORIALS = [ROOT / "docs" / "python.md", *sorted((ROOT / "docs" / "plugins").glob("*.md"))]
TUTORIALS += [ROOT / "docs" / "c-api.md"]
TUTORIALS += [ROOT / "docs" / "profiling.md", ROOT / "docs" / "updates.md"]
TUTORIALS += [ROOT / "docs" / "training.md", ROOT / "docs" / "adapting.md"]
TUTORIALS += [ROOT / "docs" / "exporting.md"]


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", TUTORIALS, ids=name)
def test_a_tutorial_runs_as_written(page, tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    script, ran = "", 0
    blocks = re.findall(r"^```(.+)\n((?s:.*?))^```$", page.read_text(), re.MULTILINE)
    blocks = [block for block in blocks if block[0] in ("python", "sh") or 'title="' in block[0]]
    for (info, code), (following, _) in pairwise([*blocks, ("", "")]):
        if title := re.search(r'title="(.+)"', info):
            (tmp_path / title[1]).write_text(code)
        elif info == following == "python":
            script += code  # the next block's run begins with it
        else:
            script += code * (info == "python")
            command = [sys.executable, "-c", script] if info == "python" else ["bash", "-ec", code]
            done = subprocess.run(
                command,
                cwd=tmp_path,
                env=os.environ | {"PATH": path},
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, f"{code}\n{done.stdout}\n{done.stderr}"
            ran += 1
    assert ran


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    text = re.sub(r"```(?s:.*?)```|`[^`]*`", "", page.read_text())
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
