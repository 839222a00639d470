"""The final member of each kind of method, as it classifies new rows."""

from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from matchad.features.landmarks import landmarks
from matchad.features.supervised import SupervisedStep, apply_steps
from matchad.nn import neighbors
from matchad.nn.network import Network
from matchad.nn.ssl_network import SSLNetwork, side_by_side
from matchad.prior.pooled import Prior
from matchad.scoring.postprocessor import Calibration
from matchad.settings import MIN_SUBJECTS

_SMOOTHING = 0.003  # so that no model alone rules a stage out


class Classified(NamedTuple):
    """What a classifier says of n rows."""

    embedding: Tensor
    """[n, e]"""
    proba: Tensor
    """[n_encoders, n, n_stages], before calibration. Their mean is the model's."""
    reached: Tensor
    """[n]: whether any label is linked to the row through the graph."""


@dataclass(frozen=True, kw_only=True)
class Landmarks:
    """The training graph in outline: means over groups of at least five subjects."""

    embedding: Tensor
    """[n_landmarks, e]"""
    probabilities: Tensor
    """[n_landmarks, n_stages], before calibration."""
    reached: Tensor
    """[n_landmarks, 1]: the share of each group that a label can reach through the graph."""

    @classmethod
    def of(cls, z: Tensor, proba: Tensor, reached: Tensor, subjects: Tensor) -> "Landmarks":
        """Summarise the rows of a training cohort."""
        z, proba, reached = landmarks(z, subjects, proba, reached[:, None].float())
        return cls(embedding=z, probabilities=proba, reached=reached)

    def propagate(self, z: Tensor, y0: Tensor, *, k: int, alpha: float) -> tuple[Tensor, Tensor]:
        """One step of eq. 8 from the landmarks that hold about ``k`` subjects nearest to ``z``.

        Returns the probabilities [n, n_stages], and whether labels reach those landmarks.
        """
        if len(self.embedding) == 0:
            return y0, torch.zeros(len(z), dtype=torch.bool)
        points = self.embedding.to(z)
        count = min(max(1, round(k / MIN_SUBJECTS)), len(points))
        near = neighbors.nearest(z[None], points[None], count)[0]
        distance = neighbors.distances(z, points, near)
        sigma = neighbors.bandwidth(distance)
        weights = neighbors.affinity(distance, sigma, sigma[:, None])[..., None]
        weights = weights / weights.sum(1, keepdim=True)
        f = torch.lerp(y0, (weights * self.probabilities.to(z)[near]).sum(1), alpha)
        return f, (weights * self.reached[near]).sum((1, 2)) >= 0.5


@dataclass(frozen=True, kw_only=True)
class _StoredNetwork:
    state_dict: dict[str, Tensor]
    n_stages: int

    def build(self) -> nn.Module:
        """The layers that ``state_dict`` fills."""
        raise NotImplementedError

    @cached_property
    def networks(self) -> dict[torch.dtype, nn.Module]:
        """In double precision for predictions, and in single, twice as fast, for attributions."""
        network = self.build().double().eval().requires_grad_(False)
        network.load_state_dict(self.state_dict)
        return {torch.double: network, torch.float: deepcopy(network).float()}


@dataclass(frozen=True, kw_only=True)
class GraphClassifier(_StoredNetwork):
    """MATCH-AD: the prior gives a row its initial label, and its neighbours then move it."""

    kind: Literal["graph"] = "graph"
    widths: list[int]
    """Of the encoder, from its input to its embedding."""
    batch_norm: bool
    prior: Prior | None
    k: int
    alpha: float
    inputs: Tensor | None = None
    """The positions of the features that the encoder takes, unless it takes all."""

    n_encoders = 1

    def build(self) -> nn.Module:
        return Network(1, self.widths, torch.Generator(), batch_norm=self.batch_norm)

    def __call__(self, x: Tensor, landmarks: Landmarks) -> Classified:
        inputs = x if self.inputs is None else x.index_select(1, self.inputs)
        z = self.networks[x.dtype](inputs[None])[0]
        y0 = self.prior(x) if self.prior else x.new_ones(len(x), self.n_stages) / self.n_stages
        proba, reached = landmarks.propagate(z, y0, k=self.k, alpha=self.alpha)
        return Classified(z, proba[None], reached)


@dataclass(frozen=True, kw_only=True)
class SSLClassifier(_StoredNetwork):
    """DSSL or one of its baselines: the EMA of its networks, with no graph."""

    kind: Literal["ssl"] = "ssl"
    widths: list[list[int]]
    """Of each encoder."""

    @property
    def n_encoders(self) -> int:
        return len(self.widths)

    def build(self) -> nn.Module:
        return SSLNetwork(1, self.widths, self.n_stages, torch.Generator())

    def __call__(self, x: Tensor, landmarks: Landmarks) -> Classified:
        z, log_p = self.networks[x.dtype](x[None])
        reached = torch.ones(len(x), dtype=torch.bool)
        return Classified(side_by_side(z)[0], log_p[:, 0].exp(), reached)


@dataclass(frozen=True, kw_only=True)
class LocalExpert:
    """A prior that was fitted to a new cohort's labels alone."""

    prior: Prior
    weights: Tensor
    """[d], of the features."""
    shares: Tensor
    """[n_stages], of its labels."""

    def __call__(self, x: Tensor) -> Tensor:
        return evidence(self.prior(x * self.weights.to(x)), self.shares)


@dataclass(frozen=True, kw_only=True)
class AdaptedClassifier:
    """A stored classifier and a local expert in a logarithmic pool, for another cohort."""

    kind: Literal["adapted"] = "adapted"
    supervised_steps: list[SupervisedStep]
    """Those of ``stored``. The local expert reads all features."""
    stored: "Classifier"
    calibration: Calibration
    """Of ``stored``."""
    shares: Tensor
    """[n_stages], in the cohort of ``stored``."""
    local: LocalExpert | None
    exponents: Tensor
    """[2]: the weight of the stored evidence, and of the local."""
    intercept: Tensor
    """[n_stages]"""

    @property
    def n_encoders(self) -> int:
        return self.stored.n_encoders

    @property
    def state_dict(self) -> dict[str, Tensor]:
        return self.stored.state_dict

    @property
    def networks(self) -> dict[torch.dtype, nn.Module]:
        return self.stored.networks

    def __call__(self, x: Tensor, landmarks: Landmarks) -> Classified:
        stored = self.stored(apply_steps(self.supervised_steps, x[None])[0], landmarks)
        proba = stored.proba.mean(0)
        logits = self.exponents[0].item() * evidence(self.calibration(proba), self.shares)
        if self.local is not None:
            logits = logits + self.exponents[1].item() * self.local(x)
        pooled = (logits + self.intercept.to(x)).softmax(-1)
        # Each encoder keeps its ratio to their mean, so that it can still be explained alone.
        return stored._replace(proba=pooled * (stored.proba + _SMOOTHING) / (proba + _SMOOTHING))


def evidence(proba: Tensor, shares: Tensor) -> Tensor:
    """The log-likelihood ratio of each stage, from a model that learned from these ``shares``.

    It is 0 for a stage that the model never saw.
    """
    shares = shares.to(proba)
    return ((proba + _SMOOTHING) / (shares + _SMOOTHING)).log() * (shares > 0)


Classifier = Annotated[
    GraphClassifier | SSLClassifier | AdaptedClassifier, Field(discriminator="kind")
]
