"""What the name of a column or an array says about its contents."""

import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from sb3_fail.demonstrations.readers.options import Columns

# Every file of a folder asks about the same names.
CACHED_NAMES = 4096
_ID = r"(_?(id|idx|index|no|nr|num|number))?"
TIME_UNITS = r"(s|sec|secs|seconds|ms|us|ns)"
_UNIT = rf"(_?({TIME_UNITS}|utc))?"
_ENTRY = r"(_?\d+|_.+)?"
# Matched in order against the whole plain name. Anything else is an observation.
ROLES = {
    "episode": rf"(episode|ep|eps|trajectory|traj|trial|rollout|run|demo|demonstration){_ID}",
    "step": rf"(episode_?|ep_)?(time_?)?(step|frame|tick){_ID}",
    "time": rf"(t|times?|time_?stamps?|date_?time|elapsed(_time)?|sim_?time){_UNIT}",
    "index": r"|index|idx|unnamed_\d+|level_0|index_level_\d+",
    "next": rf"next_.+|new_obs{_ENTRY}|(obs|observations?|states?)_next{_ENTRY}",
    "padding": r".+_is_pad",
    "observation": rf"(obs|observations?){_ENTRY}",
    "action or reward": r"(.+_)?(act|acts|actions?|ctrl|controls?|rew|rews|rewards?|returns?)(_?\d+)?(_.+)?",
    "terminated": r"(is_)?(terminated|terminations?)|terminals|absorbing",
    "truncated": r"(is_)?(truncated|truncations?|time_?outs?)",
    # These do not say why an episode ended.
    "end": r"(is_)?(dones?|terminal|last)",
    "start": r"is_first|episode_starts?",
    "stream": rf"(env|worker|seed|subject|participant|session){_ID}",
    "other": rf"(is_)?success|first|infos?{_ENTRY}|(episode|ep)_.+|task{_ID}"
    r"|date|notes?|comments?|discounts?|log_?probs?",
    # An action or a reward in one lab's files, an acceleration or a radius in another's.
    "unclear": r"[aur](_?\d+|_t)?|cost|score|id|.*((?<!fr|tr|re)action|reward).*",
}


@lru_cache(CACHED_NAMES)
def plain(name: str) -> str:
    """A name without case or punctuation: "Episode ID", "episodeId" and "episode_id" are one."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return re.sub(r"[\W_]+", "_", words).strip("_").lower()


@lru_cache(CACHED_NAMES)
def role(name: str) -> str:
    return next((kind for kind, pattern in ROLES.items() if re.fullmatch(pattern, plain(name))), "observation")


def with_role(names: Iterable[str], *roles: str) -> list[str]:
    return [name for name in names if role(name) in roles]


def following(chosen: Mapping[str | None, list[str]], names: Sequence[str]) -> dict[str | None, list[str]]:
    """The names of the next observation, laid out like the observation's; nothing unless every one has its own."""
    successors = {re.sub(r"^(next|new)_|_next(?![a-z])", "", plain(name)): name for name in with_role(names, "next")}
    # An "obs" may be followed by "next_observations".
    successors = {_shortened(name): successor for name, successor in successors.items()}
    found = {key: [successors.get(_shortened(plain(name)), "") for name in group] for key, group in chosen.items()}
    return found if all(map(all, found.values())) else {}


def _shortened(name: str) -> str:
    return re.sub(r"^observations?", "obs", name)


def natural(name: str) -> list[str | int]:
    """A sort key that puts episode_2 before episode_10."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"(\d+)", name.lower()))]


def in_numeric_order(names: Sequence[str]) -> list[str]:
    """Undo alphabetical sorting (obs_1, obs_10, obs_2). Names trade places only with those of the same stem."""
    stems = [re.sub(r"\d+$", "#", plain(name)) for name in names]
    families: dict[str, list[str]] = {}
    for stem, name in zip(stems, names, strict=True):
        families.setdefault(stem, []).append(name)
    queues = {stem: iter(sorted(family, key=lambda name: natural(plain(name)))) for stem, family in families.items()}
    return [next(queues[stem]) for stem in stems]


def find(wanted: str | Sequence[str], names: Sequence[str]) -> list[str]:
    """The names that the user means, in the user's order. Case is free, and * stands for any text."""
    found: list[str] = []
    for pattern in [wanted] if isinstance(wanted, str) else map(str, wanted):
        glob = pattern.lower().replace("[", "[[]")
        matches = [pattern] if pattern in names else [name for name in names if fnmatchcase(name.lower(), glob)]
        if not matches or (len(matches) > 1 and "*" not in pattern):
            raise ValueError(f"There is no single column or array named {pattern!r}. Choose from {list(names)}.")
        found += in_numeric_order(matches)
    return found


def choose(columns: Columns, names: Sequence[str]) -> dict[str | None, list[str]]:
    """The names under each key of a Dict observation, or under None for a plain one."""
    groups = {None: columns} if isinstance(columns, (str, Sequence)) else columns
    chosen: dict[str | None, list[str]] = {key: find(wanted, names) for key, wanted in groups.items()}
    if not chosen or not all(chosen.values()):
        raise ValueError(f"columns= names nothing. Choose from {list(names)}.")
    return chosen
