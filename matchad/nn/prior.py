"""What the visible labels say without the graph: feature weights, and a prior over stages."""

from dataclasses import dataclass

import torch
from torch import Tensor

from matchad.nn.forest import Forest, fit_forest
from matchad.nn.linear import Denoised, gaussian_logits, squared_correlation
from matchad.nn.ridge import Ridge, Visits, fit_ridge

_FREQUENCIES = 1024
_CHUNK_ROWS = 1024
_MOST_LABELS = 8192  # for the kernel model and the forest, whose sizes are fixed
_DOUBT = 0.003  # added to each model's probabilities, so that none alone rules a stage out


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
    relevance = squared_correlation(x, target) + 0.3 / len(x)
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
class Readout:
    """From the outputs of the three models to their probabilities, [n, stages, 3]."""

    linear: Ridge
    kernel: Ridge

    def __call__(self, scores: Tensor, fit: Tensor, votes: Tensor) -> Tensor:
        # The kernel's fit is read both as probabilities, which are blunt, and through Gaussians.
        kernel = (fit.clamp_min(0.02) * (self.kernel(fit).softmax(1) + _DOUBT)).sqrt()
        kernel = kernel / kernel.sum(1, keepdim=True)
        return torch.stack([self.linear(scores).softmax(1), kernel, votes], dim=2)


@dataclass(frozen=True)
class Prior:
    """A weighted geometric mean of a linear model, a kernel model and a forest."""

    linear: Ridge
    frequencies: Tensor
    kernel: Ridge
    forest: Forest
    readout: Readout
    trust: Tensor
    """[3]: the models' weights, which sum to 1."""

    def __call__(self, x: Tensor) -> Tensor:
        """Probabilities [n, stages] for weighted features ``x`` [n, d]."""
        frequencies, opinions = self.frequencies.to(x), []
        for rows in x.split(_CHUNK_ROWS):
            fit = self.kernel(_waves(rows, frequencies))
            opinions.append(self.readout(self.linear(rows), fit, self.forest(rows)))
        return ((torch.cat(opinions) + _DOUBT).log() @ self.trust.to(x)).softmax(1)


@dataclass(frozen=True)
class PriorFitter:
    """What the priors of all members share. No label shapes it."""

    cohort: Denoised
    decked: Tensor
    """[n, d], for the kernel and the forest, which could tell imputed values from real ones."""
    subjects: Tensor
    frequencies: Tensor
    stages: int
    ordered: bool
    weighted: bool

    def __call__(
        self, rows: Tensor, labels: Tensor, weights: Tensor, generator: torch.Generator
    ) -> Prior:
        """Fit to the ``labels`` of ``rows`` [L], for features multiplied by ``weights`` [d]."""
        shares = stage_shares(labels, self.stages)
        codes = stage_codes(shares, self.ordered)
        visits = Visits.of(self.subjects[rows], labels)
        linear, scores = self.cohort.fit(rows, codes[labels], self.weighted, visits)
        linear = Ridge(linear.weights / weights[:, None], linear.offset)
        if len(rows) > _MOST_LABELS:
            kept = torch.randperm(len(rows), generator=generator, device=rows.device)[:_MOST_LABELS]
            rows, labels, scores = rows[kept], labels[kept], scores[visits.group[kept]]
            visits = Visits.of(self.subjects[rows], labels)
            scores = visits(scores)

        x = self.decked[rows] * weights
        indicators = visits(torch.nn.functional.one_hot(labels, self.stages).to(x))
        frequencies = self.frequencies / weights.sum()  # distance is a weighted mean over features
        kernel, fit = fit_ridge(visits(_waves(x, frequencies)), indicators)
        forest, votes = fit_forest(x, labels, self.subjects[rows], shares, weights, generator)

        labels = indicators.argmax(1)
        by_code = gaussian_logits(fit @ codes, labels, shares, codes)
        readout = Readout(
            gaussian_logits(scores, labels, shares, codes),
            Ridge(codes @ by_code.weights, by_code.offset),
        )
        trust = weigh_opinions(readout(scores, fit, visits(votes)), indicators)
        return Prior(linear, frequencies, kernel, forest, readout, trust)


def weigh_opinions(opinions: Tensor, indicators: Tensor) -> Tensor:
    """Each model's weight, from its left-out probabilities [L, stages, models].

    These are exponential weights on the Brier score. Their rate grows as the root of L, so they
    stay nearly equal until the labels can tell the models apart.
    """
    errors = (opinions - indicators[..., None]).square().sum((0, 1))
    return (-2 * errors / len(opinions) ** 0.5).softmax(0)


def _waves(x: Tensor, frequencies: Tensor) -> Tensor:
    angles = x @ frequencies
    return torch.cat([angles.cos(), angles.sin()], dim=1)
