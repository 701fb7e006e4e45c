"""Timing a run, and evaluating it along the way off the clock."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback

from benchmarks.runs import Point, first_sustained
from benchmarks.scoring import Evaluator

# Round numbers about a factor of 1.25 apart, repeated in every power of ten from 1,000 steps up.
GRID_DECADE = (1000, 1200, 1500, 2000, 2500, 3000, 3500, 4000, 5000, 6000, 8000)


def next_grid_point(steps: int) -> int:
    return next(point for power in count() for first in GRID_DECADE if (point := first * 10**power) > steps)


class Stopwatch:
    """Wall and CPU seconds since it was made, less its pauses. CPU time counts all threads and finished children."""

    def __init__(self) -> None:
        self._start = self._now()

    @staticmethod
    def _now() -> np.ndarray:
        return np.array([time.perf_counter(), sum(os.times()[:4])])

    def read(self) -> dict[str, float]:
        seconds, cpu_seconds = (self._now() - self._start).round(3).tolist()
        return {"seconds": seconds, "cpu_seconds": cpu_seconds}

    @contextmanager
    def paused(self) -> Iterator[None]:
        before = self._now()
        yield
        self._start += self._now() - before


class Progress(BaseCallback):
    """Evaluates the model at each grid point, and leaves its random numbers and its training mode as they were."""

    def __init__(
        self,
        evaluator: Evaluator,
        n_episodes: int,
        stop_at_target: bool,
        next_point: Callable[[int], int] = next_grid_point,
    ):
        super().__init__()
        self.evaluator, self.n_episodes, self.stop_at_target = evaluator, n_episodes, stop_at_target
        self.curve: list[Point] = []
        self.stopped = False
        self.stopwatch = Stopwatch()
        self._next_point, self._due = next_point, next_point(0)
        self._outcomes: dict[int, Point] = {}

    def _on_step(self) -> bool:
        if self.num_timesteps >= self._due:
            self._evaluate()
        return not self.stopped

    def _evaluate(self) -> None:
        cost = self.stopwatch.read()
        with self.stopwatch.paused():
            outcome = self._outcome()
        # One vector step can pass several points.
        while self._due <= self.num_timesteps:
            steps, self._due = self._due, self._next_point(self._due)
        self.curve.append({"steps": steps} | cost | outcome)
        self.stopped = self.stop_at_target and first_sustained(self.curve) is not None

    def _outcome(self) -> Point:
        """The starts are fixed and the actions greedy, so a policy that has not changed is not played again."""
        policy = self.model.policy
        weights = hash(tuple(tensor.cpu().numpy().tobytes() for tensor in policy.state_dict().values()))
        if weights not in self._outcomes:
            was_training = policy.training
            with torch.random.fork_rng(devices=[]):
                self._outcomes[weights] = self.evaluator.evaluate(self.model, self.n_episodes)
            policy.set_training_mode(was_training)
        return self._outcomes[weights]
