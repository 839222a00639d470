"""The methods, their parts, and each one's defaults."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

from pydantic import (
    Field,
)

from matchad.settings.base import Settings, Widths

MIN_SUBJECTS = 5
"""Fewest subjects behind any landmark or category name that a saved model keeps."""


GraphMethod = Literal["matchad", "paper"]
TowerMethod = Literal["dssl", "mixmatch", "fixmatch", "simple", "ccssl", "lassl", "supervised"]
Method = Literal[GraphMethod, TowerMethod]
Goal = Literal["kappa", "accuracy", "balanced_accuracy"]
Calibrating = Literal["full", "temperature", "none"]
GRAPH_METHODS, TOWER_METHODS, METHODS = map(get_args, (GraphMethod, TowerMethod, Method))


class ModelSettings(Settings):
    """The parts of the method. The defaults are those of ``matchad``; ``DEFAULTS`` has the rest."""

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
    """seed unlabelled subjects with ridge models and a forest, not uniformly"""
    hidden: Widths = (128, 64, 32)
    """widths of the encoder's layers; the last is the embedding. With none, the features are"""
    batch_norm: bool = False
    """normalise batches between layers"""
    corruption: float = Field(0.25, ge=0, lt=1)
    """share of input cells swapped with another subject's"""
    k: int = Field(15, ge=1)
    """neighbours of each subject in the graph"""
    symmetric: bool = False
    """symmetric graph (eq. 6 and 7), not a directed one with rows that sum to 1"""
    alpha: float = Field(0.1, ge=0, le=0.99)
    """weight of the neighbours against a subject's own seed"""
    calibration: Calibrating = "full"
    """what is fitted to the out-of-fold answers: full (a temperature, and a bias for each stage),
    temperature, or none"""
    goal: Goal = "kappa"
    """what the choice of stage maximises: kappa, accuracy (the likeliest) or balanced_accuracy"""
    coverage: float = Field(0.9, ge=0.5, lt=1)
    """how often stage_set should hold the true stage, within each stage"""
    pretrain_epochs: int = Field(0, ge=0)
    """epochs of the autoencoder alone"""
    pretrain_batch_size: int = Field(64, ge=4)
    """rows in a pre-training batch"""
    rounds: int = Field(4, ge=1)
    """rounds of joint training"""
    steps: int = Field(10, ge=1)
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
    items: int = Field(15, ge=1)
    """features to keep: those most correlated with the visible labels"""
    noise: float = Field(0.1, ge=0)
    """standard deviation of the weak augmentation"""
    average: float = Field(0.99, ge=0, lt=1)
    """decay of the running average of the weights, which makes the predictions"""
    threshold: float = Field(0.95, ge=0, le=1)
    """confidence from which a guess serves as a label (tau)"""
    unlabelled_weight: float = Field(1.0, ge=0)
    """weight of the loss on guessed labels"""
    pair_weight: float = Field(1.0, ge=0)
    """weight of the pair or contrastive loss"""
    difference_weight: float = Field(0.1, ge=0)
    """weight of the regulariser that keeps the two encoders apart (beta)"""
    same_encoders: bool = False
    """give both encoders the same shape"""


_PAPER: dict[str, Any] = {
    "scaling": "robust",
    "impute_neighbors": 5,
    "impute_donors": 8192,
    "hot_deck": False,
    "feature_weights": False,
    "prior": False,
    "batch_norm": True,
    "corruption": 0.0,
    "symmetric": True,
    "alpha": 0.2,
    "calibration": "none",
    "goal": "accuracy",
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
_TOWERS: dict[str, Any] = {
    "feature_weights": False,
    "prior": False,
    "calibration": "temperature",
    "goal": "accuracy",
    "hidden": (128, 64),
    "corruption": 0.15,
    "rounds": 10,
    "steps": 40,
    "learning_rate": 2e-3,
    "weight_decay": 0.01,
}
DEFAULTS: dict[str, dict[str, Any]] = dict.fromkeys(TOWER_METHODS, _TOWERS) | {
    "matchad": {},
    "paper": _PAPER,
    "dssl": _TOWERS | {"threshold": 0.9},
}
_SHARED = (
    "folds scaling impute_neighbors impute_donors hot_deck hidden calibration goal coverage "
    "rounds steps batch_size learning_rate weight_decay"
)
_STRONG = ("fixmatch", "simple", "ccssl", "lassl")
USED_BY: dict[str, tuple[str, ...]] = (
    dict.fromkeys(ModelSettings.model_fields, GRAPH_METHODS)
    | dict.fromkeys(_SHARED.split(), METHODS)
    | dict.fromkeys(["items", "noise", "average"], TOWER_METHODS)
    | dict.fromkeys(["difference_weight", "same_encoders"], ("dssl",))
    | {
        "corruption": (*GRAPH_METHODS, *_STRONG),
        "threshold": ("dssl", *_STRONG),
        "unlabelled_weight": ("dssl", "mixmatch", *_STRONG),
        "pair_weight": ("simple", "ccssl", "lassl"),
    }
)
"""The methods that each setting has a bearing on."""


def used_by(method: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the model settings ``values`` that ``method`` has."""
    return {name: value for name, value in values.items() if method in USED_BY[name]}


def in_effect(method: str, settings: ModelSettings) -> ModelSettings:
    """Uniform seeds keep probabilities too flat to calibrate, or to weigh against stage shares."""
    if settings.prior or method in TOWER_METHODS:
        return settings
    return settings.model_copy(update={"calibration": "none", "goal": "accuracy"})
