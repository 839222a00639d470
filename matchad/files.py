"""Finding a file that the user named, and writing one without ever leaving half of it."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from matchad.errors import InputError, suggestion


def existing(path: Path) -> Path:
    """``path``, or an error that names the nearest file beside it."""
    if not path.exists():
        hint = suggestion(path.name, [other.name for other in path.parent.glob("*")])
        raise InputError(f"There is no file {str(path)!r}.{hint}")
    return path


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of ``path`` once it is written in full."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def sha256(path: Path) -> str:
    """The hash of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
