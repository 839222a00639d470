"""From a model's raw probabilities to calibrated ones, a stage, and a set of stages."""

from dataclasses import dataclass

import torch
from torch import Tensor

SMALLEST = 1e-12


@dataclass(frozen=True)
class Calibration:
    """``softmax(power * log p + bias)``"""

    power: float
    bias: Tensor

    def __call__(self, raw: Tensor) -> Tensor:
        return (self.power * raw.clamp_min(SMALLEST).log() + self.bias.to(raw)).softmax(-1)


@dataclass(frozen=True)
class Decision:
    """The stage with the highest probability less its handicap, times its gain."""

    handicap: Tensor
    gain: Tensor

    def __call__(self, probabilities: Tensor) -> Tensor:
        return (
            (probabilities - self.handicap.to(probabilities)) * self.gain.to(probabilities)
        ).argmax(-1)


@dataclass(frozen=True)
class Verdict:
    """An entry per row."""

    probabilities: Tensor
    stage: Tensor
    sets: Tensor
    """[n, stages]: whether each stage is in the row's set."""


@dataclass(frozen=True)
class Rule:
    """All of it is fixed in training, so no row's verdict depends on another row."""

    calibration: Calibration
    decision: Decision
    floors: Tensor
    """The probability from which each stage enters a set."""
    ordered: bool

    def __call__(self, raw: Tensor) -> Verdict:
        p = self.calibration(raw)
        stage = self.decision(p)
        sets = (p >= self.floors.to(p)).scatter_(1, stage[:, None], True)
        if self.ordered:  # a run of neighbours
            sets = (sets.cumsum(1) > 0) & (sets.flip(1).cumsum(1).flip(1) > 0)
        return Verdict(p, stage, sets)


def severity(probabilities: Tensor) -> Tensor:
    """The expected position among ordered stages, from 0 for the mildest."""
    return probabilities @ torch.arange(probabilities.shape[-1]).to(probabilities)
