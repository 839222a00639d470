"""Transport plans between stages (Algorithm 4), and where they send each subject."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

ENTROPY = 0.1
"""The regularisation, as a share of the mean cost."""
_TOLERANCE = 1e-6
_MAX_ITERATIONS = 5000


@dataclass(frozen=True)
class Coupling:
    """A solved entropic transport problem."""

    plan: Tensor
    """Rows sum to the source's weights, and columns to the target's."""
    potential: Tensor
    """The plan is proportional, within a row, to ``exp(potential - cost / epsilon)``."""
    epsilon: float
    cost: float
    """``<T, C>``"""
    marginal_error: float
    """The L1 distance of the plan's row and column sums from the weights."""


def couple(cost: Tensor, a: Tensor, b: Tensor, epsilon: float) -> Coupling:
    """Sinkhorn's iteration in logarithms, run until the marginals hold. Weights may be 0."""
    scores = -cost.double() / epsilon
    a = a.double()
    b = b.double()
    g = b.log()
    for _ in range(_MAX_ITERATIONS):
        plan = a[:, None] * (scores + g).softmax(1)
        if (plan.sum(0) - b).abs().sum() < _TOLERANCE:
            break
        f = a.log() - (scores + g).logsumexp(1)
        g = b.log() - (scores + f[:, None]).logsumexp(0)
    error = (plan.sum(0) - b).abs().sum() + (plan.sum(1) - a).abs().sum()
    return Coupling(plan, g, epsilon, float((plan * cost).sum()), float(error))


def squared_distances(x: Tensor, y: Tensor) -> Tensor:
    """Between all pairs of rows, in double precision."""
    return torch.cdist(x.double(), y.double()).square_()


def couple_points(x: Tensor, y: Tensor) -> Coupling:
    """Between two sets of embedded rows, each with equal weights."""
    cost = squared_distances(x, y)
    a, b = (cost.new_ones(len(points)) / len(points) for points in (x, y))
    return couple(cost, a, b, max(ENTROPY * float(cost.mean()), 1e-12))


@np.errstate(invalid="ignore")
def destinations(
    coupling: Coupling,
    z: Tensor,
    targets: Tensor,
    values: np.ndarray,
    allowed: np.ndarray | None = None,
) -> np.ndarray:
    """For each row of ``z``, the mean of the targets' ``values`` under its row of the plan.

    The plan's potential extends it to rows that were not among its sources. A row goes
    only to the targets that are ``allowed`` [rows, targets].
    """
    scores = coupling.potential - squared_distances(z, targets) / coupling.epsilon
    if allowed is not None:
        scores = scores.masked_fill(~torch.from_numpy(allowed), -torch.inf)
    weights = scores.softmax(1).numpy()
    return np.asarray(weights @ np.nan_to_num(values) / (weights @ ~np.isnan(values)))
