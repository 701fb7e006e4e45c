"""Writing a file so that a crash never leaves half of it."""

import glob
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces ``path`` if the block succeeds, and is removed if it fails."""
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    # Not from tempfile, whose files only their owner can read.
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(path: Path) -> None:
    """Remove what killed writers of ``path`` left. The caller must know that none is still running."""
    target = path.resolve()
    for draft in target.parent.glob(f".{glob.escape(target.name)}.????????.tmp"):
        draft.unlink(missing_ok=True)
