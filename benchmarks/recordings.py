"""LookaheadFAIL on the bundled demonstrations, spoilt as real recordings are."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial

import gymnasium as gym
import numpy as np
from scipy import ndimage
from scipy.interpolate import CubicSpline

from benchmarks import experts, ledger
from benchmarks.grids import SEEDS
from benchmarks.scoring import Evaluator
from sb3_fail import Demonstrations, LookaheadFAIL
from sb3_fail.demonstrations.bundled import bundled
from sb3_fail.evaluation import evaluate
from sb3_fail.rollouts.playing import play

NOISE, LOST, PIXELS = 0.02, 0.05, 96


def with_idlers(task: str) -> Demonstrations:
    """Eight good episodes, a random one and a motionless one."""
    actions = gym.make(task).action_space
    actions.seed(0)
    odd = [play(policy, task, 1, 0).episodes[0] for policy in (lambda _: actions.sample(), lambda _: 0 * actions.low)]
    return Demonstrations([*bundled(gym.spec(task)).episodes[:8], *odd], False)


def with_pauses(task: str, n_steps: int = 40) -> Demonstrations:
    expert, episodes = experts.load(task), []
    for seed in range(10):
        waits = iter([0.0] * n_steps)
        episodes += play(lambda x, waits=waits: next(waits, 1.0) * expert(x), task, 1, seed).episodes
    return Demonstrations(episodes, False)


def in_clips(task: str) -> Demonstrations:
    """Twenty pieces of 100 steps, from mid-episode."""
    firsts = np.random.default_rng(0).integers(200, 900, 20)
    episodes = bundled(gym.spec(task)).episodes * 2
    return Demonstrations([each[first : first + 101] for each, first in zip(episodes, firsts, strict=True)], clips=True)


def captured(task: str, fps: float) -> Demonstrations:
    """The positions and the forward speed, with noise, and with some frames lost."""
    rng, body = np.random.default_rng(0), gym.make(task).unwrapped
    episodes = np.array(bundled(gym.spec(task)).episodes, float)[..., : body.model.nq]
    steps = body.dt * np.arange(episodes.shape[1])
    frames = CubicSpline(steps, episodes, axis=1)(np.arange(0, steps[-1], 1 / fps))
    frames = rng.normal(frames, NOISE * episodes.std((0, 1)))
    frames[:, 1:][rng.random(frames[:, 1:].shape[:2]) < LOST] = np.nan
    return Demonstrations(list(frames), fps=fps, coordinates=range(body.model.nq))


def filming(task: str) -> gym.Env:
    """Small pictures from a camera that follows, with no shadows or reflections, over a floor that lasts."""
    env = gym.make(task, render_mode="rgb_array", camera_name="track", width=PIXELS, height=PIXELS)
    model, quality = env.unwrapped.model, env.unwrapped.model.vis.quality
    quality.offsamples, quality.numslices, quality.numstacks, quality.numquads = 0, 8, 4, 1
    model.light_castshadow[:] = model.mat_reflectance[:] = 0
    model.geom_size[0, :2] *= 6
    model.mat_texrepeat[model.geom_matid[0]] *= 6
    return env


def filmed(task: str, shift: float = 0.0, brightness: float = 1.0) -> Demonstrations:
    """Two H.264 videos, with a frame for each step. They are shifted down and right by a share of the frame."""
    import av

    expert = experts.load(task)
    with filming(task) as env, tempfile.TemporaryDirectory() as folder:
        for seed in range(2):
            with av.open(f"{folder}/{seed}.mp4", "w") as file:
                stream = file.add_stream("libx264", rate=round(1 / env.unwrapped.dt), width=PIXELS, height=PIXELS)
                observation, _ = env.reset(seed=seed)
                for _ in range(env.spec.max_episode_steps + 1):
                    moved = ndimage.shift(
                        brightness * env.render(), np.round([shift * PIXELS] * 2 + [0]), None, 0, "nearest"
                    )
                    frame = av.VideoFrame.from_ndarray(moved.clip(0, 255).astype(np.uint8), format="rgb24")
                    file.mux(stream.encode(frame))
                    observation = env.step(expert(observation))[0]
                file.mux(stream.encode())
        return Demonstrations.load(folder)


# Each has a task, how its recording is made, and a budget.
CASES: dict[str, tuple[str, Callable[[str], Demonstrations], int]] = {
    "idlers": ("HalfCheetah-v5", with_idlers, 10_000),
    "pauses": ("HalfCheetah-v5", with_pauses, 10_000),
    "clips": ("Hopper-v5", in_clips, 20_000),
    "captured-cheetah": ("HalfCheetah-v5", partial(captured, fps=10), 15_000),
    "captured-hopper": ("Hopper-v5", partial(captured, fps=30), 25_000),
    "captured-walker": ("Walker2d-v5", partial(captured, fps=30), 50_000),
    "video-cheetah": ("HalfCheetah-v5", filmed, 30_000),
    "video-shifted": ("HalfCheetah-v5", partial(filmed, shift=0.05, brightness=1.2), 30_000),
    "video-hopper": ("Hopper-v5", filmed, 60_000),
}


def run(case: str, seed: int) -> dict[str, float]:
    task, record, budget = CASES[case]
    demos, started = record(task), time.process_time()
    with filming(task) if demos.video else gym.make(task) as env:
        model = LookaheadFAIL("MlpPolicy", env, demos, seed=seed).learn(budget)
    seconds = time.process_time() - started
    found = {"true_score": Evaluator(task).evaluate(model, 10)["score"], "score": evaluate(model, task, None, 5).score}
    return {name: round(value, 3) for name, value in (found | {"cpu_seconds": seconds}).items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recordings", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS[:3])
    ledger.add_option(parser, "recordings.json")
    options = parser.parse_args()
    done = ledger.Ledger(options.results)
    for case in options.cases:
        found = [done.get(str(seed), partial(run, case, seed), group=case) for seed in options.seeds]
        medians = {name: statistics.median(each[name] for each in found) for name in found[0]}
        print(case, f"({len(found)} seeds)", medians, flush=True)


if __name__ == "__main__":
    main()
