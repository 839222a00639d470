"""Semi-supervised disease staging from few diagnoses."""

from typing import TYPE_CHECKING, Any

from matchad.errors import InputError

if TYPE_CHECKING:
    from matchad.estimator import MatchAD

__all__ = ["InputError", "MatchAD"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command line starts without torch.
    if name == "MatchAD":
        from matchad.estimator import MatchAD

        return MatchAD
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
