"""Semi-supervised disease staging from few diagnoses."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from matchad.errors import InputError

if TYPE_CHECKING:
    from matchad.estimator import MatchAD
    from matchad.evaluation.evaluate import evaluate

__all__ = ["InputError", "MatchAD", "evaluate"]
_MODULES = {"MatchAD": "matchad.estimator", "evaluate": "matchad.evaluation.evaluate"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command line starts without torch.
    if name in _MODULES:
        return getattr(import_module(_MODULES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
