"""The checkpoint file: an SB3 zip with members of ours, written atomically and read without running anyone's code."""

import io
import json
import os
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import stable_baselines3 as sb3
import torch as th
from stable_baselines3.common.utils import get_system_info

from sb3_fail.common.migrations import Saved
from sb3_fail.common.migrations.pickles import PICKLED, PickleDecoder
from sb3_fail.common.serialisation import KIND, Decoder, encode
from sb3_fail.demonstrations import Demonstrations
from sb3_fail.files import atomic_write

FORMAT_VERSION = 4
# SB3's members of the zip. It also reads every member that ends in .pth.
DATA, POLICY, SYSTEM = "data", "policy.pth", "system_info.txt"
# Ours.
HEADER, TRAINING, DEMONSTRATIONS = "sb3_fail.json", "training.pt", "demonstrations.npz"

Location = str | os.PathLike[str] | io.BufferedIOBase


def write(path: Location, saved: Saved, demonstrations: Demonstrations | None) -> None:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(HEADER, json.dumps({"format": saved.format, "algorithm": saved.algorithm}))
        archive.writestr(DATA, json.dumps(encode(saved.data)))
        archive.writestr("_stable_baselines3_version", sb3.__version__)
        archive.writestr(SYSTEM, get_system_info(print_info=False)[1])
        for name, tensors in (POLICY, saved.policy), (TRAINING, saved.training):
            with archive.open(name, "w", force_zip64=True) as member:
                th.save(tensors, member)
        if demonstrations is not None:
            demonstrations.save(episodes := io.BytesIO())
            archive.writestr(DEMONSTRATIONS, episodes.getbuffer())
    if isinstance(path, str | os.PathLike):
        with atomic_write(path if Path(path).suffix else f"{os.fspath(path)}.zip") as file:
            file.write(content.getbuffer())
    else:
        path.write(content.getbuffer())


class Archive:
    """A checkpoint, read into memory at once because a running job may replace the file at any moment."""

    def __init__(self, path: Location) -> None:
        self.path = path
        try:
            with zipfile.ZipFile(io.BytesIO(_read(path))) as archive:
                if HEADER not in archive.namelist():
                    raise ValueError(f"{path} was not saved by sb3_fail.")
                ours = {HEADER, DATA, POLICY, SYSTEM, TRAINING, DEMONSTRATIONS}
                self._members = {name: archive.read(name) for name in ours.intersection(archive.namelist())}
        except zipfile.BadZipFile as error:
            raise ValueError(f"{path} is not a whole checkpoint: {error}.") from error
        header = json.loads(self._members[HEADER])
        self.format: int = header["format"]
        if self.format > FORMAT_VERSION:
            raise ValueError(
                f"{path} has checkpoint format {self.format}, and this version reads up to {FORMAT_VERSION}. "
                "Upgrade sb3_fail."
            )
        if missing := {DATA, POLICY, TRAINING} - self._members.keys():
            raise ValueError(f"{path} is not a whole checkpoint: it lacks {', '.join(sorted(missing))}.")
        self.algorithm: str = header["algorithm"]
        self._data: dict[str, Any] = json.loads(self._members[DATA])

    @property
    def system_info(self) -> str:
        return self._members.get(SYSTEM, b"").decode()

    def plain_attributes(self) -> dict[str, Any]:
        """The attributes that are ordinary JSON, for which nothing has to be built."""
        return {
            name: item
            for name, item in self._data.items()
            if not (isinstance(item, dict) and item.keys() & {KIND, PICKLED})
        }

    def describe_spaces(self) -> list[str]:
        """The observation space and the action space, in words. No pickle is read, even as data."""
        items = self._data["observation_space"], self._data["action_space"]
        if self.format >= 3:
            return [str(Decoder(allow_pickle=False).decode(item)) for item in items]
        # SB3 wrote the class, and the attributes as text, beside each pickle.
        kinds = (item[":type:"].rpartition(".")[2].strip("'>") for item in items)
        sizes = (item.get("spaces") or item.get("nvec") or item.get("n") or item["_shape"] for item in items)
        return [f"{kind}({size})" for kind, size in zip(kinds, sizes, strict=True)]

    @property
    def has_demonstrations(self) -> bool:
        return DEMONSTRATIONS in self._members

    def demonstrations(self) -> Demonstrations | None:
        return Demonstrations.load(io.BytesIO(self._members[DEMONSTRATIONS])) if self.has_demonstrations else None

    def contents(
        self, allow_pickle: bool, given: Mapping[str, Any], device: th.device
    ) -> tuple[Saved, dict[str, list[str]]]:
        """The contents as they were written, and for each attribute with withheld code, what that code is.

        An attribute that is ``given`` is never unpickled, and is withheld in full if it cannot be read.
        """
        data, withheld = {}, {}
        same_python = f"Python: {sys.version_info.major}.{sys.version_info.minor}." in self.system_info
        for name, item in self._data.items():
            decoder = (Decoder if self.format >= 3 else PickleDecoder)(allow_pickle and name not in given, same_python)
            try:
                data[name] = decoder.decode(item)
            except Exception as error:
                if name not in given:
                    raise ValueError(
                        f"The {name} in {self.path} cannot be restored: {error}. Pass {name}= to load() again."
                    ) from error
                data[name] = decoder.withhold(name)
            if decoder.withheld:
                withheld[name] = decoder.withheld
        policy, training = self._tensors(POLICY, device), self._tensors(TRAINING, device)
        return Saved(self.algorithm, self.format, data, policy, training), withheld

    def _tensors(self, member: str, device: th.device) -> dict[str, Any]:
        try:
            return th.load(io.BytesIO(self._members[member]), map_location=device, weights_only=True)
        except Exception as error:
            raise ValueError(f"The {member} in {self.path} holds something other than tensors.") from error


def _read(path: Location) -> bytes:
    if not isinstance(path, str | os.PathLike):
        path.seek(0)
        return path.read()
    with_suffix = Path(f"{os.fspath(path)}.zip")
    return (with_suffix if with_suffix.is_file() and not Path(path).is_file() else Path(path)).read_bytes()
