"""One settings class for each method, with that method's defaults on its fields."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from matchad.settings.base import Settings, Widths

MIN_SUBJECTS = 5
"""Fewest subjects behind any statistic or category name that a saved model keeps."""
MIN_SUBJECTS_TO_SHARE = 20
"""Fewest subjects in a cohort whose saved model may be passed on."""

ScalingRecipe = Literal["soft", "robust"]
Goal = Literal["kappa", "accuracy", "balanced_accuracy"]
CalibrationKind = Literal["full", "temperature", "none"]


class PreprocessSettings(Settings):
    """Scaling and imputation."""

    scaling: ScalingRecipe = "soft"
    """soft: scale, clip softly, then impute; robust: impute, then scale by median and IQR"""
    impute_neighbors: int = Field(25, ge=1)
    """subjects averaged to fill a missing value"""
    impute_donors: int = Field(2048, ge=1)
    """most rows searched for those subjects"""
    hot_deck: bool = True
    """hot-deck imputation for labelled rows, so that a model cannot learn from their gaps"""


class DecisionSettings(Settings):
    """From probabilities to a stage and a set of stages."""

    calibration: CalibrationKind = "full"
    """what is fitted to the out-of-fold probabilities: full (a temperature, and a bias for each
    stage), temperature, or none"""
    goal: Goal = "kappa"
    """decision metric, which the choice of stage maximises: kappa, accuracy (the likeliest) or
    balanced_accuracy"""
    coverage: float = Field(0.9, ge=0.5, lt=1)
    """how often the conformal stage_set should hold the true stage, within each stage"""


class ModelSettings(DecisionSettings, PreprocessSettings):
    """What all methods have."""

    method: ClassVar[str]
    """The name that ``--method`` takes."""
    title: ClassVar[str]
    """How a report names the method."""

    folds: int = Field(5, ge=2, le=20)
    """folds for out-of-fold scores; each has a model of its own"""
    hidden: Widths = (128, 64, 32)
    """widths of the encoder's layers; the last is the embedding. With none, the features are"""
    rounds: int = Field(4, ge=1)
    """rounds of joint training, each one epoch"""
    steps: int = Field(10, ge=1)
    """gradient steps in a round"""
    learning_rate: float = Field(3e-3, gt=0, le=1)
    """peak learning rate"""
    weight_decay: float = Field(0.1, ge=0)
    """weight decay (lambda 1)"""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        """A field that only changes its default keeps its parent's range and help text."""
        for parent in cls.__bases__:
            for name, inherited in getattr(parent, "model_fields", {}).items():
                cls.model_fields[name].metadata = inherited.metadata
                cls.model_fields[name].description = inherited.description


class MinibatchSettings(ModelSettings):
    """The methods that step on samples of rows."""

    batch_size: int = Field(256, ge=4)
    """rows in a joint step"""


class GraphSettings(ModelSettings):
    """Both forms of MATCH-AD."""

    feature_weights: bool = True
    """weight each feature by its correlation with the stages"""
    prior: bool = True
    """start unlabelled subjects from ridge models and a forest, not from equal probabilities"""
    batch_norm: bool = False
    """normalise batches between layers"""
    corruption: float = Field(0.25, ge=0, lt=1)
    """share of input cells swapped with another subject's"""
    k: int = Field(15, ge=1)
    """neighbours of each subject in the graph"""
    symmetric: bool = False
    """symmetric graph (eq. 6 and 7), not a directed one with rows that sum to 1"""
    alpha: float = Field(0.1, ge=0, le=0.99)
    """weight of the neighbours against a subject's own initial label"""
    pretrain_epochs: int = Field(0, ge=0)
    """epochs of the autoencoder alone"""
    pretrain_batch_size: int = Field(64, ge=4)
    """rows in a pre-training batch"""
    tolerance: float = Field(0.0, ge=0, le=1)
    """stop once a round changes the stage of less than this share of rows"""
    kl_weight: float = Field(0.0, ge=0)
    """weight of the KL term in L_AE (lambda 2)"""
    propagation_weight: float = Field(1.0, ge=0)
    """weight of L_prop (beta 1)"""
    transport_weight: float = Field(0.1, ge=0)
    """weight of L_OT (beta 2)"""
    smoothness_weight: float = Field(0.1, ge=0)
    """weight of L_smooth (beta 3)"""
    entropy: float = Field(0.1, gt=0, le=1)
    """Sinkhorn's epsilon, as a share of the mean cost"""
    cloud_size: int = Field(32, ge=1, le=2048)
    """most points of a stage that enter a Sinkhorn problem"""

    def n_inputs(self, n_features: int) -> int:
        """How many of so many features the networks take."""
        return n_features

    @model_validator(mode="after")
    def _without_a_prior(self) -> Self:
        """Its probabilities are then too flat to calibrate, or to weigh against stage shares."""
        if self.prior:
            return self
        for name, only in ("calibration", "none"), ("goal", "accuracy"):
            if getattr(self, name) not in (only, type(self).model_fields[name].default):
                raise ValueError(
                    f"Without model.prior, which --method paper also lacks, model.{name} "
                    f"can only be {only}."
                )
            vars(self)[name] = only
        return self


class MatchADSettings(GraphSettings, MinibatchSettings):
    """The default method."""

    method = "matchad"
    title = "its default method"

    head_weight: float = Field(1.0, ge=0)
    """weight of a linear head's cross-entropy against the initial labels"""
    marker_prior: bool = True
    """let the prior use the published direction and strength of the markers that it knows"""
    visit_edges: bool = True
    """propagate along each person's visits, and fit forecasts, where a cohort has repeat visits"""
    max_inputs: int = Field(1024, ge=1)
    """most features that the networks take, by their weights; the prior takes all"""

    def n_inputs(self, n_features: int) -> int:
        # Pre-training serves all members with one network, and so with one set of features.
        can_screen = self.feature_weights and not self.pretrain_epochs
        return min(n_features, self.max_inputs) if can_screen else n_features


