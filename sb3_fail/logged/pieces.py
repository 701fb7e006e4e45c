"""Unbroken runs of steps, from named arrays and from SB3's replay buffers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from sb3_fail.demonstrations.episodes import check_size, split
from sb3_fail.demonstrations.readers import named, names, transitions
from sb3_fail.demonstrations.readers.options import Options
from sb3_fail.experience.batches import Episode, count_rows, map_parts, parts, take

ACTION_KEYS = "actions", "action", "acts"


class Piece(NamedTuple):
    """T + 1 observations in a row, and the T actions between them."""

    observations: Episode
    actions: np.ndarray
    ended: bool
    """Whether the last step ended its episode, other than by what the source calls a time limit."""
    from_buffer: bool = False
    """An off-policy algorithm stores raw observations, and Box actions that are scaled to [-1, 1]."""


def of_arrays(arrays: Mapping[str, Any]) -> list[Piece]:
    """A dict, an open .npz or an hdf5 group, whose arrays are named as those of demonstrations are."""
    if (key := next((key for key in ACTION_KEYS if key in arrays), None)) is None:
        raise ValueError(
            f"There are no 'actions' among {list(arrays)}. Experience is the learner's own steps, with their actions. "
            "Observations alone are demonstrations."
        )
    check_size(named.size(arrays, Options()))
    steps, actions = named.read(arrays, Options()), np.atleast_1d(arrays[key])
    flags = {name: np.ravel(steps.extras[name]) != 0 for name in names.with_role(steps.extras, *transitions.FLAGS)}
    marks = [np.ravel(steps.extras[name]) for name in names.with_role(steps.extras, "start", "episode")]
    lengths = {len(np.atleast_1d(array)) for array in parts(steps.rows).values()}
    is_whole = steps.following is None and lengths == {len(actions) + 1}
    if {len(column) for column in (*flags.values(), *marks)} - {len(actions)} or not (
        is_whole or lengths == {len(actions)}
    ):
        raise ValueError(
            f"There are {len(actions)} actions and {max(lengths)} observations. Give every array one row for each "
            "step, or one episode's observations a row more. For several episodes or environments, pass a list."
        )
    over, ended = (_any(flags, len(actions), *roles) for roles in (transitions.FLAGS, ("terminated", "end")))
    ended &= ~_any(flags, len(actions), "truncated") | _any(flags, len(actions), "terminated")
    for name in names.with_role(steps.extras, "start"):
        over[:-1] |= np.ravel(steps.extras[name])[1:] != 0
    for name in names.with_role(steps.extras, "episode"):
        over[:-1] |= np.diff(np.ravel(steps.extras[name])) != 0
    if is_whole and not over[:-1].any():
        return [Piece(steps.rows, actions, bool(ended[-1:].any()))]
    if steps.following is None and not (flags or marks):
        raise ValueError(
            "Nothing says where episodes end, so a reset would pass for a step. Add 'next_observations' or 'dones', "
            "or pass a list of episodes that each have one observation more than they have actions."
        )
    return _cut(take(steps.rows, slice(len(actions))), actions, steps.following, over, ended)


def _any(flags: Mapping[str, np.ndarray], n_rows: int, *roles: str) -> np.ndarray:
    return np.any([np.zeros(n_rows, bool), *(flags[name] for name in names.with_role(flags, *roles))], axis=0)


def of_replay_buffer(buffer: Any) -> list[Piece]:
    """Each environment's steps, oldest first.

    With ``optimize_memory_usage``, an episode's last observation is lost to the next reset, and the oldest row's to
    the newest step.
    """
    is_lean = buffer.optimize_memory_usage
    rows = np.roll(np.arange(buffer.buffer_size), -buffer.pos)[is_lean:] if buffer.full else np.arange(buffer.pos)
    pieces = []
    for env in range(buffer.n_envs * bool(len(rows))):
        over = buffer.dones[rows, env] != 0
        following = None if is_lean else take(buffer.next_observations, (rows, env))
        ended = over & (buffer.timeouts[rows, env] == 0)
        own = _cut(take(buffer.observations, (rows, env)), buffer.actions[rows, env], following, over, ended)
        if buffer.full and len(own) > 1:
            # Its beginning was overwritten, so its length cannot tell a fall from the time limit.
            own[0] = own[0]._replace(ended=own[0].ended and buffer.handle_timeout_termination)
        pieces += [piece._replace(from_buffer=True) for piece in own]
    return pieces


def _cut(
    observations: Episode, actions: np.ndarray, following: Episode | None, over: np.ndarray, ended: np.ndarray
) -> list[Piece]:
    """From one row for each step. A step whose outcome was not logged is dropped."""
    if not len(actions):
        return []
    observations = map_parts(np.asarray, observations)
    breaks = over[:-1] | (following is not None and transitions.jumps(observations, following))
    starts = np.flatnonzero(breaks) + 1
    lasts = np.append(starts, len(actions)) - 1
    episodes = transitions.cut(observations, following, starts, over[lasts])
    return [
        Piece(episode, own[: count_rows(episode) - 1], bool(ended[last]) and count_rows(episode) > len(own))
        for episode, own, last in zip(episodes, split(actions, starts), lasts, strict=True)
    ]
