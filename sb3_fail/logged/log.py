"""Logged steps, checked against an environment's spaces and laid out as the collector lays out its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_fail.demonstrations import Demonstrations
from sb3_fail.demonstrations.conforming import check_whole, conform, whole_limits
from sb3_fail.demonstrations.episodes import first_true, locate
from sb3_fail.experience.batches import concatenate, count_rows, take
from sb3_fail.logged.pieces import Piece
from sb3_fail.policies.actions import Decoder
from sb3_fail.rollouts.collector import Collected

# A Box action may be outside its bounds by this share of half their range, as rounding in a log leaves it.
ROUNDING = 0.01


@dataclass(frozen=True)
class Log:
    """:param episodes: the observations. ``terminated`` is each piece's ``ended``.
    :param actions: for all the steps, end to end, as a head has them.
    """

    episodes: Demonstrations
    actions: np.ndarray

    @classmethod
    def of(cls, pieces: Sequence[Piece], observation_space: spaces.Space, action_space: Any, clips: bool) -> Log:
        """:param clips: whether the pieces may begin anywhere in an episode."""
        if not (pieces := [piece for piece in pieces if len(piece.actions)]):
            raise ValueError("There are no logged steps.")
        clips = clips or any(piece.from_buffer for piece in pieces)
        episodes = Demonstrations([each.observations for each in pieces], [each.ended for each in pieces], clips=clips)
        _check_actions(pieces, action_space)
        decoder = Decoder(action_space)
        actions = [_as_a_head_has_them(piece, number, action_space, decoder) for number, piece in enumerate(pieces)]
        return cls(conform(episodes, observation_space), np.concatenate(actions))

    def collected(self, horizon: int) -> Collected:
        """A piece's steps count from its beginning. One that lasts the whole horizon was ended by the time limit."""
        lengths, observations = self.episodes.lengths, concatenate(self.episodes.episodes)
        piece = np.repeat(np.arange(len(lengths)), lengths)
        rows, steps = np.arange(len(piece)) + piece, np.arange(len(piece)) - (np.cumsum(lengths) - lengths)[piece]
        assert self.episodes.terminated is not None
        terminated = (self.episodes.terminated & (lengths < horizon))[piece] & (steps == lengths[piece] - 1)
        before, after = take(observations, rows), take(observations, rows + 1)
        return Collected(before, self.actions, after, steps % horizon, terminated, piece == 0)


def _check_actions(pieces: Sequence[Piece], space: Any) -> None:
    for number, (observations, actions, *_) in enumerate(pieces):
        if actions.dtype.kind not in "biuf" or actions.size != len(actions) * np.prod(space.shape):
            raise ValueError(
                f"The actions in episode {number} are {actions.dtype} of shape {actions.shape[1:]}, but the "
                f"environment's are {space}. Were they logged on this version of the task, with the same wrappers?"
            )
        if count_rows(observations) != len(actions) + 1:
            raise ValueError(f"Episode {number} needs one observation more than its {len(actions)} actions.")
    if (limits := whole_limits(space)) is not None:
        try:
            check_whole([piece.actions.reshape(-1, *space.shape) for piece in pieces], *limits, None, remedy="")
        except ValueError as error:
            raise ValueError(f"The actions do not fit. {error}Pass those that env.step was given.") from None


def _as_a_head_has_them(piece: Piece, number: int, space: Any, decoder: Decoder) -> np.ndarray:
    given = piece.actions.reshape(len(piece.actions), -1)
    if not isinstance(space, spaces.Box):
        return decoder.undo(given)
    actions = given.astype(np.float32) if piece.from_buffer else decoder.undo(given)
    if (outside := ~(abs(actions) <= 1 + ROUNDING)).any():
        remedy = f"The environment's are {space}: pass those that env.step was given, after any clipping."
        if piece.from_buffer:
            remedy = "SB3 scales them to [-1, 1] in a replay buffer. If yours are not, pass the arrays as a dict."
        index = first_true(outside)
        raise ValueError(f"Found the action {given[index]:g} at {locate(number, None, index)}. {remedy}")
    return actions.clip(-1, 1)
