"""Every setting, with its type, range, default and help text."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from matchad.errors import InputError, suggestion

MIN_SUBJECTS = 5
"""Fewest subjects behind any landmark or category name that a saved model keeps."""


def split_commas(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int | float) else value


Names = Annotated[tuple[str, ...], BeforeValidator(split_commas)]
Widths = Annotated[tuple[PositiveInt, ...], BeforeValidator(split_commas)]
Block = Literal[
    "mri", "csf", "plasma", "pet", "demographics", "history", "cognition", "staging", "other"
]
Blocks = Annotated[tuple[Block, ...], BeforeValidator(split_commas)]
DEFAULT_BLOCKS: tuple[Block, ...] = ("mri", "csf", "demographics")
OTHER = "other"
Method = Literal["matchad", "paper"]


class Settings(BaseModel):
    """Frozen, and strict about unknown keys. A field's docstring is its help text."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )


class ModelSettings(Settings):
    """The parts of the method. The defaults are those of ``matchad``; ``PAPER`` has the rest."""

    folds: int = Field(5, ge=2, le=20)
    """folds for out-of-fold scores; each has its own ensemble member"""
    scaling: Literal["soft", "robust"] = "soft"
    """soft: scale, clip softly, then impute; robust: impute, then scale by median and IQR"""
    impute_neighbors: int = Field(25, ge=1)
    """subjects averaged to fill a missing value"""
    impute_donors: int = Field(2048, ge=1)
    """most rows searched for those subjects"""
    hot_deck: bool = True
    """learn from labelled rows with their gaps copied from one subject, so gaps do not show"""
    feature_weights: bool = True
    """weight each feature by its correlation with the stages"""
    prior: bool = True
    """seed unlabelled subjects with ridge models, not uniformly"""
    hidden: Widths = (128, 64, 32)
    """widths of the encoder's layers; the last is the embedding. With none, the features are"""
    batch_norm: bool = False
    """normalise batches between layers"""
    corruption: float = Field(0.25, ge=0, lt=1)
    """share of input cells swapped with another subject's"""
    ensemble: bool = True
    """build the final graph on all members' embeddings, not on the last member's alone"""
    k: int = Field(15, ge=1)
    """neighbours of each subject in the graph"""
    symmetric: bool = False
    """symmetric graph (eq. 6 and 7), not a directed one with rows that sum to 1"""
    alpha: float = Field(0.3, ge=0, le=0.99)
    """weight of the neighbours against a subject's own seed"""
    decision: Literal["kappa", "likeliest"] = "kappa"
    """choose the stage that maximises expected kappa (this needs the prior), or the likeliest"""
    pretrain_epochs: int = Field(0, ge=0)
    """epochs of the autoencoder alone"""
    pretrain_batch_size: int = Field(64, ge=4)
    """rows in a pre-training batch"""
    rounds: int = Field(4, ge=1)
    """rounds of joint training"""
    steps: int = Field(30, ge=1)
    """gradient steps in a round"""
    batch_size: int = Field(256, ge=4)
    """rows in a joint step; the paper method takes the whole cohort instead"""
    tolerance: float = Field(0.0, ge=0, le=1)
    """stop once a round changes the stage of less than this share of rows"""
    learning_rate: float = Field(3e-3, gt=0, le=1)
    """peak learning rate"""
    weight_decay: float = Field(0.1, ge=0)
    """weight decay (lambda 1)"""
    kl_weight: float = Field(0.0, ge=0)
    """weight of the KL term in L_AE (lambda 2)"""
    head_weight: float = Field(1.0, ge=0)
    """weight of a linear head's cross-entropy against the seeds; the paper method has none"""
    propagation_weight: float = Field(1.0, ge=0)
    """weight of L_prop (beta 1)"""
    transport_weight: float = Field(0.1, ge=0)
    """weight of L_OT (beta 2)"""
    smoothness_weight: float = Field(0.1, ge=0)
    """weight of L_smooth (beta 3)"""
    entropy: float = Field(0.1, gt=0, le=1)
    """Sinkhorn regularisation, as a share of the mean cost"""
    cloud_size: int = Field(32, ge=1, le=2048)
    """most rows of a stage that enter a Sinkhorn problem"""


PAPER: dict[str, Any] = {
    "scaling": "robust",
    "impute_neighbors": 5,
    "impute_donors": 8192,
    "hot_deck": False,
    "feature_weights": False,
    "prior": False,
    "batch_norm": True,
    "corruption": 0.0,
    "ensemble": False,
    "symmetric": True,
    "alpha": 0.2,
    "decision": "likeliest",
    "pretrain_epochs": 100,
    "rounds": 10,
    "steps": 1,
    "tolerance": 0.001,
    "learning_rate": 1e-3,
    "weight_decay": 1e-5,
    "kl_weight": 1e-2,
    "head_weight": 0.0,
    "smoothness_weight": 0.0,
    "entropy": 0.05,
    "cloud_size": 256,
}


