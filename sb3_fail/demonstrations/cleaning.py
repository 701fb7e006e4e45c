"""What most of the demonstrations do, without the waits that a policy with no clock could never end."""

import numpy as np

from sb3_fail.demonstrations.container import Demonstrations
from sb3_fail.demonstrations.flaws import find_flaws, standardised
from sb3_fail.experience.batches import count_rows, take

# Each pass takes the longest pause out of every episode.
MOST_PASSES = 5
# An episode begins like the sound ones unless its start is this many times as far from theirs as those are apart, plus
# this many deviations.
START_MARGIN, START_SLACK = 2.0, 0.1
# Enough starts to compare with.
N_STARTS = 200


def without_flaws(demos: Demonstrations) -> Demonstrations:
    """Pauses are cut out. Motionless and outlying episodes are left out if most episodes begin alike and do otherwise.

    Demonstrations that need none of that are returned themselves.
    """
    for number in range(MOST_PASSES):
        flaws = find_flaws(demos)
        odd = [] if number else _contradicted(demos, [flaw.episode for flaw in flaws if flaw.rows is None])
        pauses = {flaw.episode: flaw.rows for flaw in flaws if flaw.rows is not None}
        if not odd and not pauses:
            break
        episodes = [
            take(episode, np.delete(np.arange(count_rows(episode)), pauses[index][:-1])) if index in pauses else episode
            for index, episode in enumerate(demos.episodes)
        ]
        demos = demos.replace(episodes=episodes)[np.delete(np.arange(len(demos)), odd)]
    return demos


def _contradicted(demos: Demonstrations, odd: list[int]) -> list[int]:
    """An episode that begins unlike the others may have its reason to go on differently, such as another goal."""
    if not odd or 2 * len(odd) >= len(demos):
        return []
    starts = standardised(demos)[np.cumsum(demos.lengths + 1) - demos.lengths - 1]
    sound = np.delete(starts, odd, 0)[:N_STARTS]
    apart = np.sort(abs(sound[:, None] - sound).max(-1), 1)[:, 1].max()
    return [number for number in odd if abs(sound - starts[number]).max(1).min() <= START_MARGIN * apart + START_SLACK]
