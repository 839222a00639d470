"""Every setting, with its type, range, default and help text. No torch."""

from matchad.settings.base import Settings, flat_fields, split_commas, validate
from matchad.settings.commands import (
    DEFAULT_BLOCKS,
    OTHER,
    Block,
    DataSettings,
    FitSettings,
    PredictSettings,
    ReadSettings,
    SimulateSettings,
    TrainerSettings,
    TrainSettings,
)
from matchad.settings.evaluation import PAPER_GRIDS, EvaluateSettings, Protocol
from matchad.settings.model import (
    DEFAULTS,
    METHODS,
    MIN_SUBJECTS,
    TOWER_METHODS,
    USED_BY,
    Method,
    ModelSettings,
    used_by,
)

__all__ = [
    "DEFAULTS",
    "DEFAULT_BLOCKS",
    "METHODS",
    "MIN_SUBJECTS",
    "OTHER",
    "PAPER_GRIDS",
    "TOWER_METHODS",
    "USED_BY",
    "Block",
    "DataSettings",
    "EvaluateSettings",
    "FitSettings",
    "Method",
    "ModelSettings",
    "PredictSettings",
    "Protocol",
    "ReadSettings",
    "Settings",
    "SimulateSettings",
    "TrainSettings",
    "TrainerSettings",
    "flat_fields",
    "split_commas",
    "used_by",
    "validate",
]
