"""The manual's code runs as written, and its links lead somewhere."""

import re
import shlex
import sys
from pathlib import Path

import gymnasium as gym
import pytest

from sb3_fail.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@every_page
def test_the_code_runs_in_order_in_an_empty_folder(page, tmp_path, monkeypatch):
    """A Python block that begins with a file name is saved under it. Shell lines run if they call sb3-fail."""
    text, names = page.read_text("utf-8"), {"__name__": "manual"}
    if "-v5" in text and "Hopper-v5" not in gym.registry:
        pytest.skip("This Gymnasium has no -v5 tasks.")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    for language, code in re.findall(r"^```(python|bash)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "bash":
            for line in re.findall(r"^sb3-fail (.*)", code, re.MULTILINE):
                assert main(shlex.split(line, comments=True)) == 0, line
        elif file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
        else:
            exec(compile(code, page.name, "exec"), names)


@every_page
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
