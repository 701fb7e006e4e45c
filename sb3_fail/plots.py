"""Plots of an evaluation and of training. Each draws on the axes or figure that it is given."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from sb3_fail.demonstrations.coordinates import coordinates
from sb3_fail.evaluation import Evaluation
from sb3_fail.experience.batches import Episode, count_rows, parts
from sb3_fail.lookahead.yardstick import IMITATED

LEARNER, EXPERT, FLOOR = "tab:orange", "tab:blue", "0.55"
MAX_COORDINATES, COLUMNS, N_FRAMES = 12, 4, 8
# So many episodes are drawn, or fewer of a gait, whose lines cross all the time.
MAX_EPISODES, GAIT_EPISODES = 10, 2
# Of a motion that repeats more than twice this many times, only this many cycles are drawn.
N_CYCLES = 4
CURVES = {"score": "score of greedy play", "game_value": "value of each stage's game"}
TEXT_WIDTH = 135


def plot_score(evaluation: Evaluation, axes: Axes) -> None:
    """The floor, the learner and the expert on one scale."""
    axes.axvspan(IMITATED, 1, color="tab:green", alpha=0.12, linewidth=0)
    axes.axhline(0, color=FLOOR, linewidth=1, zorder=0)
    marks = (0, FLOOR, "floor", -20), (1, EXPERT, "expert", -20), (evaluation.score, LEARNER, "learner", 11)
    for place, colour, label, offset in marks:
        axes.plot(place, 0, "o", color=colour, markersize=13)
        text = f"{label} {place:.2f}" if label == "learner" else f"{label} {place}"
        axes.annotate(text, (place, 0), (0, offset), textcoords="offset points", ha="center", color=colour, size=11)
    axes.annotate("imitated", ((IMITATED + 1) / 2, 0), (0, -20), textcoords="offset points", ha="center", color="green")
    axes.set(xlim=(-0.05, 1.05), ylim=(-1, 1))
    axes.set_axis_off()


def plot_distances(evaluation: Evaluation, axes: Axes) -> None:
    """The distance to the expert at each step, beside what held-out expert episodes get."""
    axes.plot(evaluation.learner, color=LEARNER, label="learner", linewidth=1)
    if evaluation.expert is not None:
        axes.plot(evaluation.expert, color=EXPERT, label="held-out expert", linewidth=1)
    axes.set(title="Distance to the nearest demonstration", xlabel="step", ylabel="deviations per coordinate")
    axes.set_ylim(bottom=0)
    axes.legend()


def plot_learning_curve(history: Sequence[dict[str, float]], axes: Axes) -> None:
    """From a model's ``history``."""
    for name, label in CURVES.items():
        if points := [(entry["timesteps"], entry[name]) for entry in history if name in entry]:
            axes.plot(*zip(*points, strict=True), ".-", color=LEARNER if not axes.lines else FLOOR, label=label)
    axes.set(title="During training", xlabel="environment steps")
    axes.set_ylim(bottom=0)
    if axes.lines:
        axes.legend()


def plot_coordinates(evaluation: Evaluation, figure: Figure | SubFigure) -> None:
    """Episodes of the learner and the expert, one panel for each coordinate, the worst first."""
    shown = _shown(evaluation)
    grid = figure.subplots(math.ceil(len(shown) / COLUMNS), min(len(shown), COLUMNS), squeeze=False).ravel()
    steps = _few_cycles(evaluation)
    n_episodes = MAX_EPISODES if steps is None else GAIT_EPISODES
    sides = (evaluation.demonstrations.episodes, EXPERT, "expert"), (evaluation.played.episodes, LEARNER, "learner")
    for episodes, colour, label in sides:
        for number, episode in enumerate(episodes[:n_episodes]):
            values, times = coordinates(episode), np.arange(count_rows(episode))
            if steps is not None:
                # Of a short episode or clip, the end is drawn.
                times = times[max(min(steps.start, len(times) - len(steps)), 0) :][: len(steps)]
            for axes, column in zip(grid, shown, strict=False):
                x = times if steps is None else times - times[0]
                axes.plot(
                    x, values[times, column], color=colour, alpha=0.7, linewidth=1, label=None if number else label
                )
    for axes, column in zip(grid, shown, strict=False):
        title = f"{evaluation.names[column]}: off by {evaluation.mismatches[column]:.2f}"
        axes.set_title(title, fontsize="medium", parse_math=False)
    for axes in grid[len(shown) :]:
        axes.remove()
    grid[0].legend(fontsize="small")
    figure.suptitle("The coordinates that differ most, in deviations", fontsize="large")
    figure.supxlabel("step" if steps is None else f"steps of {N_CYCLES} cycles, from mid-episode", fontsize="medium")


