"""The SB3 glue that all four algorithms share."""

import inspect
import math
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch as th
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule

from sb3_fail.common import task
from sb3_fail.common.buffers import PropensityBuffer
from sb3_fail.common.checkpoints import Checkpointed
from sb3_fail.common.logs import Logged
from sb3_fail.demonstrations import Demonstrations, checks
from sb3_fail.demonstrations.bundled import bundled
from sb3_fail.experience.batches import Episode, take
from sb3_fail.experience.transitions import Episodes, Transitions, importance_of_coordinates
from sb3_fail.lookahead.witness import Tracker
from sb3_fail.lookahead.world import WorldModel
from sb3_fail.nn.mlp import Mlp, in_numpy
from sb3_fail.policies.encoders import Scaler, apply_features, to_numpy
from sb3_fail.policies.shared import Normalisation, SharedPolicy
from sb3_fail.rollouts.collector import Behaviour, Collected, Collector
from sb3_fail.rollouts.vec_envs import env_spec

# Exploration noise begins at this, and falls as the number of rounds to this power.
FIRST_NOISE, NOISE_DECAY = 0.6, 0.65
POLICY_NAMES = "MlpPolicy", "CnnPolicy", "MultiInputPolicy"

Self = TypeVar("Self", bound="ObservationImitation")


