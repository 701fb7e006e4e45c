"""The SB3 glue that all four algorithms share."""

import copy
import inspect
import math
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
import torch as th
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule

from sb3_fail.common import task
from sb3_fail.common.buffers import PropensityBuffer
from sb3_fail.common.expert import WithExpert
from sb3_fail.common.logs import Logged
from sb3_fail.common.states import States
from sb3_fail.common.threads import limited_threads
from sb3_fail.demonstrations.timing import check_positive
from sb3_fail.experience.batches import Episode, take
from sb3_fail.experience.transitions import Transitions
from sb3_fail.nn.mlp import Mlp, in_numpy
from sb3_fail.policies.design import Design
from sb3_fail.policies.encoders import Scaler, apply_features, to_numpy
from sb3_fail.policies.normalisation import Normalisation
from sb3_fail.policies.shared import SharedPolicy
from sb3_fail.rollouts.collector import Behaviour, Collector
from sb3_fail.rollouts.vec_envs import time_limit
from sb3_fail.settings import check_count

POLICY_NAMES = "MlpPolicy", "CnnPolicy", "MultiInputPolicy"


class ObservationImitation(WithExpert, Logged):
    """An algorithm that learns from an expert's observations. The arguments not listed here are SB3's.

    :param demonstrations: anything that ``Demonstrations.load`` takes. By default, the set bundled for the environment.
    :param horizon: the number of actions in a full episode. By default the environment's time limit, or if it has
        none, the length of the longest demonstration.
    :param dt: the seconds that a step lasts, for recordings that have times. By default the environment's ``dt``, or
        else one frame of its rendering.
    :param features: from one observation to the vector in which learner and expert are compared.
    :param check_resets: whether to refuse demonstrations that begin where the environment does not.
    :param n_threads: for PyTorch and NumPy during ``learn``. By default one, unless you have set PyTorch's own.
    :param device: the CPU by default, since the networks are small and every step waits for one.
    """

    policy: SharedPolicy
    _training_parts: tuple[str, ...] = ("learner", "_feature_scaler", "_recovery")
    _transient: tuple[str, ...] = ("_collector", "_states", "_witness", "_target")

    def __init__(
        self,
        policy: str | type[SharedPolicy],
        env: GymEnv | str | None,
        demonstrations: Any = None,
        *,
        horizon: int | None = None,
        dt: float | None = None,
        features: Callable[[Any], Any] | None = None,
        check_resets: bool = True,
        n_threads: int | None = None,
        learning_rate: float | Schedule,
        policy_kwargs: dict[str, Any] | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "cpu",
        _init_setup_model: bool = True,
    ) -> None:
        super().__init__(
            policy,
            env,
            learning_rate,
            policy_kwargs,
            stats_window_size,
            tensorboard_log,
            verbose,
            device,
            support_multi_env=True,
            seed=seed,
        )
        self._init_expert(demonstrations)
        self.horizon, self.features, self.check_resets, self.n_threads = horizon, features, check_resets, n_threads
        self.dt, self.history, self._n_features = dt, [], 0
        self._policy_design: Design | None = None
        self._rng: np.random.Generator = None  # type: ignore[assignment]
        self._normalisation: Normalisation | None = None
        self._collector: Collector | None = None
        if policy == "CnnPolicy" and env is not None and not is_image_space(self.observation_space):
            raise ValueError(f'"CnnPolicy" needs images (uint8, 0 to 255), not {self.observation_space}.')
        if _init_setup_model:
            if env is None:
                raise ValueError("env is needed. To use a saved model without one, call load(path).")
            self._setup_model()

    # Setting up

    def _setup_model(self) -> None:
        """Runs after construction and after loading, so settings are checked here."""
        self._setup_lr_schedule()
        self.dt = None if self.dt is None else check_positive("dt", self.dt)
        self.n_threads = None if self.n_threads is None else check_count("n_threads", self.n_threads)
        if self._rng is None:
            self.set_random_seed(self.seed)
            self._rng = self._rng or np.random.default_rng(np.random.randint(2**31))
        else:
            # A resumed run must not meet the same resets again.
            super().set_random_seed(None if self.seed is None else (self.seed + self.num_timesteps) % 2**31)
        if self.demonstrations is not None:
            self.demonstrations = self._conform(self.demonstrations)
        self.horizon = task.choose_horizon(self.horizon, self.env, self.demonstrations, self.dt)
        # Loading overwrites these initial weights, and must leave the training generator where it was.
        rng = np.random.default_rng(self._rng.integers(2**31) if not self._scaled else self.seed)
        self.policy = self._make_policy(rng).to(self.device)
        self._follow_normalisation()
        self._states = self._make_states()
        self._setup_training(rng)

    @abstractmethod
    def _setup_training(self, rng: np.random.Generator) -> None:
        """Check the algorithm's own settings, and build its ``_training_parts``."""

    def _make_policy(self, rng: np.random.Generator, **options: Any) -> Any:
        known = list(inspect.signature(SharedPolicy).parameters)[3:-2]
        if self.policy_class in self.policy_aliases.values() and (unknown := self.policy_kwargs.keys() - set(known)):
            raise ValueError(f"policy_kwargs cannot hold {', '.join(sorted(unknown))}; it takes {', '.join(known)}.")
        policy_class: Any = self.policy_class
        options = {name: value for name, value in self.policy_kwargs.items() if value is not None} | options
        policy = policy_class(self.observation_space, self.action_space, rng, **options, design=self._policy_design)
        # Saved, so that a checkpoint acts as it did whatever the defaults become.
        self._policy_design = policy.design
        return policy

    def _make_states(self) -> States:
        self._n_features = self._n_features or self._count_features()
        self._feature_scaler = Scaler(self._n_features)
        return States(self.policy.encoder, self.device, self.features, self._n_features, self._feature_scaler)

    def _count_features(self) -> int:
        if self.features is None:
            return 0
        if not callable(self.features):
            raise TypeError("features must be a function from one observation to a vector.")
        assert self.env is not None
        return apply_features(self.features, take(Collector(self.env, 1).reset(), slice(1))).shape[1]

    def _new_buffer(self, size: int) -> PropensityBuffer:
        return PropensityBuffer(size, self._states.width, self.action_space, self.device)

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None:
            self._rng = np.random.default_rng(seed)
            if hasattr(self, "policy"):
                self.policy.rng = np.random.default_rng([seed, 1])

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        self._collector = None
        self._follow_normalisation()

    def _follow_normalisation(self) -> None:
        """``predict`` takes observations as the model's environment gives them, or as its last one did."""
        if self.env is not None:
            self._normalisation = Normalisation.of(self._vec_normalize_env)
        self.policy.normalisation = self._normalisation

    def set_parameters(self, *args: Any, **kwargs: Any) -> None:
        """As in SB3. Training goes on from the new weights, and with the scale of observations that they came with."""
        before = copy.deepcopy(self.policy.encoder.state_dict())
        super().set_parameters(*args, **kwargs)
        if not all(th.equal(old, self.policy.encoder.state_dict()[name]) for name, old in before.items()):
            # What was collected and modelled so far is in the old scale.
            self._scale_adopted = True
            self._forget_expert()
            self._setup_training(self._rng)
        self._adopt_policy()

    @abstractmethod
    def _adopt_policy(self) -> None:
        """Let training go on from the policy's present weights."""

    # Learning

    @property
    def collector(self) -> Collector:
        assert self.env is not None
        self._collector = self._collector or Collector(self.env, self._horizon)
        return self._collector

    def learn(  # type: ignore[override]
        self,
        total_timesteps: int | None = None,
        callback: MaybeCallback = None,
        log_interval: int | None = 1,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train for at most ``total_timesteps`` environment steps, roll-ins included, or for a budget that suits.

        :param log_interval: the number of stages or rounds between writes to the logger.
        """
        if self.env is None:
            raise ValueError("The model has no environment. Pass env= to load(), or call set_env().")
        budget = None if total_timesteps is None else check_count("total_timesteps", total_timesteps, 0)
        with limited_threads(self.n_threads):
            log_name = tb_log_name or type(self).__name__
            callback = self._begin(budget, callback, log_name, reset_num_timesteps, progress_bar)
            total_timesteps, self._log_interval = self._total_timesteps, log_interval
            callback.on_training_start(locals(), globals())
            if self._warm_up():
                self._run(callback)
            self._warn_of_unrecovered()
            callback.on_training_end()
        return self

    def _begin(self, budget: int | None, callback: Any, log_name: str, restart: bool, progress_bar: bool) -> Any:
        """Everything up to the first step. Returns the callback, set up."""
        assert self.env is not None
        self._prepare_expert()
        if (limit := time_limit(self.env)) is not None and limit < self._horizon:
            raise ValueError(f"The horizon is {self.horizon}, but the environment stops episodes after {limit} steps.")
        owed = self._warm_up_left * self.n_envs
        planned = self._plan(None if budget is None else max(budget - owed, 0), restart)
        budget = planned + owed if budget is None else budget
        if restart:
            self._restart_counts(log_name)
        # SB3 resets the environments on a restart, which would end the episodes under way, or with no last observation.
        self._last_obs = None if self._collector is None else self._last_obs
        _, callback = self._setup_learn(budget, callback, False, log_name, progress_bar)
        self.collector.attach(partial(self._on_step, callback), callback)
        self.collector.stopped = budget == 0
        return callback

    @property
    def _warm_up_left(self) -> int:
        """The vector steps of random play that are still needed before the recording can be read."""
        recovery = self._recovery.recovery
        if recovery is None or recovery.n_studied:
            return 0
        return max(math.ceil(recovery.n_warm_up / self.n_envs) - len(self.collector.pending), 1)

    def _warm_up(self) -> bool:
        """Play at random until the recording can be read, if it needs that. Returns whether it can."""
        collector = self.collector
        while self._warm_up_left:
            if not collector.run_steps(len(collector.pending) + self._warm_up_left, self._at_random):
                return False
            rows = self._transitions(collector.drain())
            if self._scaled:
                self._use_warm_up(rows)
        return True

    def _at_random(self, *_: Any) -> tuple[np.ndarray, np.ndarray]:
        """The behaviour that takes uniformly random actions."""
        actions = self.policy.head.uniform(self.n_envs, self._rng)
        return actions, self.policy.decode(actions)

    @abstractmethod
    def _use_warm_up(self, rows: Transitions) -> None:
        """Learn from that play too."""

    @abstractmethod
    def _plan(self, budget: int | None, restart: bool) -> int:
        """Get ready to spend a budget, or choose one. Returns it."""

    @abstractmethod
    def _run(self, callback: Any) -> None:
        """Collect and train until the collector stops or nothing is left to do."""

    def _playing(self, trained: Mlp, noise: float) -> Behaviour:
        """Play a shared network's greedy actions, with noise."""
        encode, head, decode, rng = self.policy.encoder.in_numpy(), self.policy.head, self.policy.decode, self._rng
        network = in_numpy([to_numpy(weight) for weight in trained.weights], trained.activation)

        def behaviour(observations: Episode, _: int) -> tuple[np.ndarray, np.ndarray]:
            outputs = network(encode(observations))
            actions = head.explore(outputs, noise, rng) if noise else head.greedy(outputs)
            return actions, decode(actions)

        return behaviour

    def _on_step(self, callback: Any, step: dict[str, Any], any_done: bool) -> bool:
        self.num_timesteps += self.n_envs
        if any_done:
            self._update_info_buffer(step["infos"], step["dones"])
        if (recovery := self._recovery.recovery) is not None:
            recovery.watch(self.env, step["new_obs"], step["dones"])
        callback.update_locals(step)
        return bool(callback.on_step()) and self.num_timesteps < self._total_timesteps
