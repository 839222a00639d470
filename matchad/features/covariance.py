"""What the cohort's covariance says of each column, given the others. It needs no label."""

from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import torch
from torch import Tensor

from matchad.settings import MIN_SUBJECTS

_AXES = 64
_NOISE = 0.1
_ROUNDS = 8
_STEPS = 5


@np.errstate(all="ignore")
def gram_matrix(rows: Tensor) -> Tensor:
    """``rows @ rows.T``. On a CPU NumPy computes it, since it skips the mirrored half."""
    if rows.device.type != "cpu":
        return rows @ rows.T
    values = rows.detach().numpy()
    return torch.from_numpy(values @ values.T)


def shrunk_axes(x: Tensor, max_axes: int, noise: float, generator: torch.Generator) -> Tensor:
    """A probabilistic-PCA covariance of centred rows ``x`` [n, d], with a fixed ``noise``.

    The covariance is ``V diag(s) V' + noise I`` over the k leading principal axes V, with variances
    s. Returns A = ``V sqrt(s / (s + noise))`` [d, k], so that the precision is
    ``(I - A A') / noise``.
    """
    count = min(max_axes, *x.shape)
    if len(x) < x.shape[1] and len(x) <= 16 * count:  # then the rows' own products are less work
        squares, scores = torch.linalg.eigh(gram_matrix(x).double())
        scores = scores / (squares.clamp_min(0) + len(x) * noise).sqrt()
        return x.T @ scores[:, len(x) - count :].to(x)
    axes = torch.randn(x.shape[1], count, generator=generator, device=x.device, dtype=x.dtype)
    is_scatter_less_work = x.shape[1] <= min(len(x), 7 * count)
    scatter = gram_matrix(x.T) if is_scatter_less_work else None

    def times_scatter(axes: Tensor) -> Tensor:
        return x.T @ (x @ axes) if scatter is None else scatter @ axes

    for _ in range(3):  # subspace iteration, which is linear in rows and in columns
        axes = torch.linalg.qr(times_scatter(axes)).Q
    variance, rotation = torch.linalg.eigh(axes.T @ times_scatter(axes) / len(x))
    variance = variance.clamp_min(0)
    return axes @ rotation * (variance / (variance + noise)).sqrt()


@dataclass(frozen=True)
class Gaussian:
    """A mean, and a covariance of low rank as ``shrunk_axes`` gives it."""

    mean: Tensor
    axes: Tensor

    def conditional_mean_impute(self, x: Tensor, missing: Tensor) -> Tensor:
        """Move the ``missing`` cells of ``x`` toward their mean given the rest of their row."""
        columns = missing.any(0).nonzero()[:, 0]
        is_gap = missing.index_select(1, columns).to(x)
        return x.index_copy(1, columns, self.conditional_means(x, columns, is_gap))

    def conditional_means(self, x: Tensor, columns: Tensor, is_gap: Tensor) -> Tensor:
        """The same for ``x[:, columns]`` alone, whose missing cells are 1 in ``is_gap``."""
        mean = self.mean.to(x)
        axes = self.axes.to(x)
        loadings = axes[columns]
        given = x.index_select(1, columns)
        centred = given - mean[columns]
        others = axes.index_fill(0, columns, 0)
        maps = [[others, loadings.T], [loadings, loadings.T]]
        if len(columns) <= axes.shape[1]:  # then it is less work not to go through the axes
            maps = [[first @ second] for first, second in maps]
        from_others, from_columns = (partial(reduce, torch.matmul, factors) for factors in maps)
        fixed = from_others(x) - from_others(mean)
        for _ in range(_STEPS):
            centred.lerp_(from_columns(centred).add_(fixed), is_gap)
        return given.lerp(centred + mean[columns], is_gap)


def fit_gaussian(x: Tensor, missing: Tensor, max_axes: int, generator: torch.Generator) -> Gaussian:
    """Fit and impute in turn, as in EM, from first guesses in the ``missing`` cells of ``x``."""
    columns = missing.any(0).nonzero()[:, 0]
    is_gap = missing.index_select(1, columns).to(x)
    x = x.clone()
    for n_rounds_left in reversed(range(_ROUNDS if len(columns) else 1)):
        mean = x.mean(0)
        axes = shrunk_axes(_winsorise(x - mean), min(max_axes, _AXES), _NOISE, generator)
        gaussian = Gaussian(mean, axes)
        if n_rounds_left:
            x[:, columns] = gaussian.conditional_means(x, columns, is_gap)
    return gaussian


def _winsorise(x: Tensor) -> Tensor:
    """In place: no row longer than the fifth longest, or one far outlier would be a main axis."""
    length = torch.linalg.vector_norm(x, dim=1, keepdim=True).clamp_min(1e-12)
    limit = length.topk(min(MIN_SUBJECTS, len(x)), dim=0).values[-1]
    return x.mul_((limit / length).clamp_max(1))
