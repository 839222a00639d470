"""What one member learns from its labels before any network trains."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from matchad.chunks import chunk_size
from matchad.cohort.stages import Stages
from matchad.features.adjust import Adjustment, Covariates
from matchad.features.applicability import ApplicabilityDomain
from matchad.features.preprocessor import Preprocessed
from matchad.features.supervised import feature_weights, select_k_best
from matchad.prior.condensed import condensed
from matchad.prior.markers import KnownMarkers, MarkerModel
from matchad.prior.pooled import Labelled, Prior, PriorFitter, normal_scores, stage_proportions
from matchad.prior.ridge import SubjectMeans
from matchad.settings import MIN_SUBJECTS
from matchad.settings.model import GraphSettings, ModelSettings, SSLSettings

_MAX_OTHERS = 1024


class Member(NamedTuple):
    """One member's supervised steps and initial labels."""

    adjustment: Adjustment | None
    weights: Tensor
    """[d], of the features."""
    selected: Tensor | None
    """The features that DSSL and its baselines keep."""
    y0: Tensor
    """[n, n_stages]"""
    rare_rows: Tensor
    """The rows of its stages with under five labelled subjects."""
    stand_ins: Tensor
    """[len(rare_rows), d]: the landmarks that it learns from in their place.

    A model that told such a stage from the rest would otherwise describe those few subjects.
    """
    domain: ApplicabilityDomain
    condense_prior: Callable[[], Prior] | None
    """Gives the prior as a saved model keeps it. The final member alone has this."""
    markers: MarkerModel | None


@dataclass(frozen=True, kw_only=True)
class MemberFitter:
    """What all members share. It holds every given label, and a member reads those of its mask."""

    preprocessed: Preprocessed
    labels: Tensor
    subjects: Tensor
    stages: Stages
    settings: ModelSettings
    fit_prior: PriorFitter | None
    landmarks: Tensor | None
    """Those that can stand in for the subjects of a rare stage, in a cohort that is not tiny."""
    covariates: Covariates | None = None
    markers: KnownMarkers | None = None

    def __call__(self, train_mask: Tensor, generator: torch.Generator, *, is_final: bool) -> Member:
        x = self.preprocessed.x
        n_stages = len(self.stages)
        rows = train_mask.nonzero()[:, 0]
        others = (~train_mask).nonzero()[:, 0]
        indicators = one_hot(self.labels[rows], n_stages).to(x)
        rare = rows[:0] if self.landmarks is None else self._rare_rows(train_mask)
        labelled = unadjusted = self._labelled(rows, rare, indicators)

        adjustment = None
        if self.covariates is not None:
            adjustment = self.covariates.fit(labelled.x, labelled.labels, labelled.subjects)
            labelled = labelled._replace(
                x=adjustment.rows(labelled.x), x_hot_deck=adjustment.rows(labelled.x_hot_deck)
            )

        def adjusted(rows: Tensor) -> Tensor:
            return x[rows] if adjustment is None else adjustment.rows(x[rows])

        weights = x.new_ones(x.shape[1])
        if isinstance(self.settings, GraphSettings) and self.settings.feature_weights:
            weights = feature_weights(labelled.x, indicators)
        selected = None
        if isinstance(self.settings, SSLSettings):
            selected = select_k_best(
                labelled.x,
                labelled.labels,
                k=self.settings.items,
                n_stages=n_stages,
                ordered=self.stages.ordered,
            )
        y0 = x.new_full((len(x), n_stages), 1 / n_stages).index_copy_(0, rows, indicators)
        condense_prior = None
        markers = None
        if self.fit_prior is not None:
            prior = self.fit_prior(labelled, weights, generator)
            if self.markers is not None:
                markers = self._marker_model(self.markers, labelled, rows, adjusted(rows))
                prior = prior.with_markers(markers, weights)
            for chunk in others.split(chunk_size(x.shape[1], x.device)):
                y0[chunk] = prior(adjusted(chunk) * weights)
            if is_final:
                sample = labelled.take(labelled.sample(generator))
                unlabelled = adjusted(others[:: 1 + len(others) // _MAX_OTHERS])
                condense_prior = partial(
                    condensed, prior, sample, others=unlabelled, weights=weights
                )
        return Member(
            adjustment=adjustment,
            weights=weights,
            selected=selected,
            y0=y0,
            rare_rows=rare,
            stand_ins=unadjusted.x[torch.searchsorted(rows, rare)],
            domain=ApplicabilityDomain.of(
                unadjusted.x, labelled.labels, labelled.subjects, selected
            ),
            condense_prior=condense_prior,
            markers=markers,
        )

    def _marker_model(
        self, known: KnownMarkers, labelled: Labelled, rows: Tensor, x: Tensor
    ) -> MarkerModel:
        class_prior = stage_proportions(labelled.labels, len(self.stages))
        return known.fit(
            x,
            labelled.labels,
            x_anonymous=labelled.x,
            is_missing=self.preprocessed.is_missing[rows],
            means=SubjectMeans.of(labelled.subjects, labelled.labels),
            class_prior=class_prior,
            targets=normal_scores(class_prior, ordered=True),
        )

    def _rare_rows(self, train_mask: Tensor) -> Tensor:
        is_rare = torch.zeros_like(train_mask)
        for stage in self.labels[train_mask].unique():
            of_stage = train_mask & (self.labels == stage)
            if len(self.subjects[of_stage].unique()) < MIN_SUBJECTS:
                is_rare |= of_stage
        return is_rare.nonzero()[:, 0]

    def _labelled(self, rows: Tensor, rare: Tensor, indicators: Tensor) -> Labelled:
        """The ``rows``, with each ``rare`` one replaced by the landmark that is most like it."""
        x = self.preprocessed.x
        x_hot_deck = x if self.preprocessed.x_hot_deck is None else self.preprocessed.x_hot_deck
        labelled = Labelled(x[rows], x_hot_deck[rows], self.labels[rows], self.subjects[rows])
        if self.landmarks is not None and len(rare):
            weights = feature_weights(labelled.x, indicators)
            nearest = torch.cdist(x[rare] * weights, self.landmarks * weights).argmin(1)
            places = torch.searchsorted(rows, rare)
            labelled.x[places] = labelled.x_hot_deck[places] = self.landmarks[nearest]
        return labelled
