"""Closed-form ridge regression, averaged over its penalty by Bayesian evidence."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Ridge:
    """A linear map over basis functions. It holds no training row."""

    weights: Tensor
    offset: Tensor

    def __call__(self, basis: Tensor) -> Tensor:
        return torch.addmm(self.offset.to(basis), basis, self.weights.to(basis))


@dataclass(frozen=True)
class SubjectMeans:
    """Averages a subject's rows within each stage.

    Repeat visits would otherwise count as separate evidence, and vouch for a row that is left out.
    """

    group: Tensor
    sizes: Tensor

    @classmethod
    def of(cls, subjects: Tensor, labels: Tensor) -> "SubjectMeans":
        """For rows with these subjects and labels."""
        pairs = subjects * (labels.max() + 1) + labels
        return cls(*pairs.unique(return_inverse=True, return_counts=True)[1:])

    def __call__(self, rows: Tensor) -> Tensor:
        sums = rows.new_zeros(len(self.sizes), rows.shape[1]).index_add_(0, self.group, rows)
        return sums.div_(self.sizes[:, None])


def fit_ridge(basis: Tensor, target: Tensor) -> tuple[Ridge, Tensor]:
    """Regress ``target`` [n, q] on ``basis`` [n, p]. Also returns the leave-one-out fit [n, q].

    Solves in the smaller of the two spaces. Eight penalties, from 0.01 to 32 times a row's mean
    squared length, are weighted by their marginal likelihood with the noise level profiled out.
    """
    (n, p) = basis.shape
    offset = target.mean(0)
    centred = (target - offset).double()
    values, vectors = torch.linalg.eigh(basis.T @ basis if p < n else basis @ basis.T)
    values = values.double().clamp_min(0)
    vectors = vectors.double()
    # The rows' coordinates along their principal axes.
    scores = (basis @ vectors.to(basis)).double() if p < n else vectors * values.sqrt()

    levels = torch.logspace(-2, 1.5, 8, dtype=values.dtype, device=values.device)
    penalties = levels * (values.sum() / n).clamp_min(1e-12)
    inverse = 1 / (values[:, None] + penalties)
    coefficients = inverse[..., None] * (scores.T @ centred)[:, None]
    residuals = centred[:, None] - torch.tensordot(scores, coefficients, 1)
    misfit = ((residuals * centred[:, None]).sum((0, 2)) / penalties).clamp_min(1e-300)
    log_determinant = (n - len(values)) * penalties.log() - inverse.log().sum(0)
    posterior = (-target.shape[1] * (log_determinant + n * misfit.log()) / 2).softmax(0)[:, None]

    leverage = (scores.square() @ inverse)[..., None]
    left_out = target - (posterior * residuals / (1 - leverage).clamp_min(1e-9)).sum(1)
    if p < n:
        weights = (vectors @ (posterior * coefficients).sum(1)).to(basis)
    else:
        weights = basis.T @ (posterior * residuals / penalties[:, None]).sum(1).to(basis)
    return Ridge(weights, offset), left_out.to(basis)
