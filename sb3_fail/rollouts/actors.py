"""Any expert or trained policy, as a function of raw observations."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from sb3_fail.experience.batches import Episode, count_rows, parts, take

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecNormalize


class Actor:
    """An expert as a function from a batch of raw observations to a batch of actions.

    A model or policy of this package is shown them as they are, however it was trained.

    :param normalizer: the ``VecNormalize`` that any other expert was trained under, with or without an environment.
        By default, the one that it holds.
    """

    def __init__(self, expert: Any, deterministic: bool = True, normalizer: VecNormalize | None = None) -> None:
        if not hasattr(expert, "predict") and not callable(expert):
            raise TypeError(
                "The expert must be an SB3 model or policy, or a function from one observation to one action, "
                f"not {type(expert).__name__}."
            )
        self.expert, self.deterministic = expert, deterministic
        held = expert.get_vec_normalize_env() if hasattr(expert, "get_vec_normalize_env") else None
        self.normalizer = held if normalizer is None else normalizer
        #: Whether the expert is known to have been trained on normalised observations.
        self.needs_normalizer = trained_under_vec_normalize(getattr(expert, "__dict__", {}))
        self.state = None
        #: Whether the expert is known to have no state: it is a function, or its ``predict`` returned none.
        self.stateless = not hasattr(expert, "predict")
        policy = getattr(expert, "policy", expert)
        self._own_policy = policy if hasattr(policy, "taking_raw_observations") else None

    @property
    def horizon(self) -> int | None:
        """The length of the episodes that a model of this package learned. A planner's ``horizon`` is no such thing."""
        return None if self._own_policy is None else getattr(self.expert, "horizon", None)

    @property
    def lacks_statistics(self) -> bool:
        return self.needs_normalizer and self.normalizer is None and self._own_policy is None

    def fix_normalizer(self, otherwise: VecNormalize | None) -> None:
        """Go on normalising as now, even while the wrapper is switched off. ``otherwise`` serves if there is none."""
        wrapper = otherwise if self.normalizer is None else self.normalizer
        if wrapper is not None:
            # Copying would go through VecNormalize's pickling, which fails for one that has no environment.
            self.normalizer = object.__new__(type(wrapper))
            vars(self.normalizer).update(vars(wrapper))

    def __call__(self, observations: Episode, episode_start: np.ndarray | None = None) -> np.ndarray:
        """Act. The expert's state is carried from call to call only while ``episode_start`` is given."""
        if self.lacks_statistics:
            raise ValueError(
                "The expert was trained under VecNormalize, and acts on other observations without its statistics. "
                "Load it with env=VecNormalize.load(statistics, env), or give the command --vec-normalize. "
                "If only rewards were normalised, pass its .policy."
            )
        if self.normalizer is not None and self._own_policy is None:
            observations = self.normalizer.normalize_obs(observations)
        if not hasattr(self.expert, "predict"):
            rows = range(count_rows(observations))
            # Each action is copied at once, because the function may reuse its array.
            return np.array([np.array(self.expert(take(observations, row))) for row in rows])
        state = None if episode_start is None or episode_start.all() else self.state
        with nullcontext() if self._own_policy is None else self._own_policy.taking_raw_observations():
            actions, self.state = self.expert.predict(
                observations, state=state, episode_start=episode_start, deterministic=self.deterministic
            )
        self.stateless = self.state is None
        return actions


def as_actor(expert: Any, deterministic: bool = True) -> Actor:
    """Wrap an SB3 model or policy, or a function from one observation to one action. An ``Actor`` is kept."""
    return expert if isinstance(expert, Actor) else Actor(expert, deterministic)


def trained_under_vec_normalize(attributes: Mapping[str, Any]) -> bool:
    """Whether an SB3 model's attributes, or a checkpoint's data, show that its observations were normalised.

    An on-policy algorithm keeps an original observation only under ``VecNormalize``. An off-policy one always does,
    and gives itself away only if its last observation has another dtype or has left the space.
    """
    original, last = attributes.get("_last_original_obs"), attributes.get("_last_obs")
    on_policy = "buffer_size" not in attributes
    if original is None or last is None:
        return original is not None and on_policy
    spaces = parts(attributes["observation_space"])
    for key, seen in parts(last).items():
        raw, space = parts(original)[key], spaces[key]
        # Normalised observations are always float32.
        if seen.dtype == np.float32 and (
            on_policy or raw.dtype != np.float32 or (space.contains(raw[0]) and not space.contains(seen[0]))
        ):
            return True
    return False
