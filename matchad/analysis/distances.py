"""How far apart two stages lie, measured on labels that the embedding never saw.

Two samples of one distribution lie far apart in many dimensions, and an embedding pulls apart the
stages that it was trained on. So each fold's subjects are compared in the embedding of the member
that was blind to them, and the same measure under shuffled labels is subtracted.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from matchad.analysis.plans import ENTROPY, squared_distances
from matchad.crossfit.folds import FINAL
from matchad.nn.objective import unit_variance

_DRAWS = 199
_MAX_PER_FOLD = 64
_ITERATIONS = 30


@dataclass(frozen=True)
class Distance:
    """A debiased 2-Wasserstein distance, in units of the whole cohort's spread."""

    distance: float
    distance_low: float
    distance_high: float
    p: float
    subjects_tested: int


def stage_distance(
    embeddings: Tensor,
    labels: np.ndarray,
    folds: np.ndarray,
    subjects: np.ndarray,
    step: tuple[int, int],
    rng: np.random.Generator,
) -> Distance | None:
    """The distance between the stages of a ``step``, in ``embeddings`` [n_members, n, e].

    None if no fold has two subjects of each stage.
    """
    rows = rng.permutation(np.flatnonzero(np.isin(labels, step)))
    rows = rows[np.sort(np.unique(subjects[rows], return_index=True)[1])]  # one visit of each
    divergences = []
    weights = []
    tested = 0
    for fold, z in enumerate(unit_variance(embeddings[:FINAL])):
        in_fold = rows[folds[rows] == fold]
        first, second = (in_fold[labels[in_fold] == stage][:_MAX_PER_FOLD] for stage in step)
        if min(len(first), len(second)) >= 2:
            a, b = _weightings(len(first), len(second), rng)
            divergences.append(sinkhorn_divergences(z[np.r_[first, second]], a, b).numpy())
            weights.append(1 / (1 / len(first) + 1 / len(second)))
            tested += len(first) + len(second)
    if not weights:
        return None
    mean = np.average(divergences, axis=0, weights=weights)
    shuffled, resampled = np.split(mean[1:], 2)
    excess = mean[0] - shuffled.mean()
    # Each fold's labels train the other folds' embeddings. That makes the folds agree by chance,
    # and can double the variance of their mean over what shuffling within folds shows.
    null = np.sqrt(2) * (shuffled - shuffled.mean())
    ends = excess + np.quantile(resampled - resampled.mean(), [0.025, 0.975])
    distance, low, high = np.sqrt(np.clip([excess, *ends], 0, None)).tolist()
    return Distance(distance, low, high, float(1 + (null >= excess).sum()) / (1 + _DRAWS), tested)


def sinkhorn_divergences(z: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """``OT(a, b) - OT(a, a) / 2 - OT(b, b) / 2`` for many weightings [draws, n] of the same points.

    The problems share one kernel, so an iteration for all of them is one matrix product.
    """
    cost = squared_distances(z, z)
    epsilon = max(ENTROPY * float(cost.mean()), 1e-12)
    kernel = (-cost / epsilon).clamp_min(-100).exp()
    u = torch.ones_like(a)
    v = torch.ones_like(b)
    symmetric = torch.ones(2, *a.shape, dtype=a.dtype)
    for i in range(_ITERATIONS):
        u = 1 / ((b * v) @ kernel)
        v = 1 / ((a * u) @ kernel)
        if i < _ITERATIONS // 3:  # the symmetric problems converge much sooner
            symmetric = (symmetric / ((torch.stack([a, b]) * symmetric) @ kernel)).sqrt()
    return epsilon * (a * (u / symmetric[0]).log() + b * (v / symmetric[1]).log()).sum(1)


def _weightings(first: int, second: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Both stages' weights on the pooled rows: as given, then shuffled, then resampled."""
    later = np.arange(first + second) >= first
    shuffled = np.vstack([later, rng.permuted(np.tile(later, (_DRAWS, 1)), axis=1)])
    a, b = (
        torch.tensor(np.vstack([sides, rng.multinomial(size, sides[0] / size, _DRAWS)]) / size)
        for sides, size in ((~shuffled, first), (shuffled, second))
    )
    return a, b
