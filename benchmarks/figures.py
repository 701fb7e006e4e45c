"""The report's plots. Each function returns None where there are no results for its figure."""

from itertools import cycle, islice

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter

from benchmarks.aggregate import BASELINE, Comparison, Problem, Trace, group, group_by, label
from benchmarks.grids import HEADLINE_TASKS, PAPER_DEMONSTRATIONS
from benchmarks.runs import TARGET_SCORE, Point, Result
from benchmarks.scoring import bundled_reference
from benchmarks.tasks import FETCH, PAPER_TASKS, episodes_of, name_of

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = {
    "LookaheadFAIL": "#0072B2",
    "FAIL": "#009E73",
    "FAILStar": "#CC79A7",
    "FAIL.paper": "#56B4E9",
    BASELINE: "#D55E00",
    "GAIL-SAC": "#E69F00",
}
AXIS_NAMES = {"steps": "Environment steps", "seconds": "Seconds of training"}
# Flailing can score far below the floor, which would flatten the part of the plot that matters.
LOWEST_SCORE = -0.1
HEADROOM = 0.08
PANEL_INCHES = (3.3, 2.6)
HEADLINE_PANEL_WIDTH = 2.4
MAX_COLUMNS = 3
# Of a legend: the characters in an inch, those that an entry's sample of its line takes, and the height of a line.
LEGEND_CHARACTERS, SAMPLE_CHARACTERS, LEGEND_LINE_INCHES = 12, 6, 0.21
GUIDE = {"color": "0.45", "linewidth": 0.8, "linestyle": ":"}

# Positions on the x axis, and the seeds' values at each.
Band = tuple[list[float], list[list[float]]]


