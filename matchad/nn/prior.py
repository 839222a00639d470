"""What the visible labels alone say: feature weights, and a prior over stages for any row."""

from dataclasses import dataclass

import torch
from torch import Tensor

from matchad.nn.ridge import Ridge, fit_ridge

_FREQUENCIES = 1024
_CHUNK_ROWS = 1024


def stage_shares(labels: Tensor, stages: int) -> Tensor:
    """Each stage's share of ``labels``. An absent stage counts as a fifth of a label."""
    counts = torch.nn.functional.one_hot(labels, stages).sum(0).float().clamp_min(0.2)
    return counts / counts.sum()


def stage_codes(shares: Tensor, ordered: bool) -> Tensor:
    """The target that stands for each stage in a regression, [stages, q].

    For ordered stages it is their severity: their mean on a standard normal scale cut at their
    shares. Unordered classes get standardised indicators, which treat all alike.
    """
    if not ordered and len(shares) > 2:
        return (torch.eye(len(shares), device=shares.device) - shares) / shares.sqrt()
    cuts = torch.special.ndtri(shares.double().cumsum(0)[:-1])
    density = torch.nn.functional.pad(torch.exp(-cuts.square() / 2), (1, 1)) / (2 * torch.pi) ** 0.5
    return (-density.diff() / shares).float()[:, None]


def feature_weights(x: Tensor, target: Tensor) -> Tensor:
    """``sqrt(r^2 + 0.3 / L)`` over L labelled rows, scaled to a mean square of 1."""
    x, target = (torch.nn.functional.normalize(t - t.mean(0), dim=0, eps=1e-3) for t in (x, target))
    relevance = (x.T @ target).square().mean(1) + 0.3 / len(x)
    return (relevance / relevance.mean()).sqrt()


def random_frequencies(features: int, generator: torch.Generator) -> Tensor:
    """Cauchy frequencies, whose waves approximate the Laplace kernel ``exp(-|x - y|_1)``.

    The L1 distance follows the features' own axes, as thresholds on single features do.
    """
    draws = torch.empty(features, _FREQUENCIES, device=generator.device).cauchy_(
        generator=generator
    )
    return draws.clamp(-1e4, 1e4)  # larger angles would be lost to rounding


@dataclass(frozen=True)
class Prior:
    """The mean of a linear model of the stage codes and a kernel model of the stage indicators."""

    logits: Ridge
    frequencies: Tensor
    kernel: Ridge

    def __call__(self, x: Tensor) -> Tensor:
        """Probabilities [n, stages] for weighted features ``x`` [n, d]."""
        frequencies = self.frequencies.to(x)
        fits = [self.kernel(_waves(rows, frequencies)) for rows in x.split(_CHUNK_ROWS)]
        fit = torch.cat(fits).clamp_min(0.02)
        return (self.logits(x).softmax(1) + fit / fit.sum(1, keepdim=True)) / 2


def fit_prior(
    x: Tensor, decked: Tensor, labels: Tensor, shares: Tensor, codes: Tensor, frequencies: Tensor
) -> Prior:
    """Fit on the weighted features ``x`` [L, d] of labelled rows.

    The kernel model could tell imputed values from real ones, so it learns from ``decked``.
    """
    indicators = torch.nn.functional.one_hot(labels, len(shares)).to(x)
    kernel, _ = fit_ridge(_waves(decked, frequencies), indicators)
    return Prior(_linear_logits(x, labels, shares, codes), frequencies, kernel)


def _linear_logits(x: Tensor, labels: Tensor, shares: Tensor, codes: Tensor) -> Ridge:
    """Ridge on the codes, read out through a Gaussian per stage around its leave-one-out scores."""
    target = codes[labels]
    ridge, scores = fit_ridge(x, target)
    t, s = target - target.mean(0), scores - scores.mean(0)
    slope = (t * s).sum() / t.square().sum().clamp_min(1e-6)
    slope = slope.maximum(0.05 * s.square().mean().sqrt())
    centres = scores.mean(0) + slope * (codes - target.mean(0))
    freedom = max(1, codes.shape[1] - 1)  # indicators sum to a constant
    variance = (s - slope * t).square().sum(1).mean() / freedom + 1e-4
    # With one variance for all stages, the Gaussians' log odds are linear in the score.
    offset = (centres @ ridge.offset - centres.square().sum(1) / 2) / variance + shares.log()
    return Ridge(ridge.weights @ centres.T / variance, offset)


def _waves(x: Tensor, frequencies: Tensor) -> Tensor:
    angles = x @ frequencies
    return torch.cat([angles.cos(), angles.sin()], dim=1)
