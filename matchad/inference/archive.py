"""What can be known of a checkpoint without torch: where it is, and whether it is whole."""

import zipfile
from pathlib import Path

from matchad.errors import InputError
from matchad.files import existing


def find_model(path: Path) -> Path:
    """A model file, or the one in a run's folder."""
    return existing(path / "model.ckpt" if path.is_dir() else path)


def check_archive(path: Path) -> None:
    """A torch file is a zip archive, but torch reads one without checking its sums."""
    with path.open("rb") as file:
        try:
            whole = zipfile.ZipFile(file).testzip() is None
        except Exception:  # zipfile and its codecs raise nearly anything on foreign bytes
            whole = False
    if not whole:
        raise InputError(f"{path} is not a matchad model, or it is damaged.")
