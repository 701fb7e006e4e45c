"""The raw results of a program that stands outside the grids: one JSON object, which is written after each entry."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.runs import RESULTS


def add_option(parser: argparse.ArgumentParser, name: str) -> None:
    parser.add_argument("--results", type=Path, default=RESULTS / name, help="a new file repeats every run")


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path, self.entries = path, json.loads(path.read_text()) if path.exists() else {}

    def get(self, key: str, measure: Callable[[], Any]) -> Any:
        """The entry, which is measured only if it is missing, so that an interrupted program goes on."""
        if key not in self.entries:
            self.entries[key] = measure()
            self.path.parent.mkdir(parents=True, exist_ok=True)
            lines = (f" {json.dumps(name)}: {json.dumps(value)}" for name, value in self.entries.items())
            self.path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        return self.entries[key]
