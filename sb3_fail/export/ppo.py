"""A PPO that starts as a learned policy, for users who have a reward to go on with.

PPO's own defaults would wreck that policy: they explore widely, take large steps, and at first follow the advice of a
critic that knows nothing. So the noise is small, the actor's steps are short, and the critic learns first and faster.
"""

import math
import warnings
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.utils import check_for_correct_spaces
from torch import Tensor, nn

from sb3_fail.export.source import raw_policy
from sb3_fail.nn.mlp import Mlp
from sb3_fail.policies import Normalisation, SharedPolicy
from sb3_fail.policies.stepwise import WIDE_DISAGREEMENT
from sb3_fail.rollouts.vec_envs import find_normalizer

PPO_DEFAULTS: dict[str, Any] = {
    "learning_rate": 1e-5,
    # With the usual 0.99, speed now is worth a fall a few hundred steps later.
    "gamma": 0.998,
    "target_kl": 0.02,
    # Rewards may have any scale. Clipping is joint, so the critic's gradient would then mute the actor's.
    "max_grad_norm": math.inf,
    "device": "cpu",
}
# The deviation of the noise on Box actions, as a share of half their range.
LOG_STD_INIT = math.log(0.15)
# High enough to reach returns in the hundreds within one of PPO's rollouts.
CRITIC_LEARNING_RATE = 2e-3
CRITIC_ARCH = (64, 64)
# The actor's rate rises to its full value over this many gradient steps: eight rollouts, with PPO's defaults.
WARM_UP = 2560


class CriticFirst(th.optim.Adam):
    """Adam for two groups: the actor's, whose rate is SB3's after a warm-up, and the critic's, which has its own."""

    def step(self, closure: Any = None) -> Any:
        actor, critic = self.param_groups
        rate, actor["n_steps"] = actor["lr"], actor.get("n_steps", 0) + 1
        actor["lr"], critic["lr"] = rate * min(actor["n_steps"] / WARM_UP, 1) ** 2, CRITIC_LEARNING_RATE
        try:
            return super().step(closure)
        finally:
            actor["lr"] = critic["lr"] = rate


class ImitationActorCritic(ActorCriticPolicy):
    """An actor-critic policy whose actor is a policy of this package. Its encoder is frozen, and feeds the critic too.

    :param actor_class: the class of that policy.
    :param actor_kwargs: its arguments.
    :param log_std_init: of the noise on Box actions, in units of half their range.
    """

    def __init__(
        self, *args: Any, actor_class: type[SharedPolicy], actor_kwargs: dict[str, Any], **kwargs: Any
    ) -> None:
        self.actor_class, self.actor_kwargs = actor_class, actor_kwargs
        super().__init__(*args, **kwargs)

    def _build(self, lr_schedule: Schedule) -> None:
        rng = np.random.default_rng(int(th.randint(2**31, ())))
        self.actor = self.actor_class(rng=rng, **self.actor_kwargs)
        self.critic = Mlp([self.actor.encoder.width, *CRITIC_ARCH, 1], rng)
        trained = list(self.actor.network.parameters())
        if isinstance(self.action_space, spaces.Box):
            radius = (self.action_space.high / 2 - self.action_space.low / 2).ravel()
            # A dimension with one value has no radius, but its density must be finite.
            log_radius = th.tensor(np.where(radius > 0, radius, 1), dtype=th.float32).log()
            self.log_std = nn.Parameter(log_radius + self.log_std_init)
            trained.append(self.log_std)
        groups = [{"params": trained}, {"params": list(self.critic.parameters())}]
        self.optimizer = CriticFirst(groups, lr_schedule(1), **self.optimizer_kwargs)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        ours = {"actor_class": self.actor_class, "actor_kwargs": self.actor_kwargs}
        return super()._get_constructor_parameters() | ours

    def _distribution(self, states: Tensor) -> Distribution:
        head, outputs, distribution = self.actor.head, self.actor.outputs(states), self.action_dist
        if isinstance(self.action_space, spaces.Box):
            mean = self.actor.decode.in_torch(head.act(outputs, deterministic=True))
            return distribution.proba_distribution(mean.flatten(1).float(), self.log_std)
        probabilities = head.typical(outputs).unflatten(1, (head.n_dimensions, -1))
        logits = probabilities.clamp_min(th.finfo(probabilities.dtype).tiny).log()
        if isinstance(self.action_space, spaces.MultiBinary):
            return distribution.proba_distribution(logits[..., 1] - logits[..., 0])
        counts = getattr(self.action_space, "nvec", [logits.shape[-1]])
        return distribution.proba_distribution(th.cat([logits[:, i, :n] for i, n in enumerate(counts)], 1))

    def get_distribution(self, obs: Any) -> Distribution:
        return self._distribution(self.actor.encode(obs))

    def predict_values(self, obs: Any) -> Tensor:
        return self.critic(self.actor.encode(obs))

    def forward(self, obs: Any, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        distribution = self._distribution(states := self.actor.encode(obs))
        actions = distribution.get_actions(deterministic)
        return actions.reshape(self.actor.decode.shape), self.critic(states), distribution.log_prob(actions)

    def evaluate_actions(self, obs: Any, actions: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        distribution = self._distribution(states := self.actor.encode(obs))
        return self.critic(states), distribution.log_prob(actions), distribution.entropy()


def to_ppo(model: Any, env: GymEnv | str, **ppo_kwargs: Any) -> PPO:
    """An SB3 PPO on ``env`` whose greedy actions are the model's, set up to improve on them without first losing them.

    It has no clock, so from a per-step policy it takes the clock-free network. The model is left as it is.

    :param ppo_kwargs: PPO's arguments. ``policy_kwargs`` may hold ``log_std_init``, in units of half a Box's range.
    """
    source, options = raw_policy(model), {"log_std_init": LOG_STD_INIT} | (ppo_kwargs.pop("policy_kwargs", None) or {})
    fixed = options.keys() - {"log_std_init", "optimizer_kwargs"} | (
        {"use_sde"} if ppo_kwargs.get("use_sde") else set()
    )
    if fixed:
        raise ValueError(f"The actor is the learned policy, so {', '.join(sorted(fixed))} cannot be chosen.")
    if source.decode.start is not None:
        raise ValueError(f"PPO needs choices that begin at 0, unlike those of {source.action_space}.")
    vec_env = PPO._wrap_env(maybe_make_env(env, 0))
    check_for_correct_spaces(vec_env, source.observation_space, source.action_space)
    if float(getattr(source, "disagreement", 0)) > WIDE_DISAGREEMENT:
        warnings.warn(
            "This policy depends on the time step, and PPO has no clock, so it may start poorly.", stacklevel=2
        )
    source.normalisation = Normalisation.of(find_normalizer(vec_env))
    options |= {"actor_class": type(source), "actor_kwargs": source._get_constructor_parameters()}
    ppo = PPO(ImitationActorCritic, vec_env, policy_kwargs=options, **PPO_DEFAULTS | ppo_kwargs)
    ppo.policy.get_submodule("actor").load_state_dict(source.state_dict())
    return ppo
