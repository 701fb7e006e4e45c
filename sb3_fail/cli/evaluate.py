"""``sb3-fail eval``, and the summary that ends ``sb3-fail train``."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from sb3_fail.cli import NOT_IMITATED, inputs
from sb3_fail.cli.film import film
from sb3_fail.cli.runs import Run
from sb3_fail.common.task import step_seconds
from sb3_fail.demonstrations import Demonstrations
from sb3_fail.evaluation import UNSEEN, evaluate, play_floor
from sb3_fail.files import atomic_write
from sb3_fail.plots import report
from sb3_fail.rollouts.playing import Played, play

# By default about this many steps are played, within limits on the episodes.
STEPS, FEWEST_EPISODES, MOST_EPISODES = 10_000, 10, 100


def run(args: Namespace) -> int:
    for path in args.plot, args.film:
        inputs.refuse_to_replace(path, args.overwrite)
    file = inputs.open_checkpoint(args.run)
    given = inputs.read_demonstrations(args.demonstrations, args)
    demos = given or file.demonstrations()
    if demos is None and args.plot is not None:
        raise ValueError("A plot needs demonstrations, and the checkpoint holds none. Pass --demonstrations.")
    env_id, env_kwargs = _environment(args)
    env_kwargs, horizon = inputs.rendering(env_kwargs, inputs.is_video(demos)), file.plain_attributes()["horizon"]
    env = inputs.make_env(env_id, env_kwargs, horizon=horizon)
    model = inputs.load_model(args.run, args.allow_pickle, env=env)
    if args.film is not None:
        with inputs.make_single_env(env_id, inputs.rendering(env_kwargs, True), horizon) as filmed:
            dt = getattr(model, "dt", None) or step_seconds(env)
            film(model, filmed, _seed(args), dt, demos, args.film)
        print(f"Video: {args.film}")
    return summarise(model, env, given, args, args.plot)


def _environment(args: Namespace) -> tuple[str, dict[str, Any]]:
    """The run's own keywords hold for its own environment, however that is named."""
    folder = Run.containing(args.run)
    if args.env is None and folder is None:
        raise ValueError("A checkpoint does not name its environment. Pass --env, or the run's folder.")
    if folder is None or (args.env is not None and not folder.has_settings):
        return args.env, args.env_kwargs
    settings = folder.settings()
    env_id = args.env or settings["env"]
    if env_id.rpartition(":")[2] == settings["env"].rpartition(":")[2]:
        return env_id, folder.env_kwargs(args.env_kwargs)
    if unused := settings["env_kwargs"].keys() - args.env_kwargs.keys():
        print(f"{env_id} is made without the {', '.join(sorted(unused))} that the run gave {settings['env']}.")
    return env_id, args.env_kwargs


def _seed(args: Namespace) -> int:
    return (args.seed or 0) + UNSEEN


def summarise(model: Any, env: Any, demos: Demonstrations | None, args: Namespace, plot: Path | None) -> int:
    """Print the verdict and the returns, and draw the report. Returns the exit status."""
    n_episodes = args.episodes or int(np.clip(STEPS // model.horizon, FEWEST_EPISODES, MOST_EPISODES))
    seed, demos = _seed(args), demos or model.demonstrations
    if demos is None and getattr(model, "expert", None) is not None:
        demos = Demonstrations.record(model.expert, env, n_episodes, seed + n_episodes)
    if demos is None:
        _print_returns(play(model, env, n_episodes, seed), play_floor(env, n_episodes, seed), None)
        print("Pass --demonstrations for a verdict, and for a plot.")
        return 0
    evaluation = evaluate(model, env, demos, n_episodes, seed)
    print(evaluation.verdict)
    _print_returns(evaluation.played, evaluation.floor, demos.metadata.get("expert_return"))
    held_out = "unknown from one episode" if evaluation.expert is None else f"{np.nanmean(evaluation.expert):.3f}"
    print(f"Distance to the demonstrations: learner {np.nanmean(evaluation.learner):.3f}, held-out expert {held_out}")
    if plot is not None:
        with atomic_write(plot) as file:
            report(evaluation, model.history).savefig(file, format=plot.suffix[1:] or "png")
        print(f"Plots: {plot}")
    return 0 if evaluation.imitated else NOT_IMITATED


def _print_returns(played: Played, floor: Played, expert: float | None) -> None:
    learner, lowest = played.returns.mean(), floor.returns.mean()
    recorded = "not recorded" if expert is None else f"{expert:.2f}"
    print(
        f"Mean return of {len(played.episodes)} episodes: learner {learner:.2f}, expert {recorded}, floor {lowest:.2f}"
    )
    if expert is not None and expert > lowest:
        print(f"The return, from 0 at the floor to 1 at the expert: {(learner - lowest) / (expert - lowest):.2f}")
    if played.successes is not None:
        print(f"Success rate: {played.successes.mean():.0%}")
