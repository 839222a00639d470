"""Semi-supervised disease staging from few diagnoses."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from matchad.errors import InputError

if TYPE_CHECKING:
    from matchad.cohort.read import read_cohort
    from matchad.estimator import MatchAD
    from matchad.evaluation.baselines import Baseline
    from matchad.evaluation.evaluate import evaluate
    from matchad.scorer import kappa_scorer
    from matchad.training.datamodule import CohortDataModule, table_loader
    from matchad.training.fit import conclude, module_for
    from matchad.training.module import MatchADModule

__all__ = [
    "Baseline",
    "CohortDataModule",
    "InputError",
    "MatchAD",
    "MatchADModule",
    "conclude",
    "evaluate",
    "kappa_scorer",
    "module_for",
    "read_cohort",
    "table_loader",
]
_MODULES = {
    "Baseline": "evaluation.baselines",
    "CohortDataModule": "training.datamodule",
    "MatchAD": "estimator",
    "MatchADModule": "training.module",
    "conclude": "training.fit",
    "evaluate": "evaluation.evaluate",
    "kappa_scorer": "scorer",
    "module_for": "training.fit",
    "read_cohort": "cohort.read",
    "table_loader": "training.datamodule",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command line starts without torch.
    if name in _MODULES:
        return getattr(import_module(f"matchad.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
