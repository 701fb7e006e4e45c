"""Judging a policy with no reward: how close its episodes are to the expert's, between the floor and the expert."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_fail.common.states import States
from sb3_fail.common.target import Target
from sb3_fail.common.task import step_seconds
from sb3_fail.common.threads import limited_threads
from sb3_fail.demonstrations import Demonstrations
from sb3_fail.demonstrations.checks import check_rate, conform
from sb3_fail.demonstrations.coordinates import coordinate_names, coordinates
from sb3_fail.experience.batches import concatenate, take
from sb3_fail.experience.transitions import Episodes
from sb3_fail.lookahead.search import cheapest
from sb3_fail.lookahead.view import View
from sb3_fail.lookahead.yardstick import IMITATED, Floor, Yardstick
from sb3_fail.policies.encoders import Encoder, Scaler, apply_features
from sb3_fail.recovery import Recovery, recovery_for
from sb3_fail.rollouts.playing import Played, play
from sb3_fail.rollouts.vec_envs import as_vec_env, time_limit
from sb3_fail.verdicts import verdict

# Timing may differ from the expert's by this share of the horizon, so that a gait may be out of phase.
SLACK = 0.05
# More demonstrations than this would only slow the comparison, and so would more of their states in one search.
MAX_DEMONSTRATIONS, MAX_CANDIDATES = 50, 2048
# The distance between an episode that has terminated and one that has not: that of two unrelated states.
ENDED = 2**0.5
# Far from the seeds that people record and train with, whose starts would flatter a policy.
UNSEEN = 1_000_000
# The floors are known well enough from so many episodes and steps, however many episodes the policy plays.
FLOOR_EPISODES, FLOOR_STEPS = 20, 10_000
# Coordinates are compared at these quantiles.
QUANTILES = np.linspace(0.01, 0.99, 50)


@dataclass
class Evaluation:
    """What ``evaluate`` found. Nothing in it but ``floor`` and the returns depends on a reward."""

    score: float
    """0 for a policy that is no closer to the demonstrations than the floor, and 1 for one as close as the expert."""
    played: Played
    """The policy's episodes."""
    floor: Played
    """The episodes of a uniformly random or of an idle policy, whichever had the higher return."""
    demonstrations: Demonstrations
    """As they were compared: whole observations, at the environment's rate."""
    recording: Demonstrations
    """As they were given."""
    learner: np.ndarray
    """At each step, the mean distance to the nearest demonstration at about that step, in deviations per coordinate."""
    expert: np.ndarray | None
    """The same for each demonstration, held out from the others. None if there is only one."""
    names: list[str]
    mismatches: np.ndarray
    """For each of the named coordinates, how far the policy's values lie from the expert's, in deviations."""
    unrecovered: list[str]
    """The coordinates that cannot be read off the recording, and that hardly count."""

    @property
    def imitated(self) -> bool:
        return self.score >= IMITATED

    @property
    def worst(self) -> list[int]:
        """The coordinates' numbers, from the largest mismatch down."""
        return np.argsort(-self.mismatches, kind="stable").tolist()

    @property
    def verdict(self) -> str:
        """Whether the expert was imitated, in plain words, and what to try if not."""
        worst = [self.names[number] for number in self.worst]
        return verdict(self.score, self.played, self.demonstrations, self.recording, worst, self.unrecovered)


