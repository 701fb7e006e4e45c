"""Learns to run from ``cheetah_capture.csv``, and writes a GIF: the recording on the left, the learner on the right.

Rendering needs OpenGL. With no screen, set ``MUJOCO_GL=osmesa`` or ``MUJOCO_GL=egl``.
"""

import argparse
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
from PIL import Image, ImageDraw

from sb3_fail import Demonstrations, LookaheadFAIL
from sb3_fail.evaluation import evaluate

TASK, STEPS = "HalfCheetah-v5", 10_000
WIDTH, HEIGHT, PIXELS_A_METRE = 240, 150, 100
SECONDS, N_COLOURS = 3, 32


def recorded_frames(recording: Demonstrations, body: gym.Env) -> Iterator[Image.Image]:
    """For each of the environment's steps, the last row so far, as a stick figure."""
    model, data = body.model, mujoco.MjData(body.model)
    for now in np.arange(0, recording.times[0][-1], body.dt):
        data.qpos[1:] = recording.episodes[0][np.searchsorted(recording.times[0], now + body.dt / 2) - 1, :-1]
        mujoco.mj_kinematics(model, data)
        # Each body begins at its joint. A toe is as far past the middle of its foot.
        tips = {name: 2 * data.geom(name).xpos - data.body(name).xpos for name in ("bfoot", "ffoot")}
        legs = [
            [data.body(leg + part).xpos for part in ("thigh", "shin", "foot")] + [tips[leg + "foot"]] for leg in "bf"
        ]
        frame = Image.new("RGB", (WIDTH, HEIGHT), "white")
        pen = ImageDraw.Draw(frame)
        for chain in *legs, [legs[0][0], legs[1][0], data.geom("head").xpos]:
            points = [(WIDTH / 2 + PIXELS_A_METRE * x, HEIGHT - 12 - PIXELS_A_METRE * z) for x, _, z in chain]
            pen.line(points, "grey", 2)
            for x, y in points:
                pen.ellipse((x - 3, y - 3, x + 3, y + 3), "firebrick")
        yield frame


def learner_frames(model: LookaheadFAIL, env: gym.Env) -> Iterator[Image.Image]:
    observation, _ = env.reset(seed=0)
    while True:
        yield Image.fromarray(env.render())
        observation = env.step(model.predict(observation, deterministic=True)[0])[0]


def write_gif(path: Path, recording: Demonstrations, model: LookaheadFAIL, env: gym.Env) -> None:
    frames, dt = [], env.unwrapped.dt
    pairs = zip(recorded_frames(recording, env.unwrapped), learner_frames(model, env), strict=False)
    for left, right in islice(pairs, round(SECONDS / dt)):
        ImageDraw.Draw(left).text((6, 4), "The recording: a CSV with no actions", "black")
        ImageDraw.Draw(right).text((6, 4), f"Learned in {model.num_timesteps:,} steps", "white")
        frames.append(np.hstack([left, right]))
    # One palette for all the frames, which would otherwise flicker.
    palette = Image.fromarray(np.vstack(frames[::10])).quantize(N_COLOURS, Image.Quantize.MAXCOVERAGE, kmeans=3)
    first, *rest = (Image.fromarray(each).quantize(palette=palette, dither=Image.Dither.NONE) for each in frames)
    path.parent.mkdir(parents=True, exist_ok=True)
    first.save(path, save_all=True, append_images=rest, duration=1000 * dt, loop=0)


def filming() -> gym.Env:
    """It renders once, so that a missing OpenGL shows before training."""
    env = gym.make(TASK, render_mode="rgb_array", camera_name="track", width=WIDTH, height=HEIGHT)
    camera = env.unwrapped.model.camera("track")
    camera.fovy = 30
    camera.poscom0[2] -= 0.3
    env.reset()
    env.render()
    return env


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.watch", description=__doc__)
    parser.add_argument("out", type=Path, help="the GIF to write")
    out, table = parser.parse_args().out, Path(__file__).with_name("cheetah_capture.csv")
    with filming() as env:
        recording = Demonstrations.load(table, time_unit="s", coordinates=range(9))
        model = LookaheadFAIL("MlpPolicy", TASK, recording, seed=0).learn(STEPS, progress_bar=True)
        evaluation = evaluate(model, TASK, n_episodes=3)
        print(f"{evaluation.verdict}\nMean return: {evaluation.played.returns.mean():.0f}")
        write_gif(out, recording, model, env)
    print(f"Open {out} to watch it.")


if __name__ == "__main__":
    main()
