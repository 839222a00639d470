"""Multinomial regression whose weights are shrunk toward one ordinal direction."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from torch import Tensor

_MAX_ITERATIONS = 60


class Design(NamedTuple):
    """Predictors, scaled so that each weight has a standard normal prior."""

    by_stage: np.ndarray
    """[n, p]: each has a weight for each stage."""
    ordinal: np.ndarray
    """[n, q]: each has one weight, by which it raises the odds of each stage over the one below."""


@dataclass(frozen=True, kw_only=True)
class Regression:
    """The weights of a ``Design``."""

    by_stage: Tensor
    ordinal: Tensor

    def __call__(self, design: Design) -> np.ndarray:
        """Probabilities [n, n_stages]. Sums by row make each row's the same in any batch."""
        weights = self.by_stage.numpy()
        logits = np.stack([(design.by_stage * column).sum(1) for column in weights.T], axis=1)
        slope = (design.ordinal * self.ordinal.numpy()).sum(1)
        return np.asarray(softmax(logits + np.outer(slope, _ranks(weights.shape[1])), axis=1))


def fit_regression(
    design: Design, stage: np.ndarray, weight: np.ndarray, n_stages: int
) -> Regression:
    """The posterior mode, for rows with these ``weight``s."""
    ranks = _ranks(n_stages)
    truth = np.eye(n_stages)[stage]
    # Dividing by the root of the curvature saves most of the iterations.
    scales = [1 / np.sqrt(1 + 0.2 * (weight @ part**2)) for part in design]
    by_stage, ordinal = (part * scale for part, scale in zip(design, scales, strict=True))
    scale = np.r_[scales[0].repeat(n_stages), scales[1]]
    split = by_stage.shape[1] * n_stages

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        logits = values[:split].reshape(-1, n_stages).T @ by_stage.T
        log_proba = log_softmax(logits + np.outer(ranks, ordinal @ values[split:]), axis=0)
        errors = (np.exp(log_proba) - truth.T) * weight
        gradient = np.r_[(errors @ by_stage).T.ravel(), ranks @ errors @ ordinal]
        penalty = np.square(values * scale).sum() / 2
        return penalty - (truth.T * log_proba).sum(0) @ weight, gradient + values * scale**2

    options = {"maxiter": _MAX_ITERATIONS, "ftol": 1e-6}
    values = minimize(loss, np.zeros(len(scale)), jac=True, method="L-BFGS-B", options=options).x
    weights = torch.tensor(values * scale)
    return Regression(by_stage=weights[:split].view(-1, n_stages), ordinal=weights[split:])


def _ranks(n_stages: int) -> np.ndarray:
    return np.arange(n_stages) - (n_stages - 1) / 2
