"""The imitation library's own GAIL and BC, and their settings."""

import io
from contextlib import closing, redirect_stderr, suppress
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory

import numpy as np
from imitation.algorithms.adversarial.gail import GAIL
from imitation.algorithms.bc import BC
from imitation.data.types import Trajectory
from imitation.policies.base import NormalizeFeaturesExtractor
from imitation.policies.replay_buffer_wrapper import ReplayBufferRewardWrapper
from imitation.rewards.reward_nets import BasicRewardNet
from imitation.util import logger
from imitation.util.networks import RunningNorm
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import CallbackList
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

from benchmarks import experts
from benchmarks.progress import Progress
from benchmarks.runs import Run
from benchmarks.tasks import make_envs, name_of
from sb3_fail.demonstrations import Demonstrations


@dataclass(frozen=True)
class Settings:
    """A run's options override these by name. imitation's own are tuned for 10M steps, and learn more slowly."""

    n_envs: int = 8
    steps_per_round: int = 2048
    discriminator_updates: int = 8
    discriminator_width: int = 32
    discriminator_learning_rate: float = 1e-3
    discriminator_weight_decay: float = 0.0
    discriminator_dropout: float = 0.0
    demo_batch_size: int = 256
    learning_rate: float = 3e-4
    batch_size: int = 128
    gamma: float = 0.99
    width: int = 64
    activation: str = "ReLU"
    # PPO only.
    n_epochs: int = 10
    log_std_init: float = -1.0
    gae_lambda: float = 0.95
    # SAC only: updates per vector step.
    gradient_steps: int = 4
    # BC only.
    n_batches: int = 5000


SHORT_SIGHTED = {"gamma": 0.95}
SWIMMING = {"steps_per_round": 4096, "batch_size": 256, "activation": "Tanh", "log_std_init": 0.0}
# Where the search of the grid `gail-tuning` starts, and what it adopted.
INITIAL = {
    "HalfCheetah": SHORT_SIGHTED,
    "Reacher": SHORT_SIGHTED,
    "ReacherDiscrete": SHORT_SIGHTED,
    "FetchReachDiscrete": SHORT_SIGHTED,
    "Swimmer": SWIMMING,
    "SwimmerDiscrete": SWIMMING,
}
QUICK = {"n_envs": 16, "batch_size": 256, "learning_rate": 1e-3}
REACHING = {"gamma": 0.9, "gae_lambda": 0.8}
ADOPTED = {
    "HalfCheetah": QUICK | {"n_envs": 32},
    "Hopper": QUICK | {"discriminator_weight_decay": 0.01},
    "ReacherDiscrete": QUICK | REACHING | {"n_envs": 32},
    "FetchReachDiscrete": QUICK | REACHING | {"discriminator_width": 128},
}
# SAC's policy changes at every step, so the discriminator is updated more often.
FOR_SAC = {"learning_rate": 1e-3, "batch_size": 256, "steps_per_round": 512}
FOR_BC = {"learning_rate": 1e-3}


class _TargetReached(Exception):
    """The only way out of GAIL's training loop."""


def gail(
    run: Run,
    demos: Demonstrations,
    progress: Progress,
    tuned: bool = False,
    sees_actions: bool = False,
    sac: bool = False,
) -> BaseAlgorithm:
    if run.budget is None:
        raise ValueError("GAIL has no default budget: pass --budgets.")
    settings = _settings(run, ADOPTED.get(name_of(run.task), {}) if tuned else FOR_SAC if sac else {})
    set_random_seed(run.seed)
    with closing(make_envs(run.task, settings.n_envs, run.seed)) as envs, TemporaryDirectory() as log_folder:
        reward_net = _reward_net(envs, settings, sees_actions)
        trainer = GAIL(
            demonstrations=_trajectories(run, demos, envs, sees_actions),
            demo_batch_size=min(settings.demo_batch_size, int(demos.lengths.sum())),
            venv=envs,
            gen_algo=_sac(envs, settings, run.seed) if sac else _ppo(envs, settings, run.seed),
            reward_net=reward_net,
            n_disc_updates_per_round=settings.discriminator_updates,
            disc_opt_kwargs={
                "lr": settings.discriminator_learning_rate,
                "weight_decay": settings.discriminator_weight_decay,
            },
            gen_train_timesteps=settings.steps_per_round,
            # GAIL's rewards are positive, so ending episodes at a fall can only help it on these tasks.
            allow_variable_horizon=True,
            custom_logger=logger.configure(log_folder, format_strs=[]),
        )
        if sac:
            _relabel_replayed_rewards(trainer)
        _train(trainer, run.budget, progress)
    return trainer.gen_algo


