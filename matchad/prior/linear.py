"""A linear model of the stages, which borrows the covariance of the whole cohort."""

from dataclasses import dataclass

import torch
from torch import Tensor

from matchad.features.covariance import shrunk_axes
from matchad.features.supervised import squared_correlation
from matchad.prior.ridge import Ridge, SubjectMeans, fit_ridge

_AXES = 128
_ROWS_PER_AXIS = 5
_NOISE = 0.5
_SHRINKAGE = 0.6


@dataclass(frozen=True)
class Denoiser:
    """Moves each feature toward what the other features predict of it.

    What a feature shares with others is more often signal than what it has alone. The map can be
    inverted, so with enough labels a ridge model still finds the latter.
    """

    axes: Tensor
    gain: Tensor

    @classmethod
    def of(cls, x: Tensor, generator: torch.Generator) -> "Denoiser":
        """From all rows ``x`` [n, d], labelled or not."""
        max_axes = min(_AXES, len(x) // _ROWS_PER_AXIS)
        axes = shrunk_axes(x - x.mean(0), max_axes, _NOISE, generator)
        # A column of the precision over its diagonal entry gives that feature's residual.
        return cls(axes, _SHRINKAGE / (1 - axes.square().sum(1)).clamp_min(1e-4))

    def __call__(self, x: Tensor) -> Tensor:
        return x - (x - x @ self.axes @ self.axes.T) * self.gain

    def fit(
        self, x: Tensor, target: Tensor, means: SubjectMeans, *, weighted: bool
    ) -> tuple[Ridge, Tensor]:
        """``fit_ridge`` on the denoised rows ``x``, returned as a map of the original features.

        A ``weighted`` fit favours the features that correlate with ``target`` [L, q].
        """
        weights = torch.ones_like(self.gain)
        if weighted:
            weights = (squared_correlation(x, target) + 1 / len(means.sizes)) ** 0.75
        ridge, left_out = fit_ridge(means(self(x) * weights), means(target))
        slopes = ridge.weights * weights[:, None]
        direct = slopes * self.gain[:, None]
        return Ridge(slopes - direct + self.axes @ (self.axes.T @ direct), ridge.offset), left_out


def gaussian_logits(scores: Tensor, labels: Tensor, class_prior: Tensor, targets: Tensor) -> Ridge:
    """From scores to logits, by a Gaussian per stage around leave-one-out ``scores`` [L, q]."""
    target = targets[labels]
    t = target - target.mean(0)
    s = scores - scores.mean(0)
    slope = (t * s).sum() / t.square().sum().clamp_min(1e-6)
    slope = slope.maximum(0.05 * s.square().mean().sqrt())
    centres = scores.mean(0) + slope * (targets - target.mean(0))
    freedom = max(1, targets.shape[1] - 1)  # indicators sum to a constant
    variance = (s - slope * t).square().sum(1).mean() / freedom + 1e-4
    # With one variance for all stages, the Gaussians' log odds are linear in the score.
    return Ridge(centres.T / variance, class_prior.log() - centres.square().sum(1) / 2 / variance)
