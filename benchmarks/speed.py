"""Seconds and peak memory of each interface, at the usual size and ten times it. Run it on an otherwise idle core."""

import argparse
import io
import os
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3 import PPO
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import ledger
from benchmarks.oracles import solve_with_highs
from benchmarks.tasks import SWIMMER, make_envs
from sb3_fail import FAIL, Demonstrations, LookaheadFAIL
from sb3_fail.algorithms.plans import Plan, Round
from sb3_fail.common.threads import VARIABLES
from sb3_fail.demonstrations.bundled import bundled
from sb3_fail.discriminators import DISCRIMINATORS, Lipschitz
from sb3_fail.evaluation import evaluate

Row = tuple[str, str]
LONG_TASK = "HalfCheetah-v5"


def best_of(function: Callable[[], object], number: int = 1, repeat: int = 3) -> float:
    return min(timeit.repeat(function, number=number, repeat=repeat)) / number


def once(function: Callable[[], object]) -> str:
    """Seconds, and the peak memory above the present. Linux only."""

    def megabytes(name: str) -> int:
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(name)) // 1024

    Path("/proc/self/clear_refs").write_text("5")
    before, started = megabytes("VmRSS"), time.perf_counter()
    function()
    return f"{time.perf_counter() - started:.3g} s, {megabytes('VmHWM') - before} MB"


def imports() -> Iterator[Row]:
    for statement in "import sb3_fail", "from sb3_fail import FAIL", "from stable_baselines3 import PPO":
        command = [sys.executable, "-c", statement]
        yield f"`{statement}`", f"{best_of(lambda c=command: subprocess.run(c, check=True), repeat=2):.2f} s"


