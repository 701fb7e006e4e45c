"""Plots of an evaluation and of training. Each draws on the axes or figure that it is given."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from sb3_fail.demonstrations.coordinates import coordinate_names, coordinates
from sb3_fail.evaluation import Evaluation

LEARNER, EXPERT = "tab:orange", "tab:blue"
MAX_COORDINATES, MAX_EPISODES, COLUMNS = 24, 10, 4
CURVES = {"distance": "running average", "best_distance": "best so far", "game_value": "each step's game"}


def plot_distances(evaluation: Evaluation, axes: Axes) -> None:
    """The distance to the expert at each step, beside what held-out expert episodes get."""
    axes.plot(evaluation.learner, color=LEARNER, label="learner")
    if evaluation.expert is not None:
        axes.plot(evaluation.expert, color=EXPERT, label="held-out expert")
    axes.set(title="Distance to the nearest demonstration", xlabel="step", ylabel="deviations per coordinate")
    axes.set_ylim(bottom=0)
    axes.legend()


def plot_learning_curve(history: Sequence[dict[str, float]], axes: Axes) -> None:
    """The witness during training, from a model's ``history``."""
    for name, label in CURVES.items():
        if points := [(entry["timesteps"], entry[name]) for entry in history if name in entry]:
            axes.plot(
                *zip(*points, strict=True), ".-", color="0.2" if name == "best_distance" else LEARNER, label=label
            )
    axes.set(title="Distance to the expert during training", xlabel="environment steps")
    axes.set_ylim(bottom=0)
    if axes.lines:
        axes.legend()


def plot_coordinates(evaluation: Evaluation, figure: Figure | SubFigure) -> None:
    """Episodes of the learner and the expert, one panel for each of the first coordinates. Images show their mean."""
    names = coordinate_names(evaluation.demonstrations)[:MAX_COORDINATES]
    grid = figure.subplots(math.ceil(len(names) / COLUMNS), min(len(names), COLUMNS), squeeze=False).ravel()
    sides = (evaluation.demonstrations.episodes, EXPERT, "expert"), (evaluation.played.episodes, LEARNER, "learner")
    for episodes, colour, label in sides:
        for number, episode in enumerate(episodes[:MAX_EPISODES]):
            for axes, values in zip(grid[: len(names)], coordinates(episode).T, strict=False):
                axes.plot(values, color=colour, alpha=0.6, linewidth=0.8, label=None if number else label)
    for axes, name in zip(grid, names, strict=False):
        axes.set_title(name, fontsize="medium", parse_math=False)
    for axes in grid[len(names) :]:
        axes.remove()
    grid[0].legend(fontsize="small")
    figure.supxlabel("step", fontsize="medium")


def report(evaluation: Evaluation, history: Sequence[dict[str, float]] = ()) -> Figure:
    """All three plots in one figure."""
    n_rows = math.ceil(min(len(coordinate_names(evaluation.demonstrations)), MAX_COORDINATES) / COLUMNS)
    heights = 3.5, 0.5 + 2 * n_rows
    figure = Figure(figsize=(12, sum(heights)), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=heights, squeeze=False)[:, 0]
    left, right = top.subplots(1, 2)
    plot_distances(evaluation, left)
    plot_learning_curve(history, right)
    plot_coordinates(evaluation, bottom)
    return figure
