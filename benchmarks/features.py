"""CPU seconds of each feature, through the API and through the command, at the usual size and ten times it.

The API is timed in this process, whose imports are done but for those that a feature makes on first use. A command is
a process of its own, and its seconds include all its imports.
"""

import argparse
import contextlib
import io
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch as th

from benchmarks import ledger
from sb3_fail import Demonstrations, LookaheadFAIL
from sb3_fail.cli import NOT_IMITATED
from sb3_fail.demonstrations.bundled import bundled
from sb3_fail.demonstrations.flaws import find_flaws
from sb3_fail.evaluation import evaluate
from sb3_fail.export import to_onnx
from sb3_fail.plots import report
from sb3_fail.rollouts.playing import play

RUNNER, SWING = "HalfCheetah-v5", "Pendulum-v1"
N_LOGGED, N_FRAMES, N_EPISODES, PIXELS = 20_000, 1000, 10, 96


class Case(NamedTuple):
    """The same work in two ways. Without words, the command has no counterpart."""

    size: str
    api: Callable[[], Any]
    words: str | None


def _episodes(scale: int) -> np.ndarray:
    """The bundled ones, repeated with a little noise."""
    episodes = np.tile(bundled(gym.spec(RUNNER)).episodes, (scale, 1, 1))
    return np.random.default_rng(0).normal(episodes, 1e-3)


def _recording(episodes: np.ndarray, words: str, **options: Any) -> Case:
    """The API reads a CSV and gets ready to train on it. The command inspects it."""
    number, row = np.indices(episodes.shape[:2]).reshape(2, -1, 1)
    columns = np.hstack([number, 0.05 * row, episodes.reshape(len(row), -1)])
    header = ",".join(["episode", "time", *(f"x{index}" for index in range(episodes.shape[2]))])
    np.savetxt("recording.csv", columns, "%.6g", ",", header=header, comments="")
    return Case(
        f"{len(episodes):,} of {episodes.shape[1]:,} rows",
        lambda: LookaheadFAIL("MlpPolicy", RUNNER, Demonstrations.load("recording.csv", **options)).learn(0),
        f"inspect recording.csv {words}",
    )


def table(scale: int) -> Case:
    return _recording(_episodes(scale), "")


def motion_capture(scale: int) -> Case:
    return _recording(_episodes(scale)[..., :9], "--time-unit s --coordinates 0:9", time_unit="s", coordinates=range(9))


def clips(scale: int) -> Case:
    return _recording(_episodes(scale)[:, 1:].reshape(100 * scale, 100, -1), "--clips", clips=True)


def video(scale: int) -> Case:
    import av

    picture = np.kron(np.random.default_rng(0).integers(256, size=(8, 8, 3)), np.ones((PIXELS // 8, PIXELS // 8, 1)))
    with av.open("film.mp4", "w") as file:
        stream = file.add_stream("libx264", 20, {"preset": "ultrafast"}, width=PIXELS, height=PIXELS)
        for shift in range(N_FRAMES * scale):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.uint8(np.roll(picture, shift, 1)), "rgb24")))
        file.mux(stream.encode())
    return Case(f"{N_FRAMES * scale:,} frames", lambda: Demonstrations.load("film.mp4"), "inspect film.mp4")


@cache
def _log(scale: int) -> str:
    """Random play, repeated."""
    env, actions = gym.make(SWING), []
    env.action_space.seed(0)
    episodes = np.array(play(lambda _: actions.append(a := env.action_space.sample()) or a, env, 20, 0).episodes)
    steps = {"observations": episodes[:, :-1], "actions": np.array(actions), "next_observations": episodes[:, 1:]}
    flat = {name: np.resize(array, (N_LOGGED * scale, array.shape[-1])) for name, array in steps.items()}
    np.savez(path := f"log{scale}.npz", **flat)
    return path


@cache
def _saved(scale: int) -> tuple[LookaheadFAIL, str]:
    """A model that holds ``N_LOGGED`` steps and the bundled demonstrations, each so many times over."""
    demos = Demonstrations(bundled(gym.spec(SWING)).episodes * scale)
    model = LookaheadFAIL("MlpPolicy", SWING, demos, seed=0, model_updates=1, policy_updates=1)
    model.add_experience(_log(scale)).learn(1000).save(path := f"model{scale}.zip")
    return model, path


def add_experience(scale: int) -> Case:
    """The command then takes one step, and evaluates one episode."""
    model, log = LookaheadFAIL("MlpPolicy", SWING, seed=0), _log(scale)
    words = f"train {SWING} --experience {log} --steps 1 --episodes 1 --out run{scale}"
    return Case(f"{N_LOGGED * scale:,} steps", lambda: model.add_experience(log), words)


def save_and_load(scale: int) -> Case:
    model, path = _saved(scale)
    return Case(f"{N_LOGGED * scale:,} steps", lambda: (model.save(path), LookaheadFAIL.load(path)), None)


def inspect(scale: int) -> Case:
    """Of a checkpoint."""
    model, path = _saved(scale)
    return Case(f"{len(model.demonstrations)} episodes", lambda: find_flaws(model.demonstrations), f"inspect {path}")


def evaluation(scale: int) -> Case:
    """With the report."""
    (model, path), n = _saved(1), N_EPISODES * scale
    return Case(
        f"{n} episodes",
        lambda: report(evaluate(model, SWING, n_episodes=n), model.history).savefig(io.BytesIO()),
        f"eval {path} --env {SWING} --episodes {n} --plot report.png --overwrite",
    )


def export(scale: int) -> Case:
    model, path = _saved(scale)
    words = f"export {path} --out policy.onnx --overwrite"
    return Case(f"{N_LOGGED * scale:,} steps", lambda: to_onnx(model, "policy.onnx"), words)


FEATURES = {
    each.__name__: each
    for each in (table, motion_capture, clips, video, add_experience, save_and_load, inspect, evaluation, export)
}


def measure(feature: str, scale: int, folder: str) -> dict[str, Any]:
    home = os.getcwd()
    os.chdir(folder)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            case, started = FEATURES[feature](scale), time.process_time()
            case.api()
        api = round(time.process_time() - started, 2)
        return {"size": case.size, "api": api, "command": case.words and _command_seconds(case.words)}
    finally:
        os.chdir(home)


def _command_seconds(words: str) -> float:
    before = sum(os.times()[2:4])
    done = subprocess.run([sys.executable, "-m", "sb3_fail", *words.split()], capture_output=True, text=True)
    if done.returncode not in (0, NOT_IMITATED):
        raise RuntimeError(done.stderr)
    return round(sum(os.times()[2:4]) - before, 2)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.features", description=__doc__)
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=list(FEATURES))
    parser.add_argument("--scales", nargs="+", type=int, default=[1, 10])
    ledger.add_option(parser, "features.json")
    args = parser.parse_args()
    th.set_num_threads(1)
    done = ledger.Ledger(args.results)
    print("| Feature | Size | API | Command |\n|---|---|---|---|")
    with TemporaryDirectory() as folder:
        for feature, scale in product(args.features, args.scales):
            found = done.get(f"{feature}, {scale}", partial(measure, feature, scale, folder))
            print(f"| {feature} | {found['size']} | {found['api']} | {found['command'] or ''} |", flush=True)


if __name__ == "__main__":
    main()
