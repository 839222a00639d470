"""From a model's probabilities to calibrated ones, a stage, and a conformal set of stages."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

MIN_PROBABILITY = 1e-12


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """Temperature scaling with a bias for each stage: ``softmax(log p / temperature + bias)``."""

    inverse_temperature: float
    bias: Tensor

    def __call__(self, proba: Tensor) -> Tensor:
        log_proba = proba.clamp_min(MIN_PROBABILITY).log()
        return (self.inverse_temperature * log_proba + self.bias.to(proba)).softmax(-1)


@dataclass(frozen=True, kw_only=True)
class Decision:
    """The decision rule: the stage with the largest ``(p - offset) * class_weight``."""

    offset: Tensor
    class_weight: Tensor

    def __call__(self, proba: Tensor) -> Tensor:
        return ((proba - self.offset.to(proba)) * self.class_weight.to(proba)).argmax(-1)


class CalibratedPrediction(NamedTuple):
    """Calibrated probabilities, the chosen stage and the conformal set of each row."""

    probabilities: Tensor
    """[n, n_stages]"""
    stage: Tensor
    """[n]"""
    sets: Tensor
    """[n, n_stages]: whether each stage is in the row's set."""


@dataclass(frozen=True, kw_only=True)
class Postprocessor:
    """Calibration, the decision rule and the conformal sets.

    All are fixed in training, so no row's answer depends on another row.
    """

    calibration: Calibration
    decision: Decision
    conformal_thresholds: Tensor
    """[n_stages]: the probability from which each stage enters a set."""
    ordered: bool

    def __call__(self, uncalibrated_proba: Tensor) -> CalibratedPrediction:
        proba = self.calibration(uncalibrated_proba)
        stage = self.decision(proba)
        sets = (proba >= self.conformal_thresholds.to(proba)).scatter_(1, stage[:, None], True)
        if self.ordered:  # a run of neighbours
            sets = (sets.cumsum(1) > 0) & (sets.flip(1).cumsum(1).flip(1) > 0)
        return CalibratedPrediction(proba, stage, sets)


def severity(proba: Tensor) -> Tensor:
    """The expected position among ordered stages, from 0 for the mildest."""
    return proba @ torch.arange(proba.shape[-1]).to(proba)
