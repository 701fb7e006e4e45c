"""Runs the code of a page of the manual in the current folder. As a script it needs no more than the package."""

import re
import shlex
import sys
from pathlib import Path

from sb3_fail.cli import main


def run_page(page):
    """A Python block that begins with a file name is saved under it. Shell lines run if they call sb3-fail."""
    names = {"__name__": "manual"}
    for language, code in re.findall(r"^```(python|bash)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.M):
        if language == "bash":
            for line in re.findall(r"^sb3-fail (.*)", code, re.M):
                assert main(shlex.split(line, comments=True)) == 0, line
        elif file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
        else:
            exec(compile(code, page.name, "exec"), names)


if __name__ == "__main__":
    run_page(Path(sys.argv[1]))
