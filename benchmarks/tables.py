"""The report's Markdown tables."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from benchmarks.aggregate import (
    BASELINE,
    CONFIDENCE,
    Comparison,
    Problem,
    Trace,
    compare,
    group,
    interquartile_mean,
    label,
    median_cost,
)
from benchmarks.runs import TARGET_SCORE, Result

COST_FORMATS = {"steps": ",.0f", "seconds": ",.1f", "cpu_seconds": ",.1f"}
INTERVALS = f"Interquartile means, with {CONFIDENCE:.0%} bootstrap intervals over seeds."
# A fixed seed, so that the same results always give the same tables.
BOOTSTRAP_SEED = 0


def document(results: list[Result]) -> str:
    comparison = compare(results)
    sections = [cost_to_target(comparison), across_tasks(comparison), final_scores(results), provenance(results)]
    introduction = "Built by `python -m benchmarks.report`. Score = (return - floor) / (expert - floor), greedy."
    return "\n\n".join(["# Results", introduction, *filter(None, sections)]) + "\n"


def cost_to_target(comparison: Comparison) -> str:
    note = (
        f"Medians over seeds of the first of two evaluations in a row at {TARGET_SCORE} or more. For a method that "
        "plans for its budget, the smallest budget tried that ends there. † A GAIL run that never got there counts "
        "as its whole length, so GAIL's true cost may be higher. Any other method's miss counts as never."
    )
    header = ["Task", "Method", "Reached", "Steps", "Seconds", "CPU seconds", "Steps / GAIL's", "Seconds / GAIL's"]
    rows = [
        [problem, name, *_cost_cells(traces, methods.get(BASELINE))]
        for problem, methods in comparison.items()
        for name, traces in methods.items()
    ]
    return _section(f"Cost of reaching {TARGET_SCORE}", note, header, rows)


def _cost_cells(traces: list[Trace], baseline: list[Trace] | None) -> Iterator[str]:
    yield f"{sum(trace.reached is not None for trace in traces)} of {len(traces)}"
    for unit, form in COST_FORMATS.items():
        cost = median_cost(traces, unit)
        yield f"{cost:{form}}{_mark(traces)}" if np.isfinite(cost) else "never"
    for unit in ("steps", "seconds"):
        share = median_cost(traces, unit) / median_cost(baseline, unit) if baseline else np.nan
        yield f"{share:.3f}{_mark(traces + baseline)}" if np.isfinite(share) and traces is not baseline else "-"


def _mark(traces: list[Trace]) -> str:
    return " †" if any(trace.reached is None and trace.method.startswith(BASELINE) for trace in traces) else ""


def across_tasks(comparison: Comparison) -> str:
    note = (
        f"{INTERVALS} Each method at its largest budget, on the rows above that it shares with GAIL, and what GAIL "
        "had scored after as many steps, and after as many seconds. A run that has ended keeps its last score."
    )
    shared = defaultdict(list)
    for methods in comparison.values():
        for name in methods.keys() - {BASELINE} if BASELINE in methods else ():
            shared[name].append((methods[name], methods[BASELINE]))
    rows = [[name, len(pairs), *_matched_scores(pairs)] for name, pairs in sorted(shared.items())]
    header = ["Method", "Tasks", "Final score", "GAIL at equal steps", "GAIL at equal seconds"]
    return _section("Across tasks", note, header, rows) if rows else ""


def _matched_scores(pairs: list[tuple[list[Trace], list[Trace]]]) -> Iterator[str]:
    yield _interval([[trace.points[-1]["score"] for trace in traces] for traces, _ in pairs])
    for unit in ("steps", "seconds"):
        yield _interval([_scores_at_the_end_of(traces, baseline, unit) for traces, baseline in pairs])


def _scores_at_the_end_of(traces: list[Trace], baseline: list[Trace], unit: str) -> list[float]:
    spent = np.median([trace.points[-1][unit] for trace in traces])
    return [trace.score_at(unit, spent) for trace in baseline]


def final_scores(results: list[Result]) -> str:
    note = f"{INTERVALS} Return and success are means; steps and seconds are medians."
    header = [
        "Task",
        "Method",
        "Budget",
        "Seeds",
        "Score",
        f"At {TARGET_SCORE}",
        "Return",
        "Success",
        "Steps",
        "Seconds",
    ]
    groups = group(results, lambda run: (Problem.of(run), label(run), run.budget or 0, run.stop_at_target))
    rows = [
        [problem, name, (f"{budget:,}" if budget else "default") + f", or {TARGET_SCORE}" * stop, *_final_cells(seeds)]
        for (problem, name, budget, stop), seeds in groups.items()
    ]
    return _section("Final scores", note, header, rows)


def _final_cells(results: list[Result]) -> list:
    finals = {name: [result.final[name] for result in results] for name in results[0].final}
    return [
        len(results),
        _interval([finals["score"]]),
        sum(score >= TARGET_SCORE for score in finals["score"]),
        f"{np.mean(finals['return']):,.2f}",
        "-" if None in finals["success"] else f"{np.mean(finals['success']):.2f}",
        *(f"{np.median(finals[unit]):{COST_FORMATS[unit]}}" for unit in ("steps", "seconds")),
    ]


def provenance(results: list[Result]) -> str:
    counts = Counter(_provenance_cells(**result.provenance) for result in results)
    rows = [[count, *cells] for cells, count in counts.items()]
    note = "Seconds can be compared only between runs on the same hardware."
    return _section("Provenance", note, ["Runs", "Commit", "Hardware", "Versions"], rows)


def _provenance_cells(commit: str | None, hardware: dict, versions: dict) -> tuple[str, str, str]:
    packages = ", ".join(f"{name} {version}" for name, version in versions.items())
    return commit or "unknown", "{cpu}, {cores} cores, {system}".format(**hardware), packages


def _interval(scores_by_task: Sequence[Sequence[float]]) -> str:
    mean, low, high = interquartile_mean(scores_by_task, np.random.default_rng(BOOTSTRAP_SEED))
    has_spread = any(len(scores) > 1 for scores in scores_by_task)
    return f"{mean:.2f} [{low:.2f}, {high:.2f}]" if has_spread else f"{mean:.2f}"


def _section(title: str, note: str, header: list[str], rows: Iterable[Sequence]) -> str:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows]]
    return "\n".join([f"## {title}", "", note, "", *lines])
