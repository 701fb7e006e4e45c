"""``sb3-fail eval``, and the summary that ends ``sb3-fail train``."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from sb3_fail.cli import inputs
from sb3_fail.demonstrations import Demonstrations
from sb3_fail.evaluation import evaluate, play_floor
from sb3_fail.files import atomic_write
from sb3_fail.plots import report
from sb3_fail.rollouts.playing import Played, play

# By default about this many steps are played, within limits on the episodes.
STEPS, FEWEST_EPISODES, MOST_EPISODES = 10_000, 10, 100
# Keeps evaluation from the starts that the same --seed gave in training or recording.
SEED_OFFSET = 1_000_000


def run(args: Namespace) -> None:
    if args.plot is not None:
        inputs.refuse_to_replace(args.plot, args.overwrite)
    model = inputs.load_model(args.run)
    if args.env is None and not args.run.is_dir():
        raise ValueError("A checkpoint does not name its environment. Pass --env, or the run's folder.")
    settings = vars(args) if args.env else inputs.read_settings(args.run)
    env = inputs.make_env(settings["env"], settings["env_kwargs"] | args.env_kwargs, model.n_envs)
    model.set_env(env)
    summarise(model, env, inputs.read_demonstrations(args.demonstrations, args), args, args.plot)


def summarise(model: Any, env: Any, demos: Demonstrations | None, args: Namespace, plot: Path | None) -> None:
    n_episodes = args.episodes or int(np.clip(STEPS // model.horizon, FEWEST_EPISODES, MOST_EPISODES))
    seed, demos = args.seed + SEED_OFFSET, demos or model.demonstrations
    if demos is None and getattr(model, "expert", None) is not None:
        demos = Demonstrations.record(model.expert, env, n_episodes, seed + n_episodes)
    if demos is None:
        _print_returns(play(model, env, n_episodes, seed), play_floor(env, n_episodes, seed), None)
        print("Pass --demonstrations for the distance to the expert, and for a plot.")
        return
    evaluation = evaluate(model, env, demos, n_episodes, seed)
    _print_returns(evaluation.played, play_floor(env, n_episodes, seed), demos.metadata.get("expert_return"))
    held_out = "unknown from one episode" if evaluation.expert is None else f"{np.nanmean(evaluation.expert):.3f}"
    print(f"Distance to the demonstrations: learner {np.nanmean(evaluation.learner):.3f}, held-out expert {held_out}")
    if plot is not None:
        with atomic_write(plot) as file:
            report(evaluation, model.history).savefig(file, format=plot.suffix[1:] or "png")
        print(f"Plots: {plot}")


def _print_returns(played: Played, floor: Played, expert: float | None) -> None:
    learner, lowest = played.returns.mean(), floor.returns.mean()
    recorded = "not recorded" if expert is None else f"{expert:.2f}"
    print(
        f"Mean return of {len(played.episodes)} episodes: learner {learner:.2f}, expert {recorded}, floor {lowest:.2f}"
    )
    if expert is not None and expert > lowest:
        print(f"Score, from 0 at the floor to 1 at the expert: {(learner - lowest) / (expert - lowest):.2f}")
    if played.successes is not None:
        print(f"Success rate: {played.successes.mean():.0%}")
