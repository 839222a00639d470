"""``model.ckpt``: tensors and built-in values only, so that loading it runs no code.

It is a Lightning checkpoint without the training state. A training checkpoint that holds the same
entries serves as a model too.
"""

import warnings
from dataclasses import fields, is_dataclass
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import torch
from pydantic import ConfigDict, TypeAdapter

from matchad.errors import InputError
from matchad.files import write_bytes
from matchad.inference.archive import check_archive, find_model
from matchad.inference.migrations import MIGRATIONS
from matchad.inference.model import Model
from matchad.settings import Settings

FORMAT = "matchad-model"
VERSION = 2
LIGHTNING_VERSION = "pytorch-lightning_version"
# A list, since pydantic takes no config for a bare dataclass.
_MODELS = TypeAdapter(list[Model], config=ConfigDict(arbitrary_types_allowed=True))


def save_model(model: Model, path: Path) -> None:
    """Write ``model`` to ``path``, whole or not at all. It replaces no file but a checkpoint."""
    if path.exists() and not (path.is_file() and (not path.stat().st_size or is_zipfile(path))):
        raise InputError(f"{path} exists and is not a model. Choose another name.")
    content = model_entries(model)
    content["hyper_parameters"] |= {"n_members": 1}
    write_checkpoint(content | {LIGHTNING_VERSION: "2.6.0"}, path)


def load_model(path: Path) -> Model:
    """Read a model file or a training checkpoint, or the model in a run's folder."""
    path = find_model(path)
    return model_in(read_checkpoint(path), path)


def model_entries(model: Model) -> dict[str, Any]:
    """The entries of a checkpoint that hold ``model``."""
    stored = _plain(model)
    hyper_parameters = stored.pop("hyper_parameters")
    return {
        "format": FORMAT,
        "version": VERSION,
        "hyper_parameters": hyper_parameters,
        "model": stored,
    }


def model_in(content: dict[str, Any], source: object) -> Model:
    """The model in a checkpoint of any released format. ``source`` names it in errors."""
    if content.get("format") != FORMAT:
        if LIGHTNING_VERSION in content:
            raise InputError(
                f"{source} is a checkpoint of unfinished training, and holds no matchad model. "
                "Finish the run, or use its model.ckpt."
            )
        raise InputError(f"{source} is not a matchad model. Use a run's model.ckpt.")
    version = content.get("version")
    if version not in (*MIGRATIONS, VERSION):
        raise InputError(
            f"{source} has model format {version}, and this matchad reads formats up to "
            f"{VERSION}. Upgrade matchad."
        )
    try:
        for older in range(version, VERSION):
            content = MIGRATIONS[older](content)
        model = _validated(content)
        _ = model.classifier.networks
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise InputError(f"{source} is a damaged matchad model.") from error
    return model


def on_cpu(model: Model) -> Model:
    """``model`` exactly as saving and loading would leave it."""
    return _validated(model_entries(model))


def write_checkpoint(content: dict[str, Any], path: Path) -> None:
    """Write through memory, since torch would hide a full disk behind an error of its own."""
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


def _validated(content: dict[str, Any]) -> Model:
    values = content["model"] | {"hyper_parameters": content["hyper_parameters"]}
    return _MODELS.validate_python([values])[0]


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