def _shown(evaluation: Evaluation) -> list[int]:
    return evaluation.worst[:MAX_COORDINATES]


def _few_cycles(evaluation: Evaluation) -> range | None:
    """The steps of a few cycles from the middle of an episode, if the expert's motion repeats many times."""
    values = coordinates(max(evaluation.demonstrations.episodes, key=count_rows)).astype(float)
    values = values[:, values.std(0) > 0]
    power = (abs(np.fft.rfft((values - values.mean(0)) / values.std(0), axis=0)) ** 2).sum(1)
    longest = max(map(count_rows, [values, *evaluation.played.episodes]))
    period = len(values) / max(int(power.argmax()), 1)
    if 2 * N_CYCLES * period > longest or 2 * period > len(values):
        return None
    return range(longest // 2, longest // 2 + math.ceil(N_CYCLES * period))


def plot_frames(evaluation: Evaluation, figure: Figure | SubFigure) -> None:
    """Pictures from an episode of the expert, and from one of the learner where it observes pictures too."""
    films = _films(evaluation)
    grid = figure.subplots(len(films), min(N_FRAMES, max(map(len, films.values()))), squeeze=False)
    for row, (label, frames) in zip(grid, films.items(), strict=True):
        for axes, step in zip(row, np.linspace(0, len(frames) - 1, len(row)).round().astype(int), strict=True):
            frame = np.moveaxis(frames[step], int(np.argmin(frames.shape[1:])), -1)
            axes.imshow(frame if frame.shape[-1] == 3 else frame[..., -1], cmap="gray", vmin=0, vmax=255)
            axes.set(xticks=[], yticks=[], xlabel=f"frame {step}")
        row[0].set_ylabel(label)


def _films(evaluation: Evaluation) -> dict[str, np.ndarray]:
    sides = {"expert": evaluation.recording.episodes[0], "learner": evaluation.played.episodes[0]}
    return {label: frames for label, episode in sides.items() if (frames := _pictures(episode)) is not None}


def _pictures(episode: Episode) -> np.ndarray | None:
    return next((array for array in parts(episode).values() if array.ndim == 4 and array.dtype == np.uint8), None)


def report(evaluation: Evaluation, history: Sequence[dict[str, float]] = ()) -> Figure:
    """The verdict, and under it all the plots."""
    headline, *findings = evaluation.verdict.splitlines()
    lines = [line for finding in findings for line in textwrap.wrap(finding, TEXT_WIDTH)]
    heights = {"verdict": 0.5 + 0.21 * len(lines), "score": 0.9, "frames": 1.8 * len(_films(evaluation)), "curves": 2.8}
    if not isinstance(episode := evaluation.played.episodes[0], np.ndarray) or _pictures(episode) is None:
        heights["coordinates"] = 0.7 + 1.8 * math.ceil(len(_shown(evaluation)) / COLUMNS)
    heights = {name: height for name, height in heights.items() if height}
    figure = Figure(figsize=(12, sum(heights.values())), layout="constrained")
    subfigures = figure.subfigures(len(heights), height_ratios=list(heights.values()), squeeze=False)[:, 0]
    rows = dict(zip(heights, subfigures, strict=True))
    top, colour = 1 - 0.1 / heights["verdict"], "green" if evaluation.imitated else "firebrick"
    rows["verdict"].text(0.01, top, headline, size=15, weight="bold", color=colour, va="top")
    rows["verdict"].text(0.01, 0, "\n".join(lines), size=11, va="bottom", linespacing=1.3, parse_math=False)
    plot_score(evaluation, rows["score"].subplots())
    left, *right = rows["curves"].subplots(1, 2 if history else 1, squeeze=False)[0]
    plot_distances(evaluation, left)
    for axes in right:
        plot_learning_curve(history, axes)
    for name, plot in ("frames", plot_frames), ("coordinates", plot_coordinates):
        if name in rows:
            plot(evaluation, rows[name])
    return figure
