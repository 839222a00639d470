"""The prior over stages: a logarithmic pool of a linear model, a kernel model and a forest."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from matchad.chunks import chunk_size
from matchad.prior.forest import Forest, fit_forest
from matchad.prior.linear import Denoiser, gaussian_logits
from matchad.prior.markers import MarkerModel
from matchad.prior.ridge import Ridge, SubjectMeans, fit_ridge
from matchad.threads import parallel_map

MAX_LABELS = 8192
"""Most rows behind the kernel model and the forest, whose sizes are fixed."""
_N_FREQUENCIES = 1024
_SMOOTHING = 0.003  # added to each model's probabilities, so that none alone rules a stage out


def stage_proportions(labels: Tensor, n_stages: int) -> Tensor:
    """Each stage's share of ``labels``. An absent stage counts as a fifth of a label."""
    counts = one_hot(labels, n_stages).sum(0).float().clamp_min(0.2)
    return counts / counts.sum()


def normal_scores(class_prior: Tensor, ordered: bool) -> Tensor:
    """The target that stands for each stage in a regression, [n_stages, q].

    For ordered stages it is their severity: their mean on a standard normal scale cut at their
    proportions. Unordered classes get standardised indicators, which treat all alike.
    """
    if not ordered and len(class_prior) > 2:
        identity = torch.eye(len(class_prior), device=class_prior.device)
        return (identity - class_prior) / class_prior.sqrt()
    cuts = torch.special.ndtri(class_prior.double().cumsum(0)[:-1])
    density = pad(torch.exp(-cuts.square() / 2), (1, 1)) / (2 * torch.pi) ** 0.5
    return (-density.diff() / class_prior).float()[:, None]


def random_frequencies(n_features: int, generator: torch.Generator) -> Tensor:
    """Cauchy frequencies [n_features, 1024], for the Laplace kernel ``exp(-|x - y|_1)``.

    The L1 distance follows the features' own axes, as thresholds on single features do.
    """
    draws = torch.empty(n_features, _N_FREQUENCIES, device=generator.device)
    draws.cauchy_(generator=generator)
    return draws.clamp(-1e4, 1e4)  # larger angles would be lost to rounding


def random_fourier_features(x: Tensor, frequencies: Tensor) -> Tensor:
    """Features whose inner products approximate the kernel (Rahimi and Recht 2007)."""
    angles = x @ frequencies
    return torch.cat([angles.cos(), angles.sin()], dim=1)


@dataclass(frozen=True, kw_only=True)
class Readout:
    """From the outputs of the three models to their probabilities, [n, n_stages, 3]."""

    linear: Ridge
    kernel: Ridge

    def __call__(self, severity: Tensor, kernel_fit: Tensor, votes: Tensor) -> Tensor:
        # The kernel's fit is read both as probabilities, which are blunt, and through Gaussians.
        gaussian = self.kernel(kernel_fit).softmax(1) + _SMOOTHING
        kernel = (kernel_fit.clamp_min(0.02) * gaussian).sqrt()
        kernel = kernel / kernel.sum(1, keepdim=True)
        return torch.stack([self.linear(severity).softmax(1), kernel, votes], dim=2)


@dataclass(frozen=True, kw_only=True)
class Prior:
    """A weighted geometric mean of a linear model, a kernel model and a forest."""

    linear: Ridge
    frequencies: Tensor
    kernel: Ridge
    forest: Forest
    readout: Readout
    model_weights: Tensor
    """[3], summing to 1."""
    markers: Ridge | None = None
    """The logits of a fourth model, from the published markers."""
    marker_weight: float = 0
    """Its weight against the other three together."""

    def __call__(self, x: Tensor) -> Tensor:
        """Probabilities [n, n_stages] for weighted features ``x`` [n, d]."""
        frequencies = self.frequencies.to(x)
        # Two maps, since to set the cosines and sines side by side takes as long as to find them.
        of_cosines, of_sines = (
            Ridge(half, self.kernel.offset / 2) for half in self.kernel.weights.chunk(2)
        )

        def base_proba(rows: Tensor) -> Tensor:
            angles = rows @ frequencies
            kernel_fit = of_cosines(angles.cos()) + of_sines(angles.sin())
            return self.readout(self.linear(rows), kernel_fit, self.forest(rows))

        chunks = x.split(chunk_size(2 * _N_FREQUENCIES, x.device))
        proba = torch.cat(parallel_map(base_proba, chunks, x.device))
        logits = (proba + _SMOOTHING).log() @ self.model_weights.to(x)
        if self.markers is not None:
            from_markers = (self.markers(x).softmax(1) + _SMOOTHING).log()
            logits = logits.lerp(from_markers, self.marker_weight)
        return logits.softmax(1)

    def with_markers(self, markers: MarkerModel, weights: Tensor) -> "Prior":
        """With a model of the known markers, for features multiplied by ``weights`` [d]."""
        logits = Ridge(markers.logits.weights / weights[:, None], markers.logits.offset)
        return replace(self, markers=logits, marker_weight=float(markers.weight))


