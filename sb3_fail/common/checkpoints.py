"""Checkpoints: SB3 zips that are written atomically, carry a format version, and hold what resuming needs."""

import io
import json
import os
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from inspect import signature
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, TypeVar

import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env

from sb3_fail.demonstrations import Demonstrations
from sb3_fail.files import atomic_write

FORMAT_VERSION = 2
# Our members of the zip. SB3 reads only those that end in .pth, and its own.
HEADER, TRAINING, DEMONSTRATIONS = "sb3_fail.json", "training.pt", "demonstrations.npz"

Location = str | os.PathLike[str] | io.BufferedIOBase
Self = TypeVar("Self", bound="Checkpointed")


class Checkpointed(BaseAlgorithm):
    """``save`` and ``load`` for an algorithm whose ``_training_parts`` have ``state_dict`` and ``load_state_dict``."""

    demonstrations: Demonstrations | None
    #: Attributes that hold models, optimisers and buffers.
    _training_parts: tuple[str, ...] = ()
    #: Attributes that are rebuilt, or given again, after loading.
    _transient: tuple[str, ...] = ()
    #: For earlier formats, the values of attributes that they did not record.
    _implied: ClassVar[dict[int, dict[str, Any]]] = {}

    def _excluded_save_params(self) -> list[str]:
        # SB3's schedule classes differ between its versions, and no episode survives loading.
        unportable = "lr_schedule", "_last_obs", "_last_original_obs", "_last_episode_starts"
        ours = "demonstrations", *self._training_parts, *self._transient
        return [*super()._excluded_save_params(), *unportable, *ours]

    def save(self, path: Location, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Save at any step. ``exclude=["demonstrations"]`` leaves those out of the file."""
        exclude, content = list(exclude or ()), io.BytesIO()
        super().save(content, exclude, include)
        with zipfile.ZipFile(content, "a") as archive:
            archive.writestr(HEADER, json.dumps({"format": FORMAT_VERSION, "algorithm": _algorithm(type(self))}))
            with archive.open(TRAINING, "w", force_zip64=True) as member:
                th.save({name: getattr(self, name).state_dict() for name in self._training_parts}, member)
            if self.demonstrations is not None and "demonstrations" not in exclude:
                self.demonstrations.save(demonstrations := io.BytesIO())
                archive.writestr(DEMONSTRATIONS, demonstrations.getbuffer())
        with _writing(path) as file:
            file.write(content.getbuffer())

    @classmethod
    def load(cls: type[Self], path: Location, env: Any = None, device: Any = "cpu", *args: Any, **kwargs: Any) -> Self:
        """As in SB3. Further keywords replace saved settings, and are checked as the constructor's are."""
        with _reading(path) as (content, archive):
            header = _read_header(archive, path)
            if (saved := header["algorithm"]) != _algorithm(cls):
                raise ValueError(f"{path} holds a {saved}, not a {cls.__name__}. Use {saved}.load.")
            known = {*json.loads(archive.read("data")), *signature(BaseAlgorithm.load).parameters, *cls._transient}
            if unknown := kwargs.keys() - known - {"demonstrations"}:
                raise TypeError(f"{cls.__name__} has no setting {', '.join(sorted(unknown))}.")
            if "demonstrations" not in kwargs and DEMONSTRATIONS in archive.namelist():
                kwargs["demonstrations"] = Demonstrations.load(io.BytesIO(archive.read(DEMONSTRATIONS)))
            kwargs |= cls._implied.get(header["format"], {})
            with warnings.catch_warnings():
                # SB3 would go on with the attribute's default.
                warnings.filterwarnings("error", "Could not deserialize")
                model = super().load(content, maybe_make_env(env, 0), device, *args, **kwargs)
            training = th.load(io.BytesIO(archive.read(TRAINING)), map_location=model.device, weights_only=True)
        for name in model._training_parts:
            getattr(model, name).load_state_dict(training[name])
        return model


def saved_algorithm(path: Location) -> str:
    """The name of the class that wrote a checkpoint."""
    with _reading(path) as (_, archive):
        return _read_header(archive, path)["algorithm"]


def _algorithm(cls: type) -> str:
    """The name of the nearest of our own classes, so that a user's subclass shares its checkpoints."""
    return next(base.__name__ for base in cls.__mro__ if base.__module__.startswith("sb3_fail."))


def _read_header(archive: zipfile.ZipFile, path: Location) -> dict[str, Any]:
    if HEADER not in archive.namelist():
        raise ValueError(f"{path} was not saved by sb3_fail.")
    header = json.loads(archive.read(HEADER))
    if header["format"] > FORMAT_VERSION:
        raise ValueError(
            f"{path} has checkpoint format {header['format']}, and this version reads up to {FORMAT_VERSION}. "
            "Upgrade sb3_fail."
        )
    return header


@contextmanager
def _writing(path: Location) -> Iterator[BinaryIO | io.BufferedIOBase]:
    if isinstance(path, str | os.PathLike):
        with atomic_write(path if Path(path).suffix else f"{os.fspath(path)}.zip") as file:
            yield file
    else:
        yield path


@contextmanager
def _reading(path: Location) -> Iterator[tuple[io.BytesIO, zipfile.ZipFile]]:
    """The file is read once, because a running job may replace it at any moment."""
    if isinstance(path, str | os.PathLike):
        with_suffix = Path(f"{os.fspath(path)}.zip")
        content = io.BytesIO(
            (with_suffix if with_suffix.is_file() and not Path(path).is_file() else Path(path)).read_bytes()
        )
    else:
        path.seek(0)
        content = io.BytesIO(path.read())
    try:
        with zipfile.ZipFile(content) as archive:
            yield content, archive
    except zipfile.BadZipFile as error:
        raise ValueError(f"{path} is not a whole checkpoint: {error}.") from error