def learning_curves(comparison: Comparison, unit: str) -> Figure | None:
    if not comparison:
        return None
    columns = min(len(comparison), MAX_COLUMNS)
    figure, panels = _panels(-(-len(comparison) // columns), columns)
    colours = _colours({name for methods in comparison.values() for name in methods})
    for panel, (problem, methods) in zip(panels.flat, comparison.items(), strict=False):
        _draw_curves(panel, methods, unit, colours)
        panel.set(title=str(problem).replace(" from ", "\nfrom "), ylabel="Score")
    for unused in panels.flat[len(comparison) :]:
        unused.remove()
    return _finish(figure)


def headline(comparison: Comparison) -> Figure | None:
    """LookaheadFAIL against GAIL on the bundled demonstrations: steps above, seconds below."""
    needed = {"LookaheadFAIL", BASELINE}
    problems = [Problem(task, episodes_of(task).bundled) for task in HEADLINE_TASKS]
    problems = [problem for problem in problems if needed <= set(comparison.get(problem, ()))]
    if not problems:
        return None
    figure, panels = _panels(len(AXIS_NAMES), len(problems), width=HEADLINE_PANEL_WIDTH)
    for problem, column in zip(problems, panels.T, strict=True):
        column[0].set_title(name_of(problem.task))
        shown = {name: traces for name, traces in comparison[problem].items() if name in needed | {"GAIL-SAC"}}
        for unit, panel in zip(AXIS_NAMES, column, strict=True):
            _draw_curves(panel, shown, unit, COLOURS)
    for panel in panels[:, 0]:
        panel.set_ylabel("Score (1 = expert)")
    return _finish(figure)


def _draw_curves(panel: Axes, methods: dict[str, list[Trace]], unit: str, colours: dict) -> None:
    for name, traces in methods.items():
        style = {"color": colours[name], "label": name, "linestyle": "--" if "sees actions" in name else "-"}
        separate_runs = all(trace.budgets for trace in traces)
        spent, scores = (_by_budget if separate_runs else _along_the_way)(traces, unit)
        if spent[-1] == 0:  # Behaviour cloning takes no steps.
            panel.axhline(np.median(scores), **style)
        else:
            _draw_band(panel, spent, scores, marker="o" if separate_runs else "", **style)
    panel.axhline(TARGET_SCORE, **GUIDE)
    _log_axis(panel, AXIS_NAMES[unit])
    panel.set_ylim(LOWEST_SCORE, max(1.0, panel.dataLim.y1) + HEADROOM)


def _along_the_way(traces: list[Trace], unit: str) -> Band:
    """Every seed's score by the time that the median seed came to each evaluation."""
    evaluations = group_by((point for trace in traces for point in trace.points), lambda point: point["steps"])
    spent = sorted(_median(points, unit) for points in evaluations.values())
    return spent, [[trace.score_at(unit, amount) for trace in traces] for amount in spent]


def _by_budget(traces: list[Trace], unit: str) -> Band:
    pairs = (pair for trace in traces for pair in zip(trace.budgets, trace.points, strict=True))
    columns = [[point for _, point in seeds] for seeds in group_by(pairs, lambda pair: pair[0] or 0).values()]
    columns.sort(key=lambda points: _median(points, unit))
    return [_median(points, unit) for points in columns], [[point["score"] for point in points] for points in columns]


def _median(points: list[Point], unit: str) -> float:
    return float(np.median([point[unit] for point in points]))


def figure_3(results: list[Result]) -> Figure | None:
    """The paper's Figure 3: above, more demonstrations at one budget; below, more steps with all 25."""
    results = [result for result in results if _belongs_in_figure_3(result)]
    if not results:
        return None
    figure, panels = _panels(2, len(PAPER_TASKS))
    colours = _colours({label(result.run) for result in results})
    for task, (above, below) in zip(PAPER_TASKS, panels.T, strict=True):
        runs = [result for result in results if result.run.task == task]
        most = [result for result in runs if result.run.n_demonstrations == PAPER_DEMONSTRATIONS[-1]]
        fewer = [result for result in runs if result not in most]
        budget = max((result.run.budget for result in fewer or most), default=0)
        _draw_finals(above, task, [r for r in runs if r.run.budget == budget], "n_demonstrations", colours)
        above.set(title=name_of(task), xlabel=f"Demonstrations ({budget:,} steps)", xticks=PAPER_DEMONSTRATIONS)
        _draw_finals(below, task, most, "budget", colours)
        _log_axis(below, f"Environment steps ({PAPER_DEMONSTRATIONS[-1]} demonstrations)")
    return _finish(figure)


def _belongs_in_figure_3(result: Result) -> bool:
    run = result.run
    return run.task in PAPER_TASKS and bool(run.budget) and not (run.stop_at_target or run.file or run.options)


def _draw_finals(panel: Axes, task: str, results: list[Result], axis: str, colours: dict) -> None:
    measure = "success" if task == FETCH else "return"
    for name, of_method in group(results, label).items():
        columns = group(of_method, lambda run: getattr(run, axis))
        values = [[result.final[measure] for result in seeds] for seeds in columns.values()]
        _draw_band(panel, list(columns), values, color=colours[name], label=name, marker="o")
    if measure == "return":
        panel.axhline(bundled_reference(task, episodes_of(task).final).expert, label="Expert", **GUIDE)
    panel.set_ylabel(measure.capitalize())


def _draw_band(panel: Axes, x: list[float], values: list[list[float]], **style: object) -> None:
    """The median over seeds, in a band from the worst seed to the best."""
    low, median, high = np.array([np.quantile(seeds, [0, 0.5, 1]) for seeds in values]).T
    panel.plot(x, median, markersize=4, **style)
    panel.fill_between(x, low, high, color=style["color"], alpha=0.18, linewidth=0)


def _colours(names: set[str]) -> dict:
    spare = islice(cycle(colormaps["tab20b"].colors), 0, None, 3)  # Neighbours are shades of one hue.
    return {name: COLOURS.get(name) or next(spare) for name in sorted(names)}


def _panels(rows: int, columns: int, width: float = PANEL_INCHES[0]) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(width * columns, PANEL_INCHES[1] * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def _log_axis(panel: Axes, name: str) -> None:
    panel.set(xscale="log", xlabel=name)
    # Whole decades, so that there are always two labelled ticks.
    low, high = np.log10(panel.dataLim.intervalx.clip(0.1) if np.isfinite(panel.dataLim.intervalx).all() else [1, 10])
    panel.set_xlim(10 ** np.floor(low) / 1.2, 10 ** np.ceil(high) * 1.2)
    panel.xaxis.set_major_formatter(lambda x, _: EngFormatter(sep="")(x) if x >= 1 else f"{x:g}")
    panel.xaxis.set_minor_formatter(NullFormatter())


def _finish(figure: Figure) -> Figure:
    entries = {}
    for panel in figure.axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.title.set_fontsize("medium")
        entries |= {name: handle for handle, name in zip(*panel.get_legend_handles_labels(), strict=True)}
    _add_legend(figure, entries)
    return figure


def _add_legend(figure: Figure, entries: dict[str, Artist]) -> None:
    """Below the panels, which keep their size however many long names there are."""
    title = "Median over seeds; bands span the worst to the best"
    longest = max(map(len, entries)) + SAMPLE_CHARACTERS
    width = max(figure.get_figwidth(), max(longest, len(title)) / LEGEND_CHARACTERS)
    columns = min(MAX_COLUMNS, max(1, int(width * LEGEND_CHARACTERS / longest)))
    lines = 1 + -(-len(entries) // columns)
    figure.set_size_inches(width, figure.get_figheight() + lines * LEGEND_LINE_INCHES)
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False, title=title)
