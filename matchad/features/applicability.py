"""How far a model applies to a row: what the row lacks, and how far it lies from labelled rows."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from matchad.chunks import chunk_size
from matchad.features.supervised import feature_weights, squared_correlation
from matchad.settings import MIN_SUBJECTS

_UNLIKE_FROM = 1.25


class Applicability(NamedTuple):
    """Two numbers for each row."""

    missing_share: Tensor
    """Of the features' importance, the share that falls on those which the row lacks."""
    novelty: Tensor
    """The squared distance to the nearest stage's mean. The farthest labelled rows have about 1."""

    @classmethod
    def full(cls, n: int) -> "Applicability":
        """For ``n`` complete rows like the labelled ones."""
        return cls(torch.zeros(n), torch.zeros(n))

    @property
    def measured_share(self) -> Tensor:
        """Of the features' importance, the share that the row has. It is never quite 0."""
        return (1 - self.missing_share.double()).clamp_min(0.01)

    @property
    def discount(self) -> Tensor:
        """[..., 1]: the power to which each row's likelihood is raised, from 0 to 1."""
        return (self.measured_share / self.novelty.clamp_min(1))[..., None]

    @property
    def is_unlike_labelled(self) -> Tensor:
        """Whether each row is clearly farther out than the labelled rows are."""
        return self.novelty >= _UNLIKE_FROM

    def take(self, *index: Tensor | int | slice) -> "Applicability":
        """For some of the rows."""
        return Applicability(self.missing_share[index], self.novelty[index])


@dataclass(frozen=True, kw_only=True)
class ApplicabilityDomain:
    """The labelled rows in outline."""

    importance: Tensor
    """[d], summing to 1: each feature's squared correlation with the stages, beyond chance."""
    weights: Tensor
    """[d], of the features in a distance."""
    stage_means: Tensor
    """[n_labelled_stages, d]"""
    squared_radius: float
    """The mean squared distance of the farthest tenth of labelled subjects, or five."""

    @classmethod
    def of(
        cls, x: Tensor, labels: Tensor, subjects: Tensor, selected: Tensor | None = None
    ) -> "ApplicabilityDomain":
        """From labelled rows ``x`` [L, d]. A model reads all columns, or the ``selected`` ones."""
        stage = labels.unique(return_inverse=True)[1]
        indicators = one_hot(stage).to(x)
        is_read = torch.ones_like(x[0])
        if selected is not None:
            is_read = torch.zeros_like(is_read).index_fill(0, selected, 1)
        _, subject, n_visits = subjects.unique(return_inverse=True, return_counts=True)
        beyond_chance = (squared_correlation(x, indicators) - 1 / len(n_visits)).clamp_min(0)
        weights = normalize(feature_weights(x, indicators) * is_read, dim=0)

        shares = normalize(indicators / n_visits[subject, None], p=1, dim=0)
        stage_means = shares.T @ x
        # A row's distance to its stage's mean without it is longer by this factor.
        left_out = 1 / (1 - shares).clamp_min(0.5)
        distance = (torch.cdist(x * weights, stage_means * weights) * left_out).amin(1).square()
        by_subject = x.new_zeros(len(n_visits)).index_add(0, subject, distance) / n_visits
        n_farthest = min(len(by_subject), max(MIN_SUBJECTS, len(by_subject) // 10))
        return cls(
            importance=normalize(beyond_chance * is_read, p=1, dim=0),
            weights=weights,
            stage_means=stage_means,
            squared_radius=max(by_subject.topk(n_farthest).values.mean().item(), 0.25),
        )

    def __call__(self, x: Tensor, is_missing: Tensor) -> Applicability:
        """For preprocessed rows ``x`` [n, d], whose ``is_missing`` cells were imputed."""
        weights = self.weights.to(x)
        means = self.stage_means.to(x) * weights
        size = chunk_size(x.shape[1], x.device)
        shares = [marks.to(x) @ self.importance.to(x) for marks in is_missing.split(size)]
        distances = [torch.cdist(rows * weights, means).amin(1) for rows in x.split(size)]
        return Applicability(torch.cat(shares), torch.cat(distances).square() / self.squared_radius)
