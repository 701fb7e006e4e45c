"""What a run is, and the files that keep the results: one JSON line per run."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"
TARGET_SCORE = 0.9

# {"steps", "seconds", "cpu_seconds", "return", "score", "success"} at one evaluation.
Point = dict[str, Any]


@dataclass(frozen=True)
class Run:
    task: str
    method: str
    n_demonstrations: int
    # Environment steps; None leaves the choice to the method.
    budget: int | None
    seed: int
    stop_at_target: bool = False
    threads: int = 1
    # Keywords for the method's constructor.
    options: dict[str, Any] = field(default_factory=dict)
    # Demonstrations of one's own and the returns that scale their score; None for the bundled ones.
    file: str | None = None
    expert_return: float | None = None
    floor_return: float | None = None

    @property
    def key(self) -> str:
        return json.dumps(asdict(self), sort_keys=True)


@dataclass(frozen=True)
class Result:
    run: Run
    # The evaluations during training. Empty for a method that has no policy to show until it ends.
    curve: list[Point]
    final: Point
    provenance: dict[str, Any]

    @property
    def reached(self) -> Point | None:
        """The first of two evaluations in a row at the target, or the final one if there is no other."""
        if not self.curve:
            return self.final if self.final["score"] >= TARGET_SCORE else None
        return first_sustained([*self.curve, self.final])


def first_sustained(points: list[Point]) -> Point | None:
    passed = [point["score"] >= TARGET_SCORE for point in points]
    return next((points[index] for index in range(len(points) - 1) if all(passed[index : index + 2])), None)


def append(folder: Path, result: Result) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / f"{result.run.task.replace('/', '--')}.jsonl").open("a") as file:
        file.write(json.dumps(asdict(result) | {"reached": result.reached}) + "\n")


def read(folder: Path) -> list[Result]:
    records = [json.loads(line) for path in sorted(folder.glob("*.jsonl")) for line in path.read_text().splitlines()]
    return [Result(Run(**record["run"]), record["curve"], record["final"], record["provenance"]) for record in records]
