"""A score in plain words, with what to try next."""

from collections.abc import Iterator

import numpy as np

from sb3_fail.demonstrations import Demonstrations
from sb3_fail.experience.batches import count_rows
from sb3_fail.lookahead.yardstick import IMITATED
from sb3_fail.rollouts.playing import Played

# Below this score, more training alone is unlikely to be the cure.
HOPELESS = 0.3
# So many coordinates are named.
N_NAMED = 3
# Endings are mentioned if their share differs from the expert's by this much.
NOTABLE = 0.2
FEW_EPISODES = 5


def verdict(
    score: float,
    played: Played,
    demos: Demonstrations,
    recording: Demonstrations,
    worst: list[str],
    unrecovered: list[str],
) -> str:
    """A line with the verdict, and then one for each finding."""
    outcome = "Imitated" if score >= IMITATED else "Not imitated"
    lines = [f"{outcome}: the score is {score:.2f}, from 0 at the floor to 1 at the expert, and {IMITATED} counts."]
    if score < IMITATED:
        lines += [*_endings(played, demos), f"It differs most in {', '.join(worst[:N_NAMED])}."]
        lines += _remedies(score, recording)
    if unrecovered:
        lines.append(f"The recording does not reveal {', '.join(unrecovered)}, so the score hardly covers them.")
    return "\n".join(lines)


def _endings(played: Played, demos: Demonstrations) -> Iterator[str]:
    lengths = np.array([count_rows(episode) - 1 for episode in played.episodes])
    own, theirs = played.terminated.mean(), np.mean(demos.terminated)  # type: ignore[arg-type]
    if own > theirs + NOTABLE:
        typical = np.median(lengths[played.terminated])
        yield f"{own:.0%} of its episodes end early, after about {typical:.0f} steps, and {theirs:.0%} of the expert's."
    elif own < theirs - NOTABLE:
        yield f"{theirs:.0%} of the expert's episodes reach an end, and {own:.0%} of its own."


def _remedies(score: float, recording: Demonstrations) -> Iterator[str]:
    yield "Try training for longer: resume it with more steps."
    if score < HOPELESS and recording.video:
        yield "Check that the environment renders the view that the video shows, and that the video's rate is right."
    elif score < HOPELESS:
        yield "Check that the recording's columns have the environment's order, units and rate."
    if len(recording) < FEW_EPISODES:
        yield "If the task varies between episodes, as a goal does, record more of them."
    yield "If only some of the observation matters, or the expert's body differs, compare just that with features=."