class Labelled(NamedTuple):
    """The L rows that one member learns from."""

    x: Tensor
    x_hot_deck: Tensor
    """For the kernel model and the forest, which could tell imputed values from real ones."""
    labels: Tensor
    subjects: Tensor

    def sample(self, generator: torch.Generator) -> Tensor:
        """The positions of at most ``MAX_LABELS`` rows."""
        return torch.randperm(len(self.x), generator=generator, device=self.x.device)[:MAX_LABELS]

    def take(self, rows: Tensor) -> "Labelled":
        """Some of the rows."""
        return Labelled(*(values[rows] for values in self))


@dataclass(frozen=True, kw_only=True)
class PriorFitter:
    """What the priors of all members share. No label shapes it."""

    denoiser: Denoiser
    frequencies: Tensor
    n_stages: int
    ordered: bool
    weighted: bool

    def __call__(self, labelled: Labelled, weights: Tensor, generator: torch.Generator) -> Prior:
        """Fit to the ``labelled`` rows, for features multiplied by ``weights`` [d]."""
        class_prior = stage_proportions(labelled.labels, self.n_stages)
        targets = normal_scores(class_prior, self.ordered)
        means = SubjectMeans.of(labelled.subjects, labelled.labels)
        linear, severity = self.denoiser.fit(
            labelled.x, targets[labelled.labels], means, weighted=self.weighted
        )
        if len(labelled.x) > MAX_LABELS:
            kept = labelled.sample(generator)
            labelled = labelled.take(kept)
            severity = severity[means.group[kept]]
            means = SubjectMeans.of(labelled.subjects, labelled.labels)
            severity = means(severity)

        x = labelled.x_hot_deck * weights
        labels = labelled.labels
        indicators = means(one_hot(labels, self.n_stages).to(x))
        frequencies = self.frequencies / weights.sum()  # distance is a weighted mean over features
        kernel, kernel_fit = fit_ridge(means(random_fourier_features(x, frequencies)), indicators)
        forest, votes = fit_forest(
            x,
            labels,
            subjects=labelled.subjects,
            class_prior=class_prior,
            feature_probs=weights,
            min_leaf_subjects=1,
            generator=generator,
        )

        labels = indicators.argmax(1)
        from_kernel = gaussian_logits(kernel_fit @ targets, labels, class_prior, targets)
        readout = Readout(
            linear=gaussian_logits(severity, labels, class_prior, targets),
            kernel=Ridge(targets @ from_kernel.weights, from_kernel.offset),
        )
        left_out = readout(severity, kernel_fit, means(votes))
        return Prior(
            linear=Ridge(linear.weights / weights[:, None], linear.offset),
            frequencies=frequencies,
            kernel=kernel,
            forest=forest,
            readout=readout,
            model_weights=exponential_weights(left_out, indicators),
        )


def exponential_weights(base_proba: Tensor, indicators: Tensor) -> Tensor:
    """Each model's weight, from its left-out probabilities [L, n_stages, n_models].

    These are exponential weights on the Brier score. Their rate grows as the root of L, so they
    stay nearly equal until the labels can tell the models apart.
    """
    errors = (base_proba - indicators[..., None]).square().sum((0, 1))
    return (-2 * errors / len(base_proba) ** 0.5).softmax(0)
