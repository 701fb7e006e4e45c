"""Tiny tasks with known experts, for the tests and the theory benchmarks. Importing this registers them."""

from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Toy(gym.Env):
    """A subclass has ``_start``, ``_move``, ``_observe`` and its ``expert``."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._start()
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        reward, terminated = self._move(action)
        return self._observe(), float(reward), bool(terminated), False, {}


class Point(Toy):
    """Bring a point in a square to the centre. It can be driven and observed through each kind of space."""

    SPEED, PIXELS, CELLS = 0.25, 36, 7

    def __init__(self, actions="box", observations="box", noise=0.0, ends_at_goal=False, reward_scale=1.0):
        self.actions, self.observations = actions, observations
        self.noise, self.ends_at_goal, self.reward_scale = noise, ends_at_goal, reward_scale
        self.action_space = {
            "box": spaces.Box(np.float32([0, -3]), np.float32([10, -1])),
            "discrete": spaces.Discrete(9, start=-4),
            "multi_discrete": spaces.MultiDiscrete([3, 5]),
            "multi_binary": spaces.MultiBinary(4),
        }[actions]
        box, image = spaces.Box(-1, 1, (2,)), spaces.Box(0, 255, (self.PIXELS, self.PIXELS, 3), np.uint8)
        self.observation_space = {
            "box": box,
            "matrix": spaces.Box(-1, 1, (2, 2)),
            "discrete": spaces.Discrete(self.CELLS**2),
            "multi_discrete": spaces.MultiDiscrete([self.CELLS] * 2),
            "multi_binary": spaces.MultiBinary(2 * self.CELLS),
            "image": image,
            "dict": spaces.Dict(point=box, column=spaces.Discrete(self.CELLS)),
            "dict_with_image": spaces.Dict(point=box, image=image),
        }[observations]

    def _start(self):
        self.point = self.np_random.uniform(-1, 1, 2)

    def _move(self, action):
        slip = self.noise * self.np_random.normal(size=2)
        self.point = np.clip(self.point + self.SPEED * (self._direction(np.asarray(action)) + slip), -1, 1)
        distance = np.linalg.norm(self.point)
        return -self.reward_scale * distance, self.ends_at_goal and distance < 0.2

    def _direction(self, action):
        if self.actions == "box":
            return (action - [5, -2]) / [5, 1]
        if self.actions == "discrete":
            return np.array(divmod(action + 4, 3)) - 1
        return action / [1, 2] - 1 if self.actions == "multi_discrete" else action[:2] - action[2:]

    def expert(self, _):
        """It reads the true position, so it serves one environment only: this one."""
        wanted = np.clip(-self.point / self.SPEED, -1, 1)
        x, y = whole = wanted.round().astype(int)
        return {
            "box": np.float32(wanted * [5, 1] + [5, -2]),
            "discrete": 3 * x + y,
            "multi_discrete": ((wanted + 1) * [1, 2]).round().astype(int),
            "multi_binary": np.int8([*(whole > 0), *(whole < 0)]),
        }[self.actions]

    def _observe(self, kind=None):
        kind, point = kind or self.observations, np.float32(self.point)
        cell = ((point + 1) / 2 * (self.CELLS - 1)).round().astype(int)
        if kind == "image":
            row, column = ((point + 1) / 2 * (self.PIXELS - 6)).round().astype(int)
            image = np.zeros((self.PIXELS, self.PIXELS, 3), np.uint8)
            image[row : row + 6, column : column + 6] = 255, 80, 0
            return image
        if kind == "dict_with_image":
            return {"point": point, "image": self._observe("image")}
        return {
            "box": point,
            "matrix": np.stack([point, -point]),
            "discrete": cell @ [self.CELLS, 1],
            "multi_discrete": cell,
            "multi_binary": np.eye(self.CELLS, dtype=np.int8)[cell].ravel(),
            "dict": {"point": point, "column": cell[0]},
        }[kind]


class SlipperyGrid(Toy):
    """Walk to the far corner of a grid, where one move in five goes astray.

    With ``n_colours``, each observation also has a random colour that affects nothing, so the cell is a bisimulation.
    """

    SIZE, SLIP = 5, 0.2
    MOVES = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])

    def __init__(self, n_colours=1):
        self.n_colours = n_colours
        self.observation_space = spaces.MultiDiscrete([self.SIZE, self.SIZE, n_colours])
        self.action_space = spaces.Discrete(len(self.MOVES))

    def _start(self):
        self.cell = self.np_random.integers(2, size=2)

    def _move(self, action):
        move = self.np_random.integers(len(self.MOVES)) if self.np_random.random() < self.SLIP else action
        self.cell = np.clip(self.cell + self.MOVES[move], 0, self.SIZE - 1)
        return self.cell.sum() - 2 * (self.SIZE - 1), False

    def _observe(self):
        return np.append(self.cell, self.np_random.integers(self.n_colours))

    @staticmethod
    def expert(observation):
        return int(observation[0] > observation[1])


class Timetable(Toy):
    """Show the right symbol at each step. An observation is the last one shown, so only a clock tells what is next."""

    SYMBOLS = (0, 1, 0, 2, 0, 0, 1, 2)
    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(3)

    def _start(self):
        self.step_number = self.shown = 0

    def _move(self, action):
        self.shown, self.step_number = int(action), self.step_number + 1
        return self.shown == self.SYMBOLS[self.step_number - 1], False

    def _observe(self):
        return self.shown

    def expert(self, _):
        return self.SYMBOLS[self.step_number]


class Wheel(Toy):
    """Spin a wheel up from rest, and keep it turning. It observes the cosine and sine of its angle, and its speed.

    It stays at rest unless it is pushed, and it bursts, which ends the episode, if it turns too fast.
    """

    SPEED, BURST, PIXELS, dt = 3.0, 3.8, 48, 0.1
    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space, action_space = spaces.Box(-np.inf, np.inf, (3,)), spaces.Box(-1, 1, (1,))

    def __init__(self, render_mode=None, inertia=1.0):
        self.render_mode, self.inertia, self.n_rendered = render_mode, inertia, 0

    def _start(self):
        self.angle, self.speed = self.np_random.uniform(-0.2, 0.2), 0.0

    def _move(self, action):
        self.speed += self.dt * (8 * float(action[0]) - self.speed) / self.inertia
        self.angle += self.dt * self.speed
        return 1 - min(abs(self.speed / self.SPEED - 1), 1), abs(self.speed) > self.BURST

    def _observe(self):
        return np.float32([np.cos(self.angle), np.sin(self.angle), self.speed])

    def render(self):
        self.n_rendered += 1
        x, y = np.meshgrid(*[np.linspace(-1.6, 1.6, self.PIXELS)] * 2)
        spot = np.exp(-((x - np.cos(self.angle)) ** 2 + (y - np.sin(self.angle)) ** 2) / 0.15)
        hub = np.exp(-(x**2 + y**2) / 0.1)
        return (30 + 170 * np.stack([spot, (spot + hub) / 2, hub], -1)).astype(np.uint8)

    @classmethod
    def expert(cls, observation):
        """It goes faster downhill, so that its speed varies."""
        return np.float32(np.clip([0.4 + (cls.SPEED + 0.4 * observation[1] - observation[2]) / 2], -1, 1))


gym.register("toys/Point-v0", Point, max_episode_steps=6)
gym.register("toys/SlipperyGrid-v0", SlipperyGrid, max_episode_steps=12)
gym.register("toys/Timetable-v0", Timetable, max_episode_steps=len(Timetable.SYMBOLS))
gym.register("toys/Wheel-v0", Wheel, max_episode_steps=120)