def behaviour_cloning(run: Run, demos: Demonstrations, progress: Progress) -> BasePolicy:
    settings = _settings(run, FOR_BC)
    with closing(make_envs(run.task, settings.n_envs, run.seed)) as envs, TemporaryDirectory() as log_folder:
        trainer = BC(
            observation_space=envs.observation_space,
            action_space=envs.action_space,
            rng=np.random.default_rng(run.seed),
            policy=_ppo(envs, settings, run.seed).policy,
            demonstrations=_trajectories(run, demos, envs, sees_actions=True),
            batch_size=min(settings.batch_size, int(demos.lengths.sum())),
            optimizer_kwargs={"lr": settings.learning_rate},
            custom_logger=logger.configure(log_folder, format_strs=[]),
        )
        trainer.policy.set_training_mode(True)  # RunningNorm learns its statistics only in this mode.
        trainer.train(n_batches=settings.n_batches, progress_bar=False)
    return trainer.policy


def _settings(run: Run, for_method: dict) -> Settings:
    return replace(Settings(), **INITIAL.get(name_of(run.task), {}) | for_method | run.options)


def _trajectories(run: Run, demos: Demonstrations, envs: VecEnv, sees_actions: bool) -> list[Trajectory]:
    """The demonstrations with their expert's actions, or with zeros in their place."""
    if isinstance(demos.episodes[0], dict):
        raise ValueError(f"{run.method} is not set up for Dict observations: imitation's reward networks take none.")
    if sees_actions and run.file is not None:
        raise ValueError(f"{run.method} needs the expert's actions, which are known only for bundled demonstrations.")
    space = envs.action_space
    expert = experts.load(run.task) if sees_actions else lambda _: np.zeros(space.shape)
    observations = [episode.astype(envs.observation_space.dtype) for episode in demos.episodes]
    return [Trajectory(x, np.array([*map(expert, x[:-1])], space.dtype), None, terminal=True) for x in observations]


def _reward_net(envs: VecEnv, settings: Settings, sees_actions: bool) -> BasicRewardNet:
    return BasicRewardNet(
        envs.observation_space,
        envs.action_space,
        use_action=sees_actions,
        use_next_state=not sees_actions,
        hid_sizes=(settings.discriminator_width,) * 2,
        normalize_input_layer=RunningNorm,
        dropout_prob=settings.discriminator_dropout,
    )


def _generator_options(settings: Settings, seed: int, **policy_options: object) -> dict:
    policy_kwargs = policy_options | {
        "net_arch": [settings.width] * 2,
        "activation_fn": getattr(nn, settings.activation),
        "features_extractor_class": NormalizeFeaturesExtractor,
    }
    shared = {name: getattr(settings, name) for name in ("learning_rate", "batch_size", "gamma")}
    return shared | {"policy_kwargs": policy_kwargs, "seed": seed, "device": "cpu"}


def _ppo(envs: VecEnv, settings: Settings, seed: int) -> PPO:
    adam = {"eps": 1e-5, "fused": True}  # PPO's usual update, in less time.
    options = _generator_options(settings, seed, log_std_init=settings.log_std_init, optimizer_kwargs=adam)
    n_steps = settings.steps_per_round // settings.n_envs
    return PPO(
        "MlpPolicy", envs, n_steps=n_steps, n_epochs=settings.n_epochs, gae_lambda=settings.gae_lambda, **options
    )


def _sac(envs: VecEnv, settings: Settings, seed: int) -> SAC:
    options = _generator_options(settings, seed, optimizer_kwargs={"fused": True})
    warm_up = settings.steps_per_round  # Until the first round ends, the reward is that of an untrained network.
    return SAC("MlpPolicy", envs, gradient_steps=settings.gradient_steps, learning_starts=warm_up, **options)


def _relabel_replayed_rewards(trainer: GAIL) -> None:
    """Have SAC learn from the current discriminator's rewards, not those at the time of each transition."""
    sac = trainer.gen_algo
    sac.replay_buffer = ReplayBufferRewardWrapper(
        sac.buffer_size,
        sac.observation_space,
        sac.action_space,
        replay_buffer_class=ReplayBuffer,
        reward_fn=trainer.reward_train.predict_processed,
        n_envs=sac.n_envs,
        device=sac.device,
    )


def _train(trainer: GAIL, budget: int, progress: Progress) -> None:
    def after_round(_: int) -> None:
        if progress.stopped:
            raise _TargetReached

    trainer.gen_callback = CallbackList([trainer.gen_callback, progress])
    with suppress(_TargetReached), redirect_stderr(io.StringIO()):  # Its progress bar has no switch.
        trainer.train(budget, after_round)