class ObservationImitation(Checkpointed, Logged):
    """An algorithm that learns from an expert's observations. The arguments not listed here are SB3's.

    :param demonstrations: anything that ``Demonstrations.load`` takes. By default, the set bundled for the environment.
    :param horizon: the number of actions in a full episode. By default the environment's time limit, or if it has
        none, the length of the longest demonstration.
    :param features: from one observation to the vector in which learner and expert are compared.
    :param check_resets: whether to refuse demonstrations that begin where the environment does not.
    :param device: the CPU by default, since the networks are small and every step waits for one.
    """

    policy: SharedPolicy
    world: WorldModel
    _training_parts: tuple[str, ...] = ("world", "_feature_scaler")
    _transient: tuple[str, ...] = ("_collector", "_tracker")

    def __init__(
        self,
        policy: str | type[SharedPolicy],
        env: GymEnv | str | None,
        demonstrations: Any = None,
        *,
        horizon: int | None = None,
        features: Callable[[Any], Any] | None = None,
        check_resets: bool = True,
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
        self.demonstrations, self.horizon = demonstrations, horizon
        self.features, self.check_resets = features, check_resets
        self.history = []
        self._scaled, self._n_features = False, 0
        self._rng: np.random.Generator = None  # type: ignore[assignment]
        self._normalisation: Normalisation | None = None
        self._collector: Collector | None = None
        self._tracker: Tracker | None = None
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
        if self._rng is None:
            self.set_random_seed(self.seed)
            self._rng = self._rng or np.random.default_rng(np.random.randint(2**31))
        else:
            # A resumed run must not meet the same resets again.
            super().set_random_seed(None if self.seed is None else (self.seed + self.num_timesteps) % 2**31)
        if self.demonstrations is not None:
            self.demonstrations = checks.conform(Demonstrations.load(self.demonstrations), self.observation_space)
        self.horizon = task.choose_horizon(self.horizon, self.env, self.demonstrations)
        # Loading overwrites these initial weights, and must leave the training generator where it was.
        rng = np.random.default_rng(self._rng.integers(2**31) if not self._scaled else self.seed)
        self.policy = self._make_policy(rng).to(self.device)
        self._follow_normalisation()
        self._n_features = self._n_features or self._count_features()
        self._feature_scaler = Scaler(self._n_features)
        self._setup_training(rng)

    @abstractmethod
    def _setup_training(self, rng: np.random.Generator) -> None:
        """Check the algorithm's own settings, and build its ``_training_parts``."""

    def _make_policy(self, rng: np.random.Generator, **options: Any) -> Any:
        known = list(inspect.signature(SharedPolicy).parameters)[3:-1]
        if self.policy_class in self.policy_aliases.values() and (unknown := self.policy_kwargs.keys() - set(known)):
            raise ValueError(f"policy_kwargs cannot hold {', '.join(sorted(unknown))}; it takes {', '.join(known)}.")
        policy_class: Any = self.policy_class
        return policy_class(self.observation_space, self.action_space, rng, **self.policy_kwargs | options)

    def _feature_function(self) -> Callable[[Any], Any] | None:
        return self.features

    def _count_features(self) -> int:
        if self.features is None:
            return 0
        if not callable(self.features):
            raise TypeError("features must be a function from one observation to a vector.")
        assert self.env is not None
        return apply_features(self.features, take(Collector(self.env, 1).reset(), slice(1))).shape[1]

    @property
    def _n_states(self) -> int:
        """A state is the policy's input, followed by any features."""
        return self.policy.encoder.width + self._n_features

    def _new_buffer(self, size: int) -> PropensityBuffer:
        return PropensityBuffer(size, self._n_states, self.action_space, self.device)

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

    # The expert

    def _prepare_expert(self) -> None:
        """Find and check the demonstrations, and take the scale from them."""
        assert self.env is not None
        if self.demonstrations is None:
            self.demonstrations = checks.conform(bundled(env_spec(self.env)), self.observation_space)
            print(f"Using the bundled {self.demonstrations}. Pass demonstrations= to imitate your own expert.")
        task.check_fit(self.demonstrations, self.env, self._horizon, self.check_resets)
        if not self._scaled:
            self._fit_scale(task.within_horizon(self.demonstrations, self._horizon))
        self._encode_expert()

    def _fit_scale(self, observations: Episode) -> None:
        self.policy.encoder.fit(observations)
        if self.features is not None:
            self._feature_scaler.fit(apply_features(self.features, observations))
        self._scaled = True

    def _encode_expert(self) -> None:
        assert self.demonstrations is not None
        can_terminate = bool(self.world.can_terminate)
        expert = Episodes(task.expert_transitions(self.demonstrations, self._horizon, self._states, can_terminate))
        self._tracker = Tracker(expert, self._comparison_metric(expert), self._horizon)

    @property
    def _expert_tracker(self) -> Tracker:
        assert self._tracker is not None
        return self._tracker

    def _comparison_metric(self, episodes: Episodes) -> th.Tensor:
        """The weights of the coordinates that are compared: the features if there are any, and otherwise all."""
        weights = importance_of_coordinates(episodes, slice(-self._n_features, None))
        return weights if self.policy.encoder.standardise else th.ones_like(weights)

    def _states(self, observations: Episode) -> th.Tensor:
        states = self.policy.encoder.in_numpy()(observations)
        if (function := self._feature_function()) is not None:
            features = apply_features(function, observations)
            states = np.hstack(
                [states, features if self.features is None else self._feature_scaler.in_numpy()(features)]
            )
        return th.as_tensor(states, device=self.device)

    def _transitions(self, collected: Collected) -> Transitions:
        """Encode what was collected. The propensities are left as NaN."""
        states, next_states = self._states(collected.observations), self._states(collected.next_observations)
        if not next_states.sum().isfinite():
            raise ValueError("The environment returned an observation with NaN or infinity.")
        if collected.terminated.any() and not self.world.can_terminate:
            self.world.can_terminate.fill_(True)
            if self.demonstrations is not None:
                self._encode_expert()
        actions, steps, terminated = (
            th.as_tensor(column, device=self.device)
            for column in (collected.actions.astype(np.float32), collected.steps, collected.terminated)
        )
        return Transitions(states, actions, states.new_full(steps.shape, math.nan), next_states, steps, terminated)

    # Learning

    @property
    def _horizon(self) -> int:
        if self.horizon is None:
            raise ValueError(
                "The environment states no time limit. Pass horizon=, the number of actions in an episode."
            )
        return self.horizon

    @property
    def collector(self) -> Collector:
        assert self.env is not None
        self._collector = self._collector or Collector(self.env, self._horizon)
        return self._collector

    def learn(  # type: ignore[override]
        self: Self,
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
        budget = None if total_timesteps is None else task.check_count("total_timesteps", total_timesteps, 0)
        if self._tracker is None:
            self._prepare_expert()
        if (limit := task.time_limit(self.env)) is not None and limit < self._horizon:
            raise ValueError(f"The horizon is {self.horizon}, but the environment stops episodes after {limit} steps.")
        budget = self._plan(budget, reset_num_timesteps)
        if reset_num_timesteps:
            self._collector, self.history = None, []
        # SB3 resets the environments if it has no last observation, which would end the episodes under way.
        self._last_obs = None if self._collector is None else self._last_obs
        total_timesteps, callback = self._setup_learn(
            budget, callback, reset_num_timesteps, tb_log_name or type(self).__name__, progress_bar
        )
        self._log_interval = log_interval
        self.collector.attach(partial(self._on_step, callback), callback)
        self.collector.stopped = budget == 0
        callback.on_training_start(locals(), globals())
        self._run(callback)
        callback.on_training_end()
        return self

    @abstractmethod
    def _plan(self, budget: int | None, restart: bool) -> int:
        """Get ready to spend a budget, or choose one. Returns it."""

    @abstractmethod
    def _run(self, callback: Any) -> None:
        """Collect and train until the collector stops or nothing is left to do."""

    def _exploring(self, trained: Mlp) -> Behaviour:
        """Play a shared network, with noise that falls from round to round."""
        encode, head, decode, rng = self.policy.encoder.in_numpy(), self.policy.head, self.policy.decode, self._rng
        network = in_numpy([to_numpy(weight) for weight in trained.weights], trained.activation)
        noise = FIRST_NOISE / (1 + self._n_updates) ** NOISE_DECAY

        def behaviour(observations: Episode, _: int) -> tuple[np.ndarray, np.ndarray]:
            actions = head.explore(network(encode(observations)), noise, rng)
            return actions, decode(actions)

        return behaviour

    def _on_step(self, callback: Any, step: dict[str, Any], any_done: bool) -> bool:
        self.num_timesteps += self.n_envs
        if any_done:
            self._update_info_buffer(step["infos"], step["dones"])
        callback.update_locals(step)
        return bool(callback.on_step()) and self.num_timesteps < self._total_timesteps
