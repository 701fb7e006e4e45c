"""Arrays whose first axis is the episode: (episodes, steps, ...), perhaps padded, or lists of unequal episodes."""

import numpy as np

from sb3_fail.demonstrations.episodes import Contents, check_count, locate, unstack
from sb3_fail.demonstrations.readers import flat, names, transitions
from sb3_fail.demonstrations.readers.joining import join
from sb3_fail.demonstrations.readers.named import EDGE_KEYS, LENGTH_KEYS, MASK_KEYS, Steps
from sb3_fail.demonstrations.readers.options import Options
from sb3_fail.experience.batches import Episode, count_rows, parts, take


def is_stack(steps: Steps, options: Options) -> bool:
    """Whether the second axis is time, and not part of an observation such as a picture.

    A wrong answer gives observations of a wrong shape, which no environment accepts.
    """
    arrays, n_first = list(parts(steps.rows).values()), count_rows(steps.rows)
    if all(array.dtype == object for array in arrays):
        return not options.one_episode or any(name in steps.extras for name in LENGTH_KEYS)
    if any(array.ndim < 2 for array in arrays) or len({array.shape[1] for array in arrays}) > 1:
        return False
    # Beside rows of vectors, a mask is one of actions.
    extras = [extra for name, extra in steps.extras.items() if name not in MASK_KEYS or arrays[0].ndim > 2]
    per_step = [extra for extra in extras if extra.ndim > 1 and extra.shape[1] > 1]
    if any(len(extra) == n_first and arrays[0].shape[1] - extra.shape[1] in (0, 1) for extra in per_step):
        return True
    if any(name in LENGTH_KEYS and extra.size == n_first > 1 for name, extra in steps.extras.items()):
        return True
    is_film = any(array.ndim == 4 and array.dtype == np.uint8 for array in arrays)
    if options.one_episode or is_film or any(array.ndim < 3 for array in arrays):
        return False
    if steps.following is not None:
        return n_first == 1 or 2 * transitions.jumps(steps.rows, steps.following).sum() >= n_first
    return not _divides_first_axis(steps, n_first, arrays[0].shape[1])


def _divides_first_axis(steps: Steps, n_first: int, n_second: int) -> bool:
    """Whether the other arrays would cut the first axis into episodes."""
    extras = steps.extras
    if names.with_role(extras, "start") or any(name in (*EDGE_KEYS, *LENGTH_KEYS, "indices") for name in extras):
        return not (n_first == 1 and any(name in LENGTH_KEYS for name in extras))
    if any(len(np.unique(extras[name])) < extras[name].size for name in names.with_role(extras, "episode")):
        return True
    flags = [flag.reshape(-1).astype(bool) for flag in flat.flags_of(steps).values()]
    return n_first > n_second and any(flag.any() and not (flag[0] or (flag[:-1] & flag[1:]).any()) for flag in flags)


def read(steps: Steps, options: Options) -> Contents:
    if steps.following is None and not steps.extras and not options.time_unit:
        return Contents(unstack(steps.rows))
    n_episodes = count_rows(steps.rows)
    check_count(n_episodes)
    for name in flat.flags_of(steps):
        if steps.extras[name].shape[:1] != (n_episodes,):
            raise ValueError(f"{name!r} must have an entry for each of the {n_episodes} episodes of the stack.")
    each = [_episode(steps, number) for number in range(n_episodes)]
    kept = map(_trimmed, each, _rows_to_keep(each), strict=True)
    return join([flat.read_whole(episode, options) for episode in kept], list(map(locate, range(n_episodes))))


def _episode(steps: Steps, number: int) -> Steps:
    """An array that has no entry for each episode, such as a common time axis, holds for all of them."""

    def pick(observations: Episode) -> Episode:
        picked = {key: np.asarray(array[number]) for key, array in parts(observations).items()}
        return picked.get(None, picked)

    extras = {
        name: np.asarray(extra[number]) if extra.shape[:1] == (count_rows(steps.rows),) else extra
        for name, extra in steps.extras.items()
    }
    return Steps(pick(steps.rows), None if steps.following is None else pick(steps.following), extras)


def _trimmed(steps: Steps, n_rows: int) -> Steps:
    """Without the padding. An array that had an entry fewer than there were rows still has."""
    padding = count_rows(steps.rows) - n_rows
    extras = {name: each[: len(each) - padding] if each.size > 1 else each for name, each in steps.extras.items()}
    following = None if steps.following is None else take(steps.following, slice(n_rows))
    return Steps(take(steps.rows, slice(n_rows)), following, extras)


def _rows_to_keep(episodes: list[Steps]) -> list[int]:
    extras = episodes[0].extras
    if name := next((name for name in LENGTH_KEYS if name in extras), None):
        return _rows_by_length(name, episodes)
    if name := next((name for name in MASK_KEYS if name in extras and extras[name].ndim == 1), None):
        return [_rows_by_mask(name, episode, number) for number, episode in enumerate(episodes)]
    return [_rows_by_flags(episode, number) for number, episode in enumerate(episodes)]


def _rows_by_length(name: str, episodes: list[Steps]) -> list[int]:
    """Lengths count rows or steps. The longest episode tells which, or else the padding does."""
    lengths = np.array([int(episode.extras[name].item()) for episode in episodes])
    room = np.array([count_rows(episode.rows) for episode in episodes])
    if (lengths >= 0).all() and (lengths <= room).all():
        if (lengths == room).any() or episodes[0].following is not None:
            return lengths.tolist()
        for rows in lengths, lengths + 1:
            if all(_is_padding(take(each.rows, slice(n, None))) for each, n in zip(episodes, rows, strict=True)):
                return rows.tolist()
    raise ValueError(
        f"It is unclear how {name!r}, which goes up to {lengths.max()}, counts episodes of up to {room.max()} rows. "
        "Pass a list of episodes, each cut at its end."
    )


def _rows_by_mask(name: str, episode: Steps, number: int) -> int:
    mask = episode.extras[name].astype(bool)
    if (mask[:-1] < mask[1:]).any():
        raise ValueError(f"{name!r} leaves a hole in {locate(number)}. Pass a list of episodes, each without holes.")
    return count_rows(episode.rows) - int((~mask).sum())


def _rows_by_flags(episode: Steps, number: int) -> int:
    """An end inside an episode must have only padding after it: a rollout buffer has other episodes there."""
    n_rows = count_rows(episode.rows)
    for name, flag in flat.flags_of(episode).items():
        if flag.reshape(-1)[:-1].any():
            kept = n_rows - flag.size + int(flag.astype(bool).argmax()) + 1
            last, rest = take(episode.rows, [kept - 1]), take(episode.rows, slice(kept, None))
            if _is_padding(rest) and not _is_padding(last):
                return kept
            raise ValueError(
                f"{name!r} marks an end inside {locate(number)} of a stack of episodes, and more than zeros follows. "
                "Pass a list of episodes, each cut at its end."
            )
    return n_rows


def _is_padding(rows: Episode) -> bool:
    return all(((array == 0) | np.isnan(array)).all() for array in parts(rows).values())
