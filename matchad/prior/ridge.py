"""Closed-form ridge regression, averaged over its penalty by Bayesian evidence."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import solve_triangular
from torch.nn.functional import linear

from matchad.features.covariance import gram_matrix

_LEVELS = [10 ** (half / 2) for half in range(-4, 4)]
_NEGLIGIBLE = 6.0  # in log evidence
_MAX_FOR_DOUBLE = 512
_NEARLY_CENTRED = 0.3


@dataclass(frozen=True)
class Ridge:
    """A linear map over basis functions. It holds no training row."""

    weights: Tensor
    offset: Tensor

    def __call__(self, basis: Tensor) -> Tensor:
        return _times(basis, self.weights.to(basis)) + self.offset.to(basis)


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
        _, group, sizes = pairs.unique(return_inverse=True, return_counts=True)
        if len(sizes) == len(group):  # each row is its own mean, and stays in its place
            group = torch.arange(len(group), device=group.device)
        return cls(group, sizes)

    def __call__(self, rows: Tensor) -> Tensor:
        if len(self.sizes) == len(rows):
            return rows
        sums = rows.new_zeros(len(self.sizes), rows.shape[1]).index_add_(0, self.group, rows)
        return sums.div_(self.sizes[:, None])


def fit_ridge(basis: Tensor, target: Tensor) -> tuple[Ridge, Tensor]:
    """Regress ``target`` [n, q] on ``basis`` [n, p]. Also returns the leave-one-out fit [n, q].

    Solves in the smaller of the two spaces. Eight penalties, from 0.01 to 32 times a row's mean
    squared length, are weighted by their marginal likelihood with the noise level profiled out.
    """
    offset = target.mean(0)
    space = _Primal if basis.shape[1] < len(basis) else _Dual
    problem = space(basis, target - offset)
    factors = _likely_factors(problem)
    posterior = torch.tensor([each.log_evidence for each in factors], dtype=torch.double).softmax(0)
    weights = basis.new_zeros(basis.shape[1], target.shape[1])
    left_out = target.to(basis, copy=True)
    for share, factor in zip(posterior.tolist(), factors, strict=True):
        slopes, residuals = problem.solve(factor.lower)
        weights.add_(slopes, alpha=share)
        left_out.sub_(residuals, alpha=share)
    return Ridge(weights, offset), left_out


class _Factor(NamedTuple):
    """The Cholesky factor of the penalised Gram matrix, and that penalty's evidence."""

    lower: Tensor
    log_evidence: float


class _Primal:
    """The problem in the space of the p basis functions."""

    def __init__(self, basis: Tensor, centred: Tensor) -> None:
        self.basis = basis
        gram, right_side = self.normal_equations(centred.to(basis))
        self.gram = gram.double() if len(gram) <= _MAX_FOR_DOUBLE else gram
        self.right_side = right_side.to(self.gram)
        self.centred = centred.to(self.gram)
        self.sum_of_squares = centred.double().square().sum().item()

    def normal_equations(self, centred: Tensor) -> tuple[Tensor, Tensor]:
        return gram_matrix(self.basis.T), _times(self.basis.T, centred)

    def misfit(self, explained: float, penalty: float) -> float:
        """``y' (K + penalty I)^-1 y``, from the quadratic form of the right side."""
        return (self.sum_of_squares - explained) / penalty

    def solve(self, lower: Tensor) -> tuple[Tensor, Tensor]:
        """The slopes [p, q], and each row's residual [n, q] if it were left out."""
        slopes = torch.cholesky_solve(self.right_side, lower).to(self.basis)
        whitened = solve_triangular(lower.to(self.basis), self.basis.T, upper=False)
        leverage = whitened.square_().sum(0)[:, None]
        residuals = self.centred.to(slopes) - _times(self.basis, slopes)
        return slopes, residuals / (1 - leverage).clamp_min(1e-6)

    def factor(self, penalty: float) -> _Factor:
        n, q = self.centred.shape
        matrix = self.gram.clone()
        matrix.diagonal().add_(penalty)
        lower, failed = torch.linalg.cholesky_ex(matrix)
        whitened = solve_triangular(lower, self.right_side, upper=False)
        length = torch.linalg.vector_norm(whitened, dtype=torch.double)
        log_diagonal = lower.diagonal().log().sum(dtype=torch.double)
        together = torch.stack([length, log_diagonal, failed])  # a GPU is then waited for once
        root_explained, half_log_det, has_failed = together.tolist()
        if has_failed:  # rounding can leave a barely penalised matrix indefinite
            return _Factor(lower, -math.inf)
        log_determinant = 2 * half_log_det + (n - len(lower)) * math.log(penalty)
        misfit = max(self.misfit(root_explained**2, penalty), 1e-300)
        return _Factor(lower, -q * (log_determinant + n * math.log(misfit)) / 2)


class _Dual(_Primal):
    """The same in the space of the n rows."""

    def normal_equations(self, centred: Tensor) -> tuple[Tensor, Tensor]:
        gram = gram_matrix(self.basis)
        # Rows that were centred together sum to 0, so the others tell where a left-out row lies,
        # and its target with it. An intercept with an average variance takes that knowledge away.
        average = gram.diagonal().mean()
        along_constant = gram.sum() / len(gram)
        intercept = (average - along_constant) * (along_constant < _NEARLY_CENTRED * average)
        return gram.add_(intercept / len(gram)), centred

    def misfit(self, explained: float, penalty: float) -> float:
        return explained

    def solve(self, lower: Tensor) -> tuple[Tensor, Tensor]:
        inverse = torch.cholesky_inverse(lower)
        coefficients = _times(inverse, self.centred)
        residuals = coefficients / inverse.diagonal()[:, None]
        return _times(self.basis.T, coefficients.to(self.basis)), residuals.to(self.basis)


def _likely_factors(problem: _Primal) -> list[_Factor]:
    """Walk outward from the middle penalty, for as long as the evidence is worth counting."""
    unit = max(problem.gram.diagonal().sum().item() / len(problem.basis), 1e-12)
    factors: list[_Factor] = []
    best = -math.inf
    for levels in _LEVELS[4:], _LEVELS[3::-1]:
        for level in levels:
            factors.append(problem.factor(level * unit))
            best = max(best, factors[-1].log_evidence)
            if factors[-1].log_evidence < best - _NEGLIGIBLE:
                break
        if factors[0].log_evidence < best - _NEGLIGIBLE:
            break
    return [factor for factor in factors if factor.log_evidence >= best - _NEGLIGIBLE]


def _times(matrix: Tensor, few_columns: Tensor) -> Tensor:
    """``matrix @ few_columns``, in the layout for which MKL is 4 to 18 times faster."""
    if matrix.is_contiguous():
        return linear(matrix, few_columns.T.contiguous())
    return (few_columns.T @ matrix.T).T
