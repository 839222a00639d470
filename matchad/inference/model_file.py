"""``model.ckpt``: tensors and built-in values only, so that loading it runs no code."""

import warnings
from dataclasses import fields, is_dataclass
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import torch
from pydantic import ConfigDict, TypeAdapter, ValidationError

from matchad.errors import InputError
from matchad.files import write_bytes
from matchad.inference.archive import check_archive, find_model
from matchad.inference.model import Model
from matchad.settings import Settings

FORMAT = "matchad-model"
VERSION = 1
# A list, since pydantic takes no config for a bare dataclass.
_MODELS = TypeAdapter(list[Model], config=ConfigDict(arbitrary_types_allowed=True))


def save_model(model: Model, path: Path) -> None:
    """Write ``model`` to ``path``, whole or not at all. It replaces no file but a checkpoint."""
    if path.exists() and not (path.is_file() and (not path.stat().st_size or is_zipfile(path))):
        raise InputError(f"{path} exists and is not a model. Choose another name.")
    write_checkpoint({"format": FORMAT, "version": VERSION, "model": _plain(model)}, path)


def load_model(path: Path) -> Model:
    """Read a model file, or the one in a run's folder."""
    path = find_model(path)
    content = read_checkpoint(path)
    if "pytorch-lightning_version" in content:
        raise InputError(
            f"{path} is a training checkpoint, not a matchad model. Use the run's model.ckpt."
        )
    if content.get("format") != FORMAT:
        raise InputError(f"{path} is not a matchad model. Use a run's model.ckpt.")
    if content.get("version") != VERSION:
        raise InputError(
            f"{path} has model format {content.get('version')}, and this matchad reads format "
            f"{VERSION}. Upgrade matchad."
        )
    try:
        (model,) = _MODELS.validate_python([content.get("model")])
        _ = model.network
    except (ValidationError, RuntimeError) as error:
        raise InputError(f"{path} is a damaged matchad model.") from error
    return model


def on_cpu(model: Model) -> Model:
    """``model`` exactly as saving and loading would leave it."""
    return _MODELS.validate_python([_plain(model)])[0]


def write_checkpoint(content: dict[str, Any], path: Path) -> None:
    """Through memory, since torch would hide a full disk behind an error of its own."""
    torch.save(content, buffer := BytesIO())
    write_bytes(path, buffer.getbuffer())


def read_checkpoint(path: Path) -> dict[str, Any]:
    """The dictionary in a torch file, loaded as data."""
    check_archive(path)
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            content = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # the unpickler raises nearly anything on foreign bytes
            raise InputError(f"{path} is not a matchad model, or it is damaged.") from error
    return content if isinstance(content, dict) else {}


def _plain(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().cpu().clone()  # a view would save all of the tensor behind it
    if isinstance(value, Settings):
        return value.model_dump()
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value
