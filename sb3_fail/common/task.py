"""What an algorithm reads off its environment and its demonstrations before it trains."""

from functools import cache
from numbers import Real
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from sb3_fail.demonstrations import Demonstrations, checks
from sb3_fail.demonstrations.alignment import resample
from sb3_fail.experience.batches import Episode, concatenate
from sb3_fail.rollouts.collector import Collector
from sb3_fail.rollouts.vec_envs import attribute, env_spec, time_limit
from sb3_fail.settings import check_count

# Real first observations that the demonstrations' are compared with.
N_RESETS = 64


def choose_horizon(given: Any, env: VecEnv | None, demos: Demonstrations | None, dt: float | None = None) -> int | None:
    """The one that is given, or the environment's time limit, or the steps in the longest whole demonstration."""
    if given is not None:
        return check_count("horizon", given)
    if (limit := None if env is None else time_limit(env)) or demos is None or demos.clips:
        return limit
    dt = dt or (None if env is None else step_seconds(env))
    return int((demos if dt is None else resample(demos, dt)).lengths.max())


def step_seconds(env: VecEnv) -> float | None:
    """How long a step lasts: the environment's ``dt``, or else one frame of its rendering; None if it does not say."""
    dt, fps = attribute(env, "dt"), (attribute(env, "metadata") or {}).get("render_fps")
    if isinstance(dt, Real) and float(dt) > 0:
        return float(dt)
    return 1 / float(fps) if isinstance(fps, Real) and float(fps) > 0 else None


def check_fit(
    demos: Demonstrations, env: VecEnv, horizon: int | None, check_resets: bool, dt: float | None = None
) -> None:
    """Refuse conformed demonstrations that are out of bounds, have another rate, stop short or begin elsewhere.

    :param dt: the seconds that a step lasts, in place of what the environment says.
    """

    @cache
    def resets() -> Episode:
        collector = Collector(env, 1)
        return concatenate([collector.reset() for _ in range(0, N_RESETS, env.num_envs)])

    if demos.video and attribute(env, "render_mode") != "rgb_array":
        raise ValueError(
            'To learn from a video, the learner has to film itself. Make the environment with render_mode="rgb_array".'
        )
    # What the environment itself produced is in bounds, whatever its space declares.
    recorded_here = "versions" in demos.metadata and demos.metadata.get("env_id") == getattr(env_spec(env), "id", None)
    if not recorded_here:
        checks.check_bounds(demos, env.observation_space, resets)
    dt = step_seconds(env) if dt is None else dt
    checks.check_rate(demos, dt, horizon)
    if horizon is not None:
        checks.check_horizon(demos if dt is None else resample(demos, dt), horizon)
    if check_resets and not (demos.clips or demos.video):
        checks.check_resets(demos, resets(), env.observation_space)
