"""Which files a path stands for, what kind each is, and how large each would be once it is read."""

import gzip
import json
import math
import re
import zipfile
from importlib import import_module
from pathlib import Path
from typing import IO

import numpy as np

from sb3_fail.demonstrations.episodes import MAX_BYTES
from sb3_fail.demonstrations.readers import arrays, libraries, names, video
from sb3_fail.demonstrations.readers.options import Options

SUFFIXES = {
    "text": (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz"),
    "JSON Lines": (".jsonl", ".ndjson", ".jsonl.gz"),
    "Parquet": (".parquet", ".pq"),
    "NumPy": (".npz", ".npy"),
    "hdf5": (".hdf5", ".h5"),
    "MATLAB": (".mat",),
    "pickle": (".pkl", ".pickle"),
    "video": (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".gif"),
}
KNOWN = ", ".join(suffix for suffixes in SUFFIXES.values() for suffix in suffixes)
# Demonstrations.save takes any name, so other zip files are tried too, but not checkpoints and spreadsheets.
ZIPPED_OTHERS = (".zip", ".xlsx", ".ods")
# What lies beside recordings without being one: hidden files, notes, settings, scripts and figures.
NO_RECORDING = re.compile(
    r"[.~].*|__\w+|(readme|licen[cs]e|notes?)(\.txt)?|.*\.(md|rst|log|pdf|json|ya?ml|toml|ini|db|py|m|sh|png|jpg|svg)",
    re.IGNORECASE,
)
LFS_POINTER = b"version https://git-lfs"
CHUNK_BYTES = 2**24


def kind(path: Path) -> str | None:
    if path.is_dir():
        return _folder_kind(path)
    found = next((name for name, suffixes in SUFFIXES.items() if path.name.lower().endswith(suffixes)), None)
    return found or ("NumPy" if path.suffix.lower() not in ZIPPED_OTHERS and zipfile.is_zipfile(path) else None)


def _folder_kind(folder: Path) -> str:
    if (folder / "state.json").exists():
        return "Hugging Face"
    return "Minari" if libraries.minari_data(folder) else "folder"


def check_is_data(path: Path) -> None:
    if not path.exists():
        raise FileNotFoundError(f"There are no demonstrations at {path}: no such file or folder.")
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(LFS_POINTER)) == LFS_POINTER:
                raise ValueError("This is a Git LFS pointer, and not the data. Fetch that with: git lfs pull")
    if kind(path) is None:
        raise ValueError(f"The format is unknown. Use one of {KNOWN}.")


def files_of(folder: Path, options: Options) -> list[Path]:
    """A folder's recordings in order. None is passed over in silence."""
    if (folder / "dataset_dict.json").exists():
        splits = json.loads((folder / "dataset_dict.json").read_text(encoding="utf-8"))["splits"]
        raise ValueError(f"This dataset has the splits {splits}. Pass the folder of one of them.")
    files = list(folder.glob("data/chunk-*/*.parquet")) or _recordings(folder)  # LeRobot's, or anyone's.
    videos = [path for path in files if _kinds_within(path) == {"video"}]
    # Videos beside other recordings are the same episodes, filmed.
    files = videos if options.video and videos else [path for path in files if path not in videos] or videos
    examples = {kind(path): path.name for path in sorted(files, reverse=True)}
    if len(examples) != 1 or not examples.keys() <= {*SUFFIXES, "Hugging Face", "Minari"}:
        found = " and ".join(f"{name!r} ({what or 'unknown format'})" for what, name in examples.items())
        raise ValueError(
            f"The folder should hold recordings of one kind, and none in folders of their own, but it has "
            f"{found or 'none'}. Pass a list of the files that you mean, as in sorted(folder.rglob('*.csv'))."
        )
    return sorted(files, key=lambda path: names.natural(str(path.relative_to(folder))))


def _recordings(folder: Path) -> list[Path]:
    entries = [path for path in folder.iterdir() if not NO_RECORDING.fullmatch(path.name)]
    return [path for path in entries if kind(path) != "folder" or _kinds_within(path)]


def _kinds_within(path: Path) -> set[str | None]:
    """The kinds of recording in a file, or anywhere under a folder."""
    files = path.rglob("*") if path.is_dir() else [path]
    return {kind(file) for file in files if not NO_RECORDING.fullmatch(file.name)} - {None, "folder"}


def stated_fps(folder: Path) -> float | None:
    """LeRobot's."""
    info = folder / "meta" / "info.json"
    return json.loads(info.read_text(encoding="utf-8")).get("fps") if info.exists() else None


def size(path: Path, options: Options) -> int:
    """The bytes that a file or a dataset expands to, from its headers where it has them."""
    found = kind(path)
    if found == "hdf5":
        with libraries.open_hdf5(path) as group:
            return arrays.size(group, options)
    if found == "NumPy":
        with path.open("rb") as file:
            return numpy_size(file)
    if found == "Parquet":
        return import_module("sb3_fail.demonstrations.readers.tables.arrow").parquet_size(path)
    if found == "MATLAB":
        return libraries.matlab_size(path)
    if found == "video":
        return video.size(path)
    if found == "Hugging Face":
        return sum(shard.stat().st_size for shard in path.glob("*.arrow") if not shard.name.startswith("cache-"))
    if found == "Minari":
        return libraries.minari_folder_size(path, options)
    return _unzipped_size(path) if path.suffix.lower() == ".gz" else path.stat().st_size


def numpy_size(file: IO[bytes]) -> int:
    if not zipfile.is_zipfile(file):
        file.seek(0)
        return _array_size(file)
    with zipfile.ZipFile(file) as archive:
        return sum(max(member.file_size, _array_size(archive.open(member))) for member in archive.infolist())


def _array_size(file: IO[bytes]) -> int:
    """What an .npy header declares. Anything else is left for NumPy to refuse."""
    npy = np.lib.format
    try:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    except ValueError:
        return 0
    return math.prod(shape) * dtype.itemsize


def _unzipped_size(path: Path) -> int:
    """gzip keeps only the size's last 32 bits, so it is counted, as far as the limit."""
    n_bytes = 0
    with gzip.open(path) as file:
        while n_bytes <= MAX_BYTES and (chunk := file.read(CHUNK_BYTES)):
            n_bytes += len(chunk)
    return n_bytes