class TrainerSettings(Settings):
    """Where Lightning trains."""

    accelerator: Literal["auto", "cpu", "gpu", "cuda"] = "auto"
    """auto takes a CUDA GPU where there is one"""
    devices: int = 1
    """devices to train on; only 1 is supported"""

    @field_validator("devices")
    @classmethod
    def _one_device(cls, devices: int) -> int:
        if devices != 1:
            raise ValueError("training runs on one device")
        return devices


class RunSettings(Settings):
    """What fitting and evaluating share."""

    method: Method = "matchad"
    """matchad, or paper for MATCH-AD as printed"""
    keep_labels: float | None = Field(None, gt=0)
    """mask all but this share (up to 1) or count of labelled subjects, and score on the rest"""
    seed: int = Field(0, ge=0)
    """seed of the mask, the folds and the training"""
    model: ModelSettings = ModelSettings()
    trainer: TrainerSettings = TrainerSettings()

    @field_validator("keep_labels")
    @classmethod
    def _share_or_count(cls, value: float | None) -> float | None:
        if value is not None and value > 1 and not value.is_integer():
            raise ValueError("give a share up to 1, or a whole number of subjects")
        return value


class FitSettings(RunSettings):
    """How a cohort is fitted. ``model`` starts from the method's own defaults."""

    @model_validator(mode="before")
    @classmethod
    def _method_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        overrides = values.get("model", {})
        if values.get("method") == "paper" and isinstance(overrides, dict):
            return values | {"model": PAPER | overrides}
        return values


class ReadSettings(Settings):
    """What the files' columns mean, and which rows and columns to use."""

    label: str | None = None
    """column of stages, if not named label, diagnosis, dx or stage"""
    id: str | None = None
    """column of row ids, if not named id"""
    subject: str | None = None
    """column that groups one person's visits"""
    site: str | None = None
    """column of sites; adds a score with whole sites held out"""
    stages: Names = ()
    """the stages, mildest first, such as CN,MCI,AD"""
    features: Blocks = ()
    """blocks to use: mri, csf, plasma, pet, demographics, history, cognition, staging, other.
    By default mri,csf,demographics for NACC and ADNI, and all of a plain table"""
    require: Blocks = ()
    """drop the rows that have no value in one of these blocks"""
    drop: Names = ()
    """columns to leave out"""
    keep: Names = ()
    """columns to use although they would be left out"""
    categorical: Names = ()
    """columns to read as categories although they hold numbers"""
    visits: Literal["first", "all"] | None = None
    """first for one row per person, or all. By default first for NACC, and otherwise all"""
    window: int = Field(183, ge=0, le=36500)
    """most days between a NACC or ADNI measurement and its visit"""


class DataSettings(ReadSettings):
    """Which files to read, and how."""

    data: Annotated[
        tuple[Path, ...],
        BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    ] = ()
    """tables, or a folder of them: CSV, TSV, Excel or Parquet"""

    @property
    def reading(self) -> ReadSettings:
        """The settings without the paths, as a saved model keeps them."""
        return ReadSettings(**self.model_dump(include=set(ReadSettings.model_fields)))


class TrainSettings(FitSettings, DataSettings):
    """All that ``matchad train`` needs to repeat a run."""


class PredictSettings(Settings):
    """What ``matchad predict`` does otherwise than training did."""

    id: str | None = None
    """column of row ids, if not as in training"""
    label: str | None = None
    """column to copy into 'given'; it never affects a stage"""
    visits: Literal["first", "all"] | None = None
    """first for one row per person, or all. By default as in training"""
    any_units: bool = False
    """accept a column whose values are far larger or smaller than in training"""


class SimulateSettings(Settings):
    """What ``matchad simulate`` writes."""

    format: Literal["table", "nacc", "adni"] = "table"
    """table, or the layout of nacc's or adni's files"""
    subjects: int = Field(1000, ge=1, le=5_000_000)
    """number of subjects"""
    labelled: float = Field(0.3, ge=0, le=1)
    """share of a table's subjects with a diagnosis"""
    seed: int = Field(0, ge=0)
    """seed of the sample; all seeds draw from one population"""


S = TypeVar("S", bound=Settings)


def validate(kind: type[S], values: Mapping[str, Any]) -> S:
    """Build settings from plain values, or raise ``InputError`` about the first bad one."""
    try:
        return kind.model_validate(dict(values))
    except ValidationError as error:
        first = error.errors()[0]
        name = ".".join(part for part in first["loc"] if isinstance(part, str))
        if first["type"] == "extra_forbidden":
            hint = suggestion(name, flat_fields(kind))
            raise InputError(f"There is no setting {name!r}.{hint}") from None
        reason = first["msg"].removeprefix("Value error, ")
        reason = reason[0].lower() + reason[1:]
        if first["type"] == "string_type" and isinstance(first["input"], bool):
            reason = "YAML reads no and yes as switches, so put them in quotes"
        raise InputError(f"The setting {name} cannot be {first['input']!r}: {reason}.") from None


def flat_fields(kind: type[Settings]) -> dict[str, Any]:
    """The fields of a settings class and of its sections, by dotted name."""
    fields = {}
    for name, field in kind.model_fields.items():
        if isinstance(field.default, Settings):
            inner = flat_fields(type(field.default))
            fields.update({f"{name}.{key}": value for key, value in inner.items()})
        else:
            fields[name] = field
    return fields
