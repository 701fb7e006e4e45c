"""From raw results to the numbers that the tables and plots show."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import trim_mean

from benchmarks.methods import METHODS
from benchmarks.runs import Point, Result, Run

BASELINE = "GAIL"
N_RESAMPLES = 2000
CONFIDENCE = 0.95


class Problem(NamedTuple):
    """Methods are compared only on the same problem."""

    task: str
    n_demonstrations: int
    file: str = ""

    @classmethod
    def of(cls, run: Run) -> Problem:
        return cls(run.task, run.n_demonstrations, Path(run.file or "").name)

    def __str__(self) -> str:
        source = f" from {self.file}" if self.file else ""
        return f"{self.task.removeprefix('sb3_fail/')}, {self.n_demonstrations} demos{source}"


class Trace(NamedTuple):
    """How one seed of one method scored as it spent more."""

    method: str
    points: list[Point]
    reached: Point | None
    # The budget of each point where they are separate runs; None where they are one run's curve.
    budgets: list[int | None] | None = None

    def cost(self, unit: str) -> float:
        """What reaching the target took. A miss counts for GAIL as its whole run, and for the others as never."""
        if self.reached is not None:
            return self.reached[unit]
        return self.points[-1][unit] if self.method.startswith(BASELINE) else np.inf

    def score_at(self, unit: str, spent: float) -> float:
        """The latest score by then; the first score before there is any."""
        return next((point for point in reversed(self.points) if point[unit] <= spent), self.points[0])["score"]


# The traces of each problem, by the method's label.
Comparison = dict[Problem, dict[str, list[Trace]]]


def label(run: Run) -> str:
    notes = [f"{name}={value}" for name, value in sorted(run.options.items())]
    notes += [f"{run.threads} threads"] * (run.threads > 1) + ["sees actions"] * METHODS[run.method].sees_actions
    return f"{run.method} ({', '.join(notes)})" if notes else run.method


def group_by(items: Iterable, key: Callable) -> dict:
    """The items that share each key, in the keys' order."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(sorted(groups.items()))


def group(results: Iterable[Result], key: Callable[[Run], Hashable]) -> dict:
    return group_by(results, lambda result: key(result.run))


def compare(results: Iterable[Result]) -> Comparison:
    return {
        problem: {name: _traces(runs) for name, runs in group(on_problem, label).items()}
        for problem, on_problem in group(results, Problem.of).items()
    }


def _traces(results: list[Result]) -> list[Trace]:
    return [_trace(budgets) for budgets in group(results, lambda run: run.seed).values()]


def _trace(results: list[Result]) -> Trace:
    """The run with the largest budget; or, for a method that is evaluated only at the end, a point per budget."""
    results = sorted(results, key=lambda result: result.run.budget or result.final["steps"])
    largest = results[-1]
    if largest.curve:
        return Trace(largest.run.method, [*largest.curve, largest.final], largest.reached)
    reached = next((result.reached for result in results if result.reached), None)
    budgets = [result.run.budget for result in results]
    return Trace(largest.run.method, [result.final for result in results], reached, budgets)


def median_cost(traces: list[Trace], unit: str) -> float:
    return float(np.median([trace.cost(unit) for trace in traces]))


def interquartile_mean(scores_by_task: Sequence[Sequence[float]], rng: np.random.Generator) -> tuple[float, ...]:
    """The mean of the middle half of all scores, and its interval from resampling the seeds within each task."""
    resampled = np.hstack([rng.choice(scores, (N_RESAMPLES, len(scores))) for scores in scores_by_task])
    low, high = np.quantile(trim_mean(resampled, 0.25, axis=1), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(trim_mean(np.concatenate(scores_by_task), 0.25)), float(low), float(high)
