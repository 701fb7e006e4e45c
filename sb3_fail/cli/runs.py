"""A run's folder, which one process holds at a time, and which a kill at any moment leaves usable."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sb3_fail.demonstrations.recording import SECRET
from sb3_fail.files import atomic_write, remove_drafts

CHECKPOINT, SETTINGS, PLOT, LOCK = "model.zip", "run.json", "report.png", ".lock"


class Run:
    """A checkpoint and its settings, which are replaced together.

    Two files cannot be renamed at once. So a new run is first written beside the old one, the settings last. From
    the moment that those exist the new run is the one that counts, and whoever next holds the folder finishes the move.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.plot = folder, folder / PLOT

    @classmethod
    def containing(cls, path: Path) -> Run | None:
        """The run that this is the folder or the checkpoint of."""
        if path.is_dir():
            return cls(path)
        run = cls(path.parent)
        return run if path.name in (CHECKPOINT, Path(CHECKPOINT).stem) and run.has_settings else None

    def _next(self, name: str) -> Path:
        return self.folder / f".next.{name}"

    def _current(self, name: str) -> Path:
        moving = self._next(SETTINGS).exists() and self._next(name).exists()
        return self._next(name) if moving else self.folder / name

    @property
    def checkpoint(self) -> Path:
        return self._current(CHECKPOINT)

    @property
    def has_settings(self) -> bool:
        return self._current(SETTINGS).is_file()

    @property
    def is_taken(self) -> bool:
        return any(self._current(name).exists() for name in (CHECKPOINT, SETTINGS, PLOT))

    def settings(self) -> dict[str, Any]:
        if not self.has_settings:
            raise ValueError(f"{self.folder} holds no run: it has no {SETTINGS}.")
        try:
            settings = json.loads(self._current(SETTINGS).read_bytes())
            return {
                "options": {},
                "demonstrations": None,
                "experience": [],
                "secrets": [],
                "env": settings["env"],
            } | settings
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{self.folder / SETTINGS} is not the settings of a run: {error!r}.") from error

    def env_kwargs(self, given: dict[str, Any]) -> dict[str, Any]:
        """The keywords of the run's environment, with those that are given now."""
        settings = self.settings()
        if missing := [name for name in settings["secrets"] if name not in given]:
            raise ValueError(f"{SETTINGS} keeps no secrets. Pass {', '.join(missing)} again, in --env-kwargs.")
        return settings["env_kwargs"] | given

    def save(self, model: Any) -> None:
        model.save(self.checkpoint)

    def replace(self, model: Any, settings: dict[str, Any]) -> None:
        keywords = settings["env_kwargs"]
        secrets = [name for name, value in keywords.items() if _holds_secret(name, value)]
        public = {"env_kwargs": {name: keywords[name] for name in keywords if name not in secrets}, "secrets": secrets}
        model.save(self._next(CHECKPOINT))
        with atomic_write(self._next(SETTINGS)) as file:
            file.write(json.dumps(settings | public, indent=1).encode())
        self._finish_replacing()

    def _finish_replacing(self) -> None:
        if self._next(SETTINGS).exists():
            self.plot.unlink(missing_ok=True)
            for name in CHECKPOINT, SETTINGS:
                if self._next(name).exists():
                    self._next(name).replace(self.folder / name)
        self._next(CHECKPOINT).unlink(missing_ok=True)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other runs out, and tidy up after a killed one. The system frees the lock however the process ends."""
        from filelock import FileLock, Timeout

        made = [folder for folder in (self.folder, *self.folder.parents) if not folder.exists()]
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / LOCK)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise ValueError(f"Another run is using {self.folder}. Wait for it, or pass another --out.") from None
        try:
            self._finish_replacing()
            for name in CHECKPOINT, SETTINGS, PLOT:
                remove_drafts(self.folder / name)
                remove_drafts(self._next(name))
            yield
        finally:
            if made and not self.is_taken:
                self._remove(made)
            lock.release()

    def _remove(self, made: list[Path]) -> None:
        """A refused run leaves no empty folders."""
        with suppress(OSError):
            (self.folder / LOCK).unlink()
            for folder in made:
                folder.rmdir()


def _holds_secret(name: str, value: Any) -> bool:
    """Text under a name such as password or token, at any depth. Run folders get shared."""
    if isinstance(value, dict):
        return any(_holds_secret(f"{name}_{key}", item) for key, item in value.items())
    if isinstance(value, list):
        return any(_holds_secret(name, item) for item in value)
    return isinstance(value, str) and SECRET.search(name) is not None
