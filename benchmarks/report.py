"""Rebuild every table and plot from the raw results."""

import argparse
from pathlib import Path

from benchmarks import figures, runs, tables
from benchmarks.aggregate import compare

DOTS_PER_INCH = 130


def build(results: list[runs.Result], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "README.md").write_text(tables.document(results), encoding="utf-8")
    comparison = compare(results)
    plots = {
        "headline": figures.headline(comparison),
        "steps": figures.learning_curves(comparison, "steps"),
        "seconds": figures.learning_curves(comparison, "seconds"),
        "figure3": figures.figure_3(results),
    }
    for name, figure in plots.items():
        if figure is not None:
            figure.savefig(folder / f"{name}.png", dpi=DOTS_PER_INCH)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("--results", type=Path, default=runs.RESULTS, help="each folder of results in it gets a report")
    root = parser.parse_args(arguments).results
    folders = sorted({path.parent for path in root.rglob("*.jsonl")})
    if not folders:
        parser.error(f"there are no results in {root}; make some with python -m benchmarks.run")
    for folder in folders:
        build(runs.read(folder), folder)
        print(f"Wrote {folder / 'README.md'} and the plots beside it.")


if __name__ == "__main__":
    main()