def evaluate(model: Any, env: Any, demonstrations: Any = None, n_episodes: int = 10, seed: int = UNSEEN) -> Evaluation:
    """Play greedy episodes with anything that has SB3's ``predict``, and compare them with demonstrations.

    :param demonstrations: by default, those that the model learned from.
    """
    source = getattr(model, "demonstrations", None) if demonstrations is None else demonstrations
    if source is None:
        raise ValueError("The model holds no demonstrations to compare with. Pass demonstrations=.")
    with as_vec_env(env) as vec_env, limited_threads(getattr(model, "n_threads", None)):
        space, dt = vec_env.observation_space, getattr(model, "dt", None) or step_seconds(vec_env)
        recording = conform(Demonstrations.load(source)[:MAX_DEMONSTRATIONS], space)
        horizon = getattr(model, "horizon", None) or time_limit(vec_env) or int(recording.lengths.max())
        check_rate(recording, dt, horizon)
        plays = [play(model, vec_env, n_episodes, seed, horizon=horizon)]
        n_floor = min(n_episodes, max(FLOOR_EPISODES, FLOOR_STEPS // horizon))
        plays += _floors(vec_env, n_floor, seed, horizon=horizon)
        recovery = _recovery(model, recording, space, dt, plays)
        targets = [Target(recording, recovery, dt, horizon, skip_flaws) for skip_flaws in (True, False)]
        can_terminate = any(each.terminated.any() for each in plays)
        cleaned, whole = (target.demonstrations(can_terminate) for target in targets)
        # A policy may skip pauses or, if it has a clock, copy them.
        only_pauses = len(cleaned) == len(whole) and cleaned.lengths.sum() < whole.lengths.sum()
        choices = [cleaned, whole] if only_pauses else [cleaned]
        states = _states(model, space, targets[0].to_scale_by(cleaned))
        return max((_compare(plays, targets[0], demos, states) for demos in choices), key=lambda found: found.score)


def _recovery(
    model: Any, recording: Demonstrations, space: spaces.Space, dt: float | None, plays: list[Played]
) -> Recovery | None:
    """Only training teaches how to read a video. Other recordings are read as the episodes just played suggest."""
    recovery = recovery_for(recording, space, dt)
    if recovery is not None and recording.video:
        learned = model._recovery.state_dict() if hasattr(model, "_recovery") else {}
        if not (learned.get("n_studied") and "network" in learned):
            raise ValueError("A video can be compared only with a model that has learned from a video of this task.")
        recovery.load_state_dict(learned)
    elif recovery is not None:
        recovery.study([episode for each in reversed(plays) for episode in each.episodes], np.random.default_rng(0))
        if not recovery.n_studied:
            raise ValueError("The episodes are too short to learn to read this recording from. Pass more n_episodes.")
    return recovery


def _states(model: Any, space: spaces.Space, observations: Any) -> States:
    """The scale comes from the demonstrations and not from the model, so that any two policies compare."""
    features = getattr(model, "features", None)
    n_features = apply_features(features, take(observations, slice(1))).shape[1] if callable(features) else 0
    encoder = Encoder(space, True, None, {})
    states = States(encoder, th.device("cpu"), features if n_features else None, n_features, Scaler(n_features))
    encoder.fit(observations)
    states.fit_features(observations)
    return states


def _compare(plays: list[Played], target: Target, demos: Demonstrations, states: States) -> Evaluation:
    """:param plays: the policy's episodes, and then those of each floor."""
    yardstick, rng = target.yardstick(demos, states), np.random.default_rng(0)
    own = [states.of_episodes(Demonstrations(each.episodes, each.terminated), target.horizon) for each in plays]
    gap, *floor_gaps = (yardstick.gap(each.rows, rng) for each in own)
    floor = int(np.argmin([each.size for each in floor_gaps]))
    names, unrecovered = _names(demos, target.recording), target.unrecovered()
    mismatches = _mismatches(plays[0], plays[1 + floor], demos)
    mismatches[unrecovered] = 0
    return Evaluation(
        Floor.of(floor_gaps).score(gap, yardstick.held_out(len(own[0]), rng)),
        plays[0],
        _most_rewarded(plays[1:]),
        demos,
        target.recording,
        *_by_step(own[0], yardstick),
        names,
        mismatches,
        [names[number] for number in unrecovered],
    )


def _names(demos: Demonstrations, recording: Demonstrations) -> list[str]:
    """A table's own names, for the coordinates that it holds."""
    names, given = coordinate_names(demos), recording.metadata.get("columns", [])
    numbers = range(len(names)) if recording.coordinates is None else recording.coordinates
    if len(given) == len(numbers) and isinstance(demos.episodes[0], np.ndarray):
        for number, name in zip(numbers, given, strict=True):
            names[number] = str(name)
    return names


def _mismatches(played: Played, floor: Played, demos: Demonstrations) -> np.ndarray:
    """The mean gap between quantiles. The unit is the expert's deviation, or the floor's gap where that is wider."""
    sides = [coordinates(concatenate(side.episodes)).astype(float) for side in (played, floor, demos)]
    learner, lowest, expert = (np.quantile(side, QUANTILES, axis=0) for side in sides)
    unit = np.maximum(sides[2].std(0), abs(lowest - expert).mean(0))
    # What never changes within an episode, such as a goal, is not the policy's doing.
    changes = np.any(
        [np.ptp(coordinates(each).astype(float), axis=0) > 0 for each in (*played.episodes, *demos.episodes)], 0
    )
    return changes * abs(learner - expert).mean(0) / np.where(unit > 0, unit, 1)


def _by_step(played: Episodes, yardstick: Yardstick) -> tuple[np.ndarray, np.ndarray | None]:
    learner, expert = (_tabulate(side, yardstick.view, yardstick.horizon) for side in (played, yardstick.expert))
    slack = SLACK if yardstick.timed else 1
    return _distances(learner, expert, slack), _distances(expert, expert, slack) if expert.shape[1] > 1 else None


def _tabulate(episodes: Episodes, view: View, horizon: int) -> th.Tensor:
    """(horizon + 1, n, d + 1): points and a "done" flag. Terminated episodes stay in place; the others turn NaN."""
    steps = th.arange(horizon)[:, None]
    rows = episodes.later(episodes.first, steps)
    states = th.cat([episodes.rows.states[episodes.first][None], episodes.rows.next_states[rows]])
    done = th.cat([th.zeros_like(episodes.terminated)[None], episodes.rows.terminated[rows]])
    table = th.cat([view(states) / view.radius, ENDED * done[..., None]], 2)
    table[1:][(steps >= episodes.lengths) & ~episodes.terminated] = np.nan
    return table


def _distances(episodes: th.Tensor, expert: th.Tensor, slack: float = SLACK) -> np.ndarray:
    """Episode i is never compared with demonstration i, so learner and held-out expert face equally many."""
    n_steps, n_demos, reach = len(expert), expert.shape[1], round(slack * len(expert))
    found, recorded = th.full(episodes.shape[:2], np.nan), expert[..., 0].isfinite().nonzero()
    for block in th.arange(n_steps).split(max(reach, 1)):
        steps, numbers = episodes[block, :, 0].isfinite().nonzero().T
        steps = steps + block[0]
        near = recorded[(recorded[:, 0] >= block[0] - reach) & (recorded[:, 0] <= block[-1] + reach)]
        near = near[th.randperm(len(near), generator=th.Generator().manual_seed(0))[:MAX_CANDIDATES]]
        if len(steps) and len(near):
            barred = th.where((numbers.unique()[:, None] % n_demos == near[:, 1]) & (n_demos > 1), np.inf, 0.0)
            rank = numbers.unique(return_inverse=True)[1]
            points, candidates = episodes[steps, numbers], expert[near[:, 0], near[:, 1]]
            best = cheapest(points, candidates, lambda some: barred[rank[some]])[:, 0]  # noqa: B023
            found[steps, numbers] = (points - candidates[best]).norm(dim=1) + barred[rank, best]
    return found.nan_to_num(np.nan, np.nan).nanmean(1).numpy().astype(float)


def _floors(env: Any, n_episodes: int, seed: int, action_seed: int = 0, horizon: int | None = None) -> list[Played]:
    """The episodes of a uniformly random policy and, where actions have a middle, of an idle one."""
    with as_vec_env(env) as vec_env:
        space = vec_env.action_space
        space.seed(action_seed)
        policies = [lambda _: space.sample()]
        if isinstance(space, spaces.Box):
            policies.append(lambda _: (space.low + space.high) / 2)
        if isinstance(space, spaces.MultiDiscrete):
            policies.append(lambda _: space.start + space.nvec // 2)
        return [play(policy, vec_env, n_episodes, seed, horizon=horizon) for policy in policies]


def play_floor(
    env: Any, n_episodes: int = 10, seed: int = 0, action_seed: int = 0, horizon: int | None = None
) -> Played:
    """The episodes of a uniformly random or of an idle policy, whichever has the higher return."""
    return _most_rewarded(_floors(env, n_episodes, seed, action_seed, horizon))


def _most_rewarded(plays: list[Played]) -> Played:
    return max(plays, key=lambda played: played.returns.mean())
