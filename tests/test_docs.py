"""The manual's code runs as written, and its links lead somewhere."""

import re
import sys
from pathlib import Path

import gymnasium as gym
import pytest

from sb3_fail import Demonstrations
from tests.manual import run_page

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@every_page
def test_the_code_runs_in_order_in_an_empty_folder(page, tmp_path, monkeypatch):
    if "-v5" in page.read_text("utf-8") and "Hopper-v5" not in gym.registry:
        pytest.skip("This Gymnasium has no -v5 tasks.")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    run_page(page)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@every_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_example_recording_is_what_the_manual_says():
    capture = Demonstrations.load(ROOT / "examples/cheetah_capture.csv", time_unit="s", coordinates=range(9))
    assert [len(times) / (10 * times[-1]) for times in capture.times] == pytest.approx([0.95] * 3, abs=0.03)
