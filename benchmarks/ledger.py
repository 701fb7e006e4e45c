"""The raw results of a program that stands outside the grids: one JSON object, which is written after each entry."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any


def add_option(parser: argparse.ArgumentParser, name: str) -> None:
    """The published file is not the default, since a command that found every run there would repeat none."""
    purpose = f"runs that it holds are skipped (default: runs/{name}; the published ones are in benchmarks/results)"
    parser.add_argument("--results", type=Path, default=Path("runs", name), help=purpose)


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path, self.entries = path, json.loads(path.read_text()) if path.exists() else {}

    def get(self, key: str, measure: Callable[[], Any], group: str | None = None) -> Any:
        """The entry, which is measured only if it is missing, so that an interrupted program goes on.

        :param group: the name of an inner object that holds it.
        """
        entries = self.entries if group is None else self.entries.setdefault(group, {})
        if key not in entries:
            entries[key] = measure()
            self.path.parent.mkdir(parents=True, exist_ok=True)
            lines = (f" {json.dumps(name)}: {json.dumps(value)}" for name, value in self.entries.items())
            self.path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        return entries[key]