class PaperSettings(GraphSettings):
    """MATCH-AD as printed (Moayedikia and Fin 2025, arXiv:2512.17276)."""

    method = "paper"
    title = "MATCH-AD as printed"

    scaling: ScalingRecipe = "robust"
    impute_neighbors: int = 5
    impute_donors: int = 8192
    hot_deck: bool = False
    feature_weights: bool = False
    prior: bool = False
    batch_norm: bool = True
    corruption: float = 0.0
    symmetric: bool = True
    alpha: float = 0.2
    calibration: CalibrationKind = "none"
    goal: Goal = "accuracy"
    pretrain_epochs: int = 100
    rounds: int = 10
    steps: int = 1
    tolerance: float = 0.001
    learning_rate: float = 1e-3
    weight_decay: float = 1e-5
    kl_weight: float = 1e-2
    smoothness_weight: float = 0.0
    entropy: float = 0.05
    cloud_size: int = 256


class SSLSettings(MinibatchSettings):
    """DSSL, its semi-supervised baselines, and their supervised control.

    The short run, the noise and the weight decay keep a network from memorising a few labels.
    """

    few_labels: ClassVar[int] = 120
    """The most labelled subjects with which the settings apply as they stand."""

    calibration: CalibrationKind = "temperature"
    goal: Goal = "accuracy"
    hidden: Widths = (128, 64)
    rounds: int = 10
    steps: int = 10
    learning_rate: float = 2e-3
    weight_decay: float = 3.0
    items: int = Field(15, ge=1)
    """number of selected features: those most correlated with the training labels"""
    noise: float = Field(0.5, ge=0)
    """standard deviation of the weak augmentation. Beyond 120 labelled subjects, it and the weight
    decay shrink, and the learning rate grows"""
    average: float = Field(0.99, ge=0, lt=1)
    """EMA decay of the weights that make the predictions"""

    def encoder_widths(self, n_inputs: int) -> list[list[int]]:
        """The widths of each encoder, from its input to its embedding."""
        return [[n_inputs, *self.hidden]]

    def scaled(self, n_labelled: int) -> Self:
        """For this many labelled subjects. Many would be underfitted by what suits a few."""
        ratio = max(1, n_labelled / self.few_labels)
        changed = {
            "noise": self.noise / ratio,
            "weight_decay": self.weight_decay / ratio**2,
            "learning_rate": self.learning_rate * min(ratio, 4),
        }
        return self.model_copy(update=changed)


class SupervisedSettings(SSLSettings):
    method = "supervised"
    title = "a supervised network"

    corruption: float = Field(0.05, ge=0, lt=1)
    """share of input cells swapped with another subject's"""


class PseudoLabelSettings(SSLSettings):
    """The methods that learn from their own predictions."""

    unlabelled_weight: float = Field(1.0, ge=0)
    """weight of the loss on pseudo-labels"""


class MixMatchSettings(PseudoLabelSettings):
    method = "mixmatch"
    title = "MixMatch, adapted to tables"

    unlabelled_weight: float = 0.3


class ThresholdSettings(PseudoLabelSettings):
    """Those that keep confident predictions only."""

    threshold: float = Field(0.95, ge=0, le=1)
    """confidence from which a prediction serves as a pseudo-label (tau)"""


class DSSLSettings(ThresholdSettings):
    method = "dssl"
    title = "a reconstruction of DSSL"

    threshold: float = 0.9
    difference_weight: float = Field(0.1, ge=0)
    """weight of the regulariser that keeps the two encoders apart (beta)"""
    same_encoders: bool = False
    """give both encoders the same shape"""

    def encoder_widths(self, n_inputs: int) -> list[list[int]]:
        """The second encoder is deeper and narrower than the first."""
        first = [n_inputs, *self.hidden]
        deeper = [n_inputs, *first[-1:] * len(first)]
        return [first, first if self.same_encoders else deeper]


class FixMatchSettings(ThresholdSettings):
    method = "fixmatch"
    title = "FixMatch, adapted to tables"

    unlabelled_weight: float = 0.3
    corruption: float = Field(0.15, ge=0, lt=1)
    """share of input cells swapped with another subject's"""


class SimPLESettings(FixMatchSettings):
    method = "simple"
    title = "SimPLE, adapted to tables"

    unlabelled_weight: float = 1.0
    pair_weight: float = Field(0.2, ge=0)
    """weight of the pair or contrastive loss"""


class ContrastiveSettings(SimPLESettings):
    """Those whose pair loss is taken through a projection head."""


class CCSSLSettings(ContrastiveSettings):
    method = "ccssl"
    title = "CCSSL, adapted to tables"


class LaSSLSettings(ContrastiveSettings):
    method = "lassl"
    title = "LaSSL, adapted to tables"


METHODS: dict[str, type[ModelSettings]] = {
    kind.method: kind
    for kind in (
        MatchADSettings,
        PaperSettings,
        DSSLSettings,
        MixMatchSettings,
        FixMatchSettings,
        SimPLESettings,
        CCSSLSettings,
        LaSSLSettings,
        SupervisedSettings,
    )
}
MODEL_FIELDS = {
    name: field for kind in METHODS.values() for name, field in kind.model_fields.items()
}
"""Every method's settings, by name."""


def methods_with(setting: str) -> list[str]:
    """The methods that have a setting of this name."""
    return [method for method, kind in METHODS.items() if setting in kind.model_fields]
