"""Applying the options to a source that already has its episodes: our own file, or another library's dataset."""

from collections.abc import Mapping

from sb3_fail.demonstrations.episodes import Contents
from sb3_fail.demonstrations.readers import named, names
from sb3_fail.demonstrations.readers.options import Columns, Options
from sb3_fail.demonstrations.timing import CLOCK, as_times


def select(found: Contents, options: Options, source: str) -> Contents:
    options.allow_only(source, "columns")
    if options.time_column is False:
        found = found._replace(times=None, metadata={k: v for k, v in (found.metadata or {}).items() if k != CLOCK})
    if options.columns is not None:
        found = _with_columns(found, options.columns, source)
    return found if options.fps is None else found._replace(times=as_times(found.episodes, found.times, options.fps))


def _with_columns(found: Contents, columns: Columns, source: str) -> Contents:
    metadata, first = dict(found.metadata or {}), found.episodes[0]
    header = metadata.pop("columns", None)
    if found.coordinates is not None:
        raise ValueError(f"columns= does not apply to {source} whose coordinates are set. Leave it out.")
    if isinstance(first, Mapping):
        episodes = [named.select(episode, columns) for episode in found.episodes]
        if not isinstance(columns, (str, Mapping)):
            metadata["columns"] = list(episodes[0])
    elif isinstance(header, list) and first.shape[1:] == (len(header),):
        chosen = names.choose(columns, header)
        indices = {key: list(map(header.index, group)) for key, group in chosen.items()}
        picked = [{key: episode[:, group] for key, group in indices.items()} for episode in found.episodes]
        episodes, metadata["columns"] = [each.get(None, each) for each in picked], chosen.get(None, chosen)
    elif columns in named.OBSERVATION_KEYS[0]:
        return found
    else:
        raise ValueError(f"columns= does not apply to {source} whose columns have no names. Leave it out.")
    return found._replace(episodes=episodes, metadata=metadata)
