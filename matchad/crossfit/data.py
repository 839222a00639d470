"""A cohort as tensors, with all that each member takes from its labels.

The values of labels reach training through this file alone, and for each member only those outside
its fold. That is why out-of-fold scores need no second fit.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, one_hot

from matchad.chunks import chunk_size
from matchad.cohort.cohort import Cohort
from matchad.crossfit.distributed import DistributedContext
from matchad.crossfit.folds import FINAL, Folds
from matchad.features.preprocessor import Preprocessed, Preprocessor, fit_preprocessor
from matchad.features.supervised import (
    FeatureSelection,
    FeatureWeights,
    SupervisedStep,
    apply_steps,
    feature_weights,
    select_k_best,
)
from matchad.prior.linear import Denoised
from matchad.prior.pooled import Prior, PriorFitter, random_frequencies
from matchad.randomness import numpy_stream, torch_stream
from matchad.settings import FitSettings
from matchad.settings.model import GraphSettings, SSLSettings

_MAX_MONITORED = 1500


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
    """[n_members, n]: the rows whose labels each member sees."""
    supervised_steps: list[SupervisedStep]
    y0: Tensor
    """[n_members, n, n_stages]: the paper's Y. One-hot where seen, else the prior or uniform."""
    prior: Prior | None
    """The final member's."""

    def features(self, rows: Tensor) -> Tensor:
        """The preprocessed features [n_members, size, d] of ``rows`` [n_members, size].

        A member's labelled rows use hot-deck imputation, so missingness cannot reveal the label.
        """
        x = embedding(rows, self.preprocessed.x)
        if self.preprocessed.x_hot_deck is None:
            return x
        is_labelled = self.train_mask.gather(1, rows)[..., None].to(x)
        return x.lerp_(embedding(rows, self.preprocessed.x_hot_deck), is_labelled)

    def inputs(self, rows: Tensor) -> Tensor:
        """``features`` after each member's supervised steps, as its networks take them."""
        return apply_steps(self.supervised_steps, self.features(rows))

    def stream(self, purpose: str, epoch: int) -> torch.Generator:
        """Random numbers that no other process draws."""
        if self.context.rank:
            purpose += f" {self.context.rank}"
        return torch_stream(self.settings.seed, purpose, epoch, self.context.device)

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
        named = list(frame.columns), self.settings.seed, self.settings.model.model_dump()
        digest = hashlib.sha256(repr(named).encode())
        for values in np.nan_to_num(sample), self.folds.labels, self.folds.fold:
            digest.update(values.astype(float).tobytes())
        return digest.hexdigest()


class _Member(NamedTuple):
    """What one member learns from its labels before any network trains."""

    weights: Tensor
    y0: Tensor
    prior: Prior | None


def fit_training_data(
    cohort: Cohort, settings: FitSettings, folds: Folds, context: DistributedContext
) -> TrainingData:
    """Preprocess the cohort once, and fit each member's supervised steps and prior."""
    device = context.device
    model = settings.model
    n_stages = len(cohort.stages)
    preprocessor, preprocessed = fit_preprocessor(
        cohort.features,
        cohort.meta.subjects,
        model,
        torch_stream(settings.seed, "donors", device=device),
        hot_deck_rows=folds.is_labelled,
    )
    x = preprocessed.x
    labels = torch.tensor(folds.labels, device=device)
    train_mask = folds.train_mask.to(device)
    weighted = isinstance(model, GraphSettings) and model.feature_weights
    fit_prior = _prior_fitter(cohort, settings, preprocessed)

    def fit_member(member: int) -> _Member:
        rows = train_mask[member].nonzero()[:, 0]
        indicators = one_hot(labels[rows], n_stages).to(x)
        weights = feature_weights(x[rows], indicators) if weighted else x.new_ones(x.shape[1])
        y0 = x.new_full((len(x), n_stages), 1 / n_stages).index_copy_(0, rows, indicators)
        if fit_prior is None:
            return _Member(weights, y0, None)
        generator = torch_stream(settings.seed, "forest", member, device)
        prior = fit_prior(rows, labels[rows], weights, generator)
        others = (~train_mask[member]).nonzero()[:, 0]
        for chunk in others.split(chunk_size(512, device)):
            y0[chunk] = prior(x[chunk] * weights)
        return _Member(weights, y0, prior if member == folds.n_members - 1 else None)

    members = context.map_and_gather(fit_member, folds.n_members)
    steps: list[SupervisedStep] = []
    if weighted:
        steps.append(FeatureWeights(weights=torch.stack([member.weights for member in members])))
    if isinstance(model, SSLSettings):
        selected = [
            select_k_best(
                x[mask],
                labels[mask],
                k=model.items,
                n_stages=n_stages,
                ordered=cohort.stages.ordered,
            )
            for mask in train_mask
        ]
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
        y0=torch.stack([member.y0 for member in members]),
        prior=members[FINAL].prior,
    )


def _prior_fitter(
    cohort: Cohort, settings: FitSettings, preprocessed: Preprocessed
) -> PriorFitter | None:
    if not (isinstance(settings.model, GraphSettings) and settings.model.prior):
        return None
    x = preprocessed.x
    generator = torch_stream(settings.seed, "prior", device=x.device)
    return PriorFitter(
        frequencies=random_frequencies(x.shape[1], generator),
        cohort=Denoised.of(x, generator),
        x_hot_deck=x if preprocessed.x_hot_deck is None else preprocessed.x_hot_deck,
        subjects=torch.tensor(cohort.meta.subjects, device=x.device),
        n_stages=len(cohort.stages),
        ordered=cohort.stages.ordered,
        weighted=settings.model.feature_weights,
    )
