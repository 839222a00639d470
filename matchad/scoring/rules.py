"""Fitting the parts of a ``Rule``, from answers that were given without their labels."""

import math

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch import Tensor

from matchad.scoring.decision import SMALLEST, Calibration, Decision
from matchad.settings import Calibrating, Goal

_POWER_PENALTY, _BIAS_PENALTY = 30, 100


def fit_calibration(raw: Tensor, labels: Tensor, kind: Calibrating) -> Calibration:
    """Minimise the log loss, with penalties that leave few labels little say.

    In ``full``, a lower power moves probabilities toward the stage shares, not toward equality.
    """
    stages = raw.shape[1]
    start = np.r_[1.0, np.zeros(stages)]
    if kind == "none":
        return Calibration(1.0, torch.zeros(stages))
    truth = np.eye(stages)[labels.numpy()]
    base = np.log(truth.sum(0) + 0.5) * (kind == "full")
    evidence = raw.clamp_min(SMALLEST).log().numpy() - base
    penalties = np.r_[_POWER_PENALTY, np.full(stages, _BIAS_PENALTY)]

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        fitted, moved = (
            log_softmax(base + values[0] * evidence + values[1:], axis=1),
            values - start,
        )
        errors = np.exp(fitted) - truth
        slope = np.r_[(errors * evidence).sum(), errors.sum(0)] + penalties * moved
        return penalties @ moved**2 / 2 - (truth * fitted).sum(), slope

    bounds = [(0.02, 5), *[(-5, 5) if kind == "full" else (0, 0)] * stages]
    values = minimize(loss, start, jac=True, bounds=bounds, method="L-BFGS-B").x
    return Calibration(float(values[0]), torch.tensor((1 - values[0]) * base + values[1:]))


def fit_decision(probabilities: Tensor, counts: Tensor, goal: Goal) -> Decision:
    """The decision that maximises the expected ``goal``. A stage without a label is never chosen.

    For kappa the handicap is ``(1 - kappa) * share``, where kappa is what the probabilities
    themselves expect under that decision, found by iteration.
    """
    barred, shares = 2.0 * (counts == 0).double(), counts.double() / counts.sum()
    ones = torch.ones_like(shares)
    if goal != "kappa":
        gain = ones if goal == "accuracy" else torch.where(counts > 0, 1 / shares, 1)
        return Decision(barred, gain)
    decision, expected = Decision(barred + shares, ones), probabilities.mean(0)
    for _ in range(5 if len(probabilities) else 0):
        stage = decision(probabilities)
        agreement, chance = probabilities.gather(1, stage[:, None]).mean(), expected[stage].mean()
        kappa = (agreement - chance) / (1 - chance).clamp_min(1e-9)
        decision = Decision(barred + (1 - kappa.clamp(0, 1)) * shares, ones)
    return decision


def fit_floors(probabilities: Tensor, labels: Tensor, subjects: Tensor, coverage: float) -> Tensor:
    """For each stage, the conformal quantile of its own rows' probabilities.

    With n subjects, the ``floor((n + 1) (1 - coverage))``-th lowest leaves a new one below it at
    most ``1 - coverage`` of the time. A stage too rare for that gets 0, and is always included.
    """
    floors = probabilities.new_zeros(probabilities.shape[1])
    for stage in range(len(floors)):
        own, people = probabilities[labels == stage, stage], len(subjects[labels == stage].unique())
        if rank := math.floor((people + 1) * (1 - coverage) + 1e-9):
            floors[stage] = own.kthvalue(min(len(own), rank * len(own) // people)).values
    return floors
