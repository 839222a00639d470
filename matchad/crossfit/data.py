"""A cohort as tensors, with all that each member takes from its labels.

The values of labels reach training through this file and ``members`` alone, and for each member
only those outside its fold. That is why out-of-fold scores need no second fit.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding

from matchad import limits
from matchad.cohort.cohort import Cohort
from matchad.crossfit.covariates import covariates_in, with_covariates
from matchad.crossfit.distributed import DistributedContext
from matchad.crossfit.folds import FINAL, Folds
from matchad.crossfit.markers import CohortMarkers, MarkerSummary, uses_markers
from matchad.crossfit.members import Member, MemberFitter
from matchad.crossfit.reweighting import cohort_weights
from matchad.crossfit.visits import VisitData, uses_visits
from matchad.errors import InputError
from matchad.features.adjust import Adjustment
from matchad.features.applicability import Applicability, ApplicabilityDomain
from matchad.features.preprocessor import Preprocessed, Preprocessor, fit_preprocessor
from matchad.features.screening import Screening
from matchad.features.supervised import (
    FeatureSelection,
    FeatureWeights,
    SupervisedStep,
    apply_steps,
)
from matchad.prior.linear import Denoiser
from matchad.prior.pooled import Prior, PriorFitter, random_frequencies
from matchad.randomness import numpy_stream, torch_stream
from matchad.settings import FitSettings
from matchad.settings.model import GraphSettings, PaperSettings

_MAX_MONITORED = 1500


class StandIns(NamedTuple):
    """The landmarks that members learn rare stages from."""

    x: Tensor
    position: Tensor
    """[n_members, n]: the row of ``x`` that stands for each row of the cohort, or -1."""


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    """What the members train on. Its tensors are on ``context.device``."""

    cohort: Cohort
    settings: FitSettings
    folds: Folds
    context: DistributedContext
    preprocessor: Preprocessor
    preprocessed: Preprocessed
    train_mask: Tensor
    """[n_members, n]: the labelled rows whose features each member learns from."""
    supervised_steps: list[SupervisedStep]
    screening: Screening | None
    """If the networks take only some of the features."""
    y0: Tensor
    """[n_members, n, n_stages]: the paper's Y. One-hot where seen, else the prior or uniform."""
    condense_prior: Callable[[], Prior] | None
    """Gives ``prior``, which no step needs."""
    stand_ins: StandIns | None
    domains: list[ApplicabilityDomain]
    """Of each member."""
    visits: VisitData | None
    """If the fit propagates along them."""
    markers: MarkerSummary | None
    """If the prior knows any."""

    def features(self, rows: Tensor) -> Tensor:
        """The preprocessed ``cells`` of ``rows`` [n_members, size].

        A member's labelled rows use hot-deck imputation, so missingness cannot reveal the label.
        """
        x = self.cells(self.preprocessed.x, rows)
        if self.preprocessed.x_hot_deck is not None:
            is_labelled = self.train_mask.gather(1, rows)[..., None].to(x)
            x.lerp_(self.cells(self.preprocessed.x_hot_deck, rows), is_labelled)
        if self.stand_ins is not None:
            position = self.stand_ins.position.gather(1, rows)
            stand_in = self.cells(self.stand_ins.x, position.clamp_min(0))
            x = torch.where(position[..., None] < 0, x, stand_in)
        return x

    def cells(self, x: Tensor, rows: Tensor) -> Tensor:
        """``x`` [n, d] at ``rows`` [n_members or 1, size], in the columns that networks need."""
        if self.screening is None:
            return embedding(rows, x)
        return x[rows[..., None], self.screening.columns[:, None]]

    @property
    def input_steps(self) -> list[SupervisedStep]:
        """From those columns to each member's inputs."""
        return self.screening.steps if self.screening else self.supervised_steps

    def inputs(self, rows: Tensor) -> Tensor:
        """``features`` after each member's supervised steps, as its networks take them."""
        return apply_steps(self.input_steps, self.features(rows))

    def stream(self, purpose: str, epoch: int) -> torch.Generator:
        """Random numbers that no other process draws."""
        if self.context.rank:
            purpose += f" {self.context.rank}"
        return torch_stream(self.settings.seed, purpose, epoch, self.context.device)

    @cached_property
    def prior(self) -> Prior | None:
        """The final member's, as a saved model keeps it."""
        return self.condense_prior() if self.condense_prior else None

    @cached_property
    def applicability(self) -> Applicability:
        """[n_members, n], on the CPU: how far each member applies to each row."""
        rows = self.preprocessed
        by_member = [domain(rows.x, rows.is_missing) for domain in self.domains]
        return Applicability(*(torch.stack(part).cpu() for part in zip(*by_member, strict=True)))

    @cached_property
    def monitor_rows(self) -> np.ndarray:
        """The rows that the logs follow: all, or a sample in which up to half have a label."""
        order = numpy_stream(self.settings.seed, "watched").permutation(len(self.cohort))
        given = self.folds.is_labelled[order]
        first = given & (given.cumsum() <= _MAX_MONITORED // 2)
        return np.sort(np.r_[order[first], order[~given], order[given & ~first]][:_MAX_MONITORED])

    @cached_property
    def fingerprint(self) -> str:
        """A hash that tells this cohort, with its labels, folds and settings, from others."""
        frame = self.cohort.features.frame
        sample = frame.iloc[:: 1 + len(frame) // 1000].select_dtypes("number").to_numpy(float)
        settings = self.settings.model_dump(include={"seed", "adjust", "model"})
        named = list(frame.columns), settings, self.cohort.reading.markers
        digest = hashlib.sha256(repr(named).encode())
        for values in np.nan_to_num(sample), self.folds.labels, self.folds.fold:
            digest.update(values.astype(float).tobytes())
        return digest.hexdigest()


def with_folds(
    cohort: Cohort, settings: FitSettings, folds: Folds | None = None
) -> tuple[Cohort, Folds]:
    """The cohort with the covariates that ``adjust`` needs, and ``folds`` or those of the seed."""
    if settings.method == "paper" and len(cohort) > limits.ROWS_AS_PRINTED:
        raise InputError(
            f"The method paper takes all rows in each step, so its limit is "
            f"{limits.ROWS_AS_PRINTED:,} rows, not {len(cohort):,}. Use the default method."
        )
    folds = folds or Folds.draw(cohort, settings)
    return with_covariates(cohort, settings.adjust, folds.is_labelled), folds


def fit_training_data(
    cohort: Cohort, settings: FitSettings, folds: Folds, context: DistributedContext
) -> TrainingData:
    """Preprocess the cohort once, and fit each member's supervised steps and prior.

    Suggested labels are weighted by the default method's prior, whatever method trains.
    """
    data = _fit_members(cohort, settings, folds, context)
    if cohort.suggested is None or not (cohort.suggested & folds.is_labelled).any():
        return data
    judge = data
    if data.condense_prior is None:
        default = FitSettings(seed=settings.seed, adjust=settings.adjust)
        judge = _fit_members(cohort, default, folds, context)
    weights = cohort_weights(folds.out_of_fold(judge.y0), folds.is_labelled, cohort.suggested)
    folds = replace(folds, weights=weights)
    visits = data.visits and VisitData.of(cohort, folds, settings.seed)
    return replace(data, folds=folds, visits=visits)


def _fit_members(
    cohort: Cohort, settings: FitSettings, folds: Folds, context: DistributedContext
) -> TrainingData:
    device = context.device
    model = settings.model
    preprocessor, preprocessed = fit_preprocessor(
        cohort.features,
        cohort.meta.subjects,
        model,
        torch_stream(settings.seed, "donors", device=device),
        hot_deck_rows=folds.is_labelled,
        own_markers=cohort.reading.markers,
    )
    visits = VisitData.of(cohort, folds, settings.seed) if uses_visits(cohort, model) else None
    train_mask = folds.train_mask
    if visits is not None:
        train_mask = train_mask & torch.from_numpy(_has_features(cohort, folds))
    train_mask = train_mask.to(device)
    covariates = covariates_in(cohort, settings.adjust, preprocessor.ratios, preprocessed.x)
    x = preprocessed.x if covariates is None else covariates.residuals(preprocessed.x)
    markers = None
    if uses_markers(cohort, model) and cohort.stages.ordered:
        markers = CohortMarkers.of(cohort, preprocessor.ratios, x)
    fitter = MemberFitter(
        preprocessed=preprocessed,
        labels=torch.tensor(folds.labels, device=device),
        subjects=torch.tensor(cohort.meta.subjects, device=device),
        stages=cohort.stages,
        settings=model,
        fit_prior=_prior_fitter(cohort, settings, x),
        landmarks=preprocessed.landmarks if cohort.is_shareable else None,
        covariates=covariates,
        markers=markers.known if markers else None,
    )

    def fit_member(member: int) -> Member:
        generator = torch_stream(settings.seed, "forest", member, device)
        return fitter(train_mask[member], generator, is_final=member == folds.n_members - 1)

    members = context.map_and_gather(fit_member, folds.n_members)
    marker_model = members[FINAL].markers
    steps: list[SupervisedStep] = []
    adjustment = None
    screening = None
    if adjustments := [member.adjustment for member in members if member.adjustment]:
        adjustment = Adjustment.stack(adjustments)
        steps.append(adjustment)
    if isinstance(model, GraphSettings) and model.feature_weights:
        weights = torch.stack([member.weights for member in members])
        steps.append(FeatureWeights(weights=weights))
        if (n_inputs := model.n_inputs(x.shape[1])) < x.shape[1]:
            screening = Screening.of(weights, adjustment, n_inputs)
    if selected := [member.selected for member in members if member.selected is not None]:
        steps.append(FeatureSelection(selected=torch.stack(selected)))
    return TrainingData(
        cohort=cohort,
        settings=settings,
        folds=folds,
        context=context,
        preprocessor=preprocessor,
        preprocessed=preprocessed,
        train_mask=train_mask,
        supervised_steps=steps,
        screening=screening,
        y0=torch.stack([member.y0 for member in members]),
        condense_prior=members[FINAL].condense_prior,
        domains=[member.domain for member in members],
        visits=visits,
        markers=markers.summary(marker_model) if markers and marker_model else None,
        # As printed, the networks learn nothing from a label, and take the rows as they are.
        stand_ins=None if isinstance(model, PaperSettings) else _stand_ins(members, len(cohort)),
    )


def _has_features(cohort: Cohort, folds: Folds) -> np.ndarray:
    """The fuller rows, if most diagnosed people in every fold have one with a diagnosis.

    The diagnosis of a visit without a scan reaches the model along the person's visits instead.
    """
    is_full = ~cohort.features.mostly_missing
    for fold in np.unique(folds.fold[folds.is_labelled]):
        subjects = cohort.meta.subjects[folds.is_labelled & (folds.fold == fold)]
        measured = cohort.meta.subjects[folds.is_labelled & (folds.fold == fold) & is_full]
        if 2 * len(np.unique(measured)) <= len(np.unique(subjects)):
            return np.ones_like(is_full)
    return is_full


def _stand_ins(members: list[Member], n: int) -> StandIns | None:
    x = torch.cat([member.stand_ins for member in members])
    if len(x) == 0:
        return None
    position = torch.full((len(members), n), -1, device=x.device)
    start = 0
    for positions, member in zip(position, members, strict=True):
        end = start + len(member.rare_rows)
        positions[member.rare_rows] = torch.arange(start, end, device=x.device)
        start = end
    return StandIns(x, position)


def _prior_fitter(cohort: Cohort, settings: FitSettings, x: Tensor) -> PriorFitter | None:
    if not (isinstance(settings.model, GraphSettings) and settings.model.prior):
        return None
    generator = torch_stream(settings.seed, "prior", device=x.device)
    return PriorFitter(
        frequencies=random_frequencies(x.shape[1], generator),
        denoiser=Denoiser.of(x, generator),
        n_stages=len(cohort.stages),
        ordered=cohort.stages.ordered,
        weighted=settings.model.feature_weights,
    )