def collection() -> Iterator[Row]:
    """A whole stage, with callbacks, propensities and the buffer, against the same steps with ready-made actions."""
    for n_envs in 1, 10:
        model = FAIL("MlpPolicy", env := make_envs(SWIMMER, n_envs), seed=0, n_rollouts=n_envs).learn(n_envs)
        model._total_timesteps, stage = 10**9, Round(range(99, 100), "uniform", 20)
        actions = np.random.default_rng(0).integers(5, size=(100, n_envs, 2))

        def ours(model: FAIL = model, stage: Round = stage) -> None:
            model.plan, model.collector.stopped = Plan([stage]), False
            model.rollout_buffer.reset()
            model._collect(stage)
            model._record_propensities(stage, model.rollout_buffer.rows)

        def bare(env=env, actions: np.ndarray = actions, n_batches: int = stage.n_rollouts // n_envs) -> None:
            for _ in range(n_batches):
                env.reset()
                for action in actions:
                    env.step(action)

        seconds = np.min([[best_of(function, repeat=1) for function in (ours, bare)] for _ in range(8)], axis=0)
        yield f"Collecting on Swimmer, {n_envs} environment(s)", f"{seconds[0] / seconds[1]:.2f} times the bare VecEnv"


def _two_samples(n: int) -> tuple[th.Tensor, th.Tensor]:
    rng = np.random.default_rng(0)
    return th.tensor(rng.random((2 * n, 10))), th.tensor(np.append(rng.dirichlet(np.ones(n)), np.full(n, -1 / n)))


def discriminators() -> Iterator[Row]:
    for name, discriminator in DISCRIMINATORS.items():
        discriminator().respond(*_two_samples(5))
        for n in 300, 3000:
            points, weights = (tensor.float() for tensor in _two_samples(n))
            yield f'"{name}", {n:,} points a side', once(lambda d=discriminator, s=(points, weights): d().respond(*s))


def linear_program() -> Iterator[Row]:
    points, weights = _two_samples(500)
    ours = best_of(lambda: Lipschitz(1.0).respond(points, weights))
    started, value = time.perf_counter(), solve_with_highs(points.numpy(), weights.numpy(), 1.0)
    highs, gap = time.perf_counter() - started, abs(value - Lipschitz(1.0).respond(points, weights)[0])
    yield "The LP (17), 500 points a side", f"{ours:.3f} s; HiGHS {highs:.1f} s; values differ by {gap:.0e}"


def prediction() -> Iterator[Row]:
    for name, algorithm in ("PPO", PPO), ("FAIL", FAIL), ("LookaheadFAIL", LookaheadFAIL):
        model = algorithm("MlpPolicy", LONG_TASK, device="cpu")
        for n in 1, 1024:
            observations, state = np.random.default_rng(0).normal(size=(n, 17)), (np.zeros(n, int),)
            seconds = best_of(lambda m=model, x=observations, s=state: m.predict(x, s), number=100, repeat=7)
            yield f"`{name}.predict`, {n:,} observation(s)", f"{1e6 * seconds:.0f} µs"


def learning() -> Iterator[Row]:
    """Larger sets of demonstrations are the bundled ones, repeated with a little noise."""
    rng, episodes = np.random.default_rng(0), bundled(gym.spec(LONG_TASK)).episodes
    for copies in 1, 10, 100:
        demos = Demonstrations([e + 1e-3 * rng.standard_normal(e.shape, np.float32) for e in episodes * copies])
        model, file = LookaheadFAIL("MlpPolicy", LONG_TASK, demos, seed=0, device="cpu"), io.BytesIO()
        yield f"`LookaheadFAIL.learn(3000)`, {len(demos):,} demonstrations", once(lambda m=model: m.learn(3000))
        yield "... `save`", f"{once(lambda m=model, f=file: m.save(f))}; a file of {file.tell() / 2**20:.0f} MB"
        yield "... `load`", once(lambda f=file: LookaheadFAIL.load(f))


def products() -> Iterator[Row]:
    """Training against the time that its matrix products alone would take, at the core's rate on large matrices."""
    square, aten = th.ones(512, 512), th.ops.aten
    rate = 2 * len(square) ** 3 / best_of(lambda: square @ square, number=10)
    timed, counted = (LookaheadFAIL("MlpPolicy", "Hopper-v5", seed=0, device="cpu").learn(1000) for _ in range(2))
    seconds = best_of(lambda: timed.learn(2000, reset_num_timesteps=False), repeat=1)
    in_place = {aten.addmm_: lambda _, left, right, **__: 2 * left[0] * left[1] * right[1]}
    with FlopCounterMode(display=False, custom_mapping=in_place) as counter:
        counted.learn(2000, reset_num_timesteps=False)
    ratio = seconds * rate / counter.get_total_flops()
    yield "LookaheadFAIL's rounds on Hopper", f"{ratio:.1f} times their matrix products at {rate / 1e9:.0f} GFLOPS"


def threads() -> Iterator[Row]:
    """Needs two idle cores."""
    for n_threads in 1, 2:
        model = LookaheadFAIL("MlpPolicy", LONG_TASK, bundled(gym.spec(LONG_TASK)), seed=0, n_threads=n_threads)
        yield f"`LookaheadFAIL.learn(3000)`, {n_threads} thread(s)", once(lambda m=model: m.learn(3000))
    program = f"import sb3_fail; sb3_fail.LookaheadFAIL('MlpPolicy', '{LONG_TASK}').learn(3000)"
    defaults = {name: value for name, value in os.environ.items() if name not in VARIABLES}
    for n_runs in 1, 2:
        started = time.perf_counter()
        runs = [
            subprocess.Popen([sys.executable, "-c", program], env=defaults, stdout=subprocess.DEVNULL)
            for _ in range(n_runs)
        ]
        assert not any(run.wait() for run in runs)
        yield f"{n_runs} such program(s) side by side, with default threads", f"{time.perf_counter() - started:.1f} s"


def evaluation() -> Iterator[Row]:
    for horizon in 1000, 10_000:
        env = gym.make("Pendulum-v1", max_episode_steps=horizon)
        demos = Demonstrations.record(lambda x: np.sign(x[2:]), env, 10, seed=0)
        yield f"`evaluate`, a horizon of {horizon:,}", once(lambda e=env, d=demos: evaluate(lambda x: -x[2:] / 4, e, d))


def devices() -> Iterator[Row]:
    """Only where there is a GPU. A first, short run takes CUDA's start-up off the clock."""
    for device in ("cpu", "cuda") * th.cuda.is_available():
        th.set_num_threads(1)
        for steps in 1000, 6000:
            model = LookaheadFAIL("MlpPolicy", LONG_TASK, bundled(gym.spec(LONG_TASK)), seed=0, device=device)
            seconds = best_of(lambda m=model, n=steps: m.learn(n), repeat=1)
        yield f'`LookaheadFAIL.learn(6000)`, `device="{device}"`', f"{seconds:.1f} s"


PARTS = {
    part.__name__: part
    for part in (
        imports,
        collection,
        discriminators,
        linear_program,
        prediction,
        learning,
        products,
        evaluation,
        threads,
        devices,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    ledger.add_option(parser, "speed.json")
    args = parser.parse_args()
    th.set_num_threads(1)
    done = ledger.Ledger(args.results)
    for part in args.parts:
        for row in done.get(part, lambda part=part: list(PARTS[part]())):
            print("| {} | {} |".format(*row), flush=True)


if __name__ == "__main__":
    main()
