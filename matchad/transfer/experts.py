"""Priors from a new cohort's labels alone, fitted as training fits them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from matchad.cohort.stages import UNLABELLED, Stages
from matchad.crossfit.members import Member, MemberFitter
from matchad.crossfit.splits import subject_folds
from matchad.features.impute import impute
from matchad.features.landmarks import landmarks
from matchad.features.preprocessor import Preprocessed
from matchad.inference.classifiers import LocalExpert, evidence
from matchad.prior.linear import Denoiser
from matchad.prior.pooled import PriorFitter, random_frequencies
from matchad.randomness import numpy_stream, torch_stream
from matchad.settings import MIN_SUBJECTS, MIN_SUBJECTS_TO_SHARE
from matchad.settings.model import MatchADSettings

N_FOLDS = 5
_ENOUGH_HELD_OUT = 400  # subjects; further inner folds would change little


@dataclass(frozen=True)
class Experts:
    """For preprocessed ``rows``, of which a ``sample`` stands for the cohort."""

    stages: Stages
    rows: Preprocessed
    labels: np.ndarray
    subjects: np.ndarray
    sample: np.ndarray
    seed: int

    def final(self) -> tuple[LocalExpert | None, Member | None]:
        """From all labels, in the form that may be saved."""
        given = self.labels != UNLABELLED
        if not self._can_learn(given):
            return None, None
        member = self._fit(given, is_final=True)
        assert member.condense_prior is not None
        shares = self._shares(given)
        prior = member.condense_prior()
        return LocalExpert(prior=prior, weights=member.weights, shares=shares), member

    def out_of_fold(self) -> tuple[np.ndarray, Tensor]:
        """Labelled rows, and the evidence on each of an expert that did not see its subject."""
        rng = numpy_stream(self.seed, "inner folds")
        fold = subject_folds(self.labels, self.subjects, N_FOLDS, rng)
        given = self.labels != UNLABELLED
        values = torch.zeros(len(fold), len(self.stages), dtype=torch.double)
        is_scored = np.zeros_like(given)
        for held_out in (fold == i for i in range(fold.max() + 1)):
            if self._can_learn(seen := given & ~held_out):
                proba = self._fit(seen, is_final=False).y0[held_out].double()
                values[held_out] = evidence(proba, self._shares(seen))
            is_scored |= held_out
            if len(np.unique(self.subjects[is_scored])) >= _ENOUGH_HELD_OUT:
                break
        return np.flatnonzero(is_scored), values[is_scored]

    def _can_learn(self, given: np.ndarray) -> bool:
        n_subjects = len(np.unique(self.subjects[given]))
        return n_subjects >= 2 * MIN_SUBJECTS and len(np.unique(self.labels[given])) > 1

    def _shares(self, given: np.ndarray) -> Tensor:
        counts = np.bincount(self.labels[given], minlength=len(self.stages))
        return torch.from_numpy(counts / counts.sum())

    def _fit(self, given: np.ndarray, *, is_final: bool) -> Member:
        generator = torch_stream(self.seed, "forest")
        return self._fitter(torch.from_numpy(given), generator, is_final=is_final)

    @cached_property
    def _fitter(self) -> MemberFitter:
        x = self.rows.x.float()
        cohort = x[self.sample]
        subjects = torch.from_numpy(self.subjects)
        given = torch.from_numpy(self.labels != UNLABELLED)
        gaps = self.rows.is_missing & ~self.rows.is_missing[self.sample].all(0)
        measured = x.masked_fill(gaps, torch.nan)
        x_hot_deck = x.clone()
        x_hot_deck[given] = impute(measured[given], measured[self.sample], 1)
        generator = torch_stream(self.seed, "prior")
        is_shareable = len(cohort) >= MIN_SUBJECTS_TO_SHARE
        return MemberFitter(
            preprocessed=replace(self.rows, x=x, x_hot_deck=x_hot_deck),
            labels=torch.from_numpy(self.labels),
            subjects=subjects,
            stages=self.stages,
            settings=MatchADSettings(),
            fit_prior=PriorFitter(
                frequencies=random_frequencies(x.shape[1], generator),
                denoiser=Denoiser.of(cohort, generator),
                n_stages=len(self.stages),
                ordered=self.stages.ordered,
                weighted=True,
            ),
            landmarks=landmarks(cohort, subjects[self.sample])[0] if is_shareable else None,
        )
