"""Logistic regression on a training run's own labels and folds, to set beside its scores."""

import warnings

import numpy as np
import torch

from matchad.cohort.stages import UNLABELLED
from matchad.evaluation.baselines import BASELINES
from matchad.scoring.metrics import Scores
from matchad.training.datamodule import CohortDataModule
from matchad.training.fit import held_out_scores
from matchad.training.randomness import numpy_stream
from matchad.training.splits import NO_FOLD
from matchad.training.threads import one_blas_thread


def logistic_scores(data: CohortDataModule) -> dict[str, Scores]:
    """As ``Fit.scores``; empty if a fold leaves only one stage to learn from."""
    cohort, stages = data.cohort, len(data.cohort.stages)
    stage, p = np.zeros(len(cohort), dtype=int), np.zeros((len(cohort), stages))
    scored = np.flatnonzero(cohort.labels != UNLABELLED)
    x, folds = data.prepared.x[scored].cpu().numpy(), data.folds[scored]
    for fold in np.unique(folds):
        rows = folds == fold
        labels = np.where(rows & (fold != NO_FOLD), UNLABELLED, data.labels[scored])
        if len(np.unique(labels[labels != UNLABELLED])) < 2:
            return {}
        rng = numpy_stream(data.settings.seed, "baseline")
        with one_blas_thread(), warnings.catch_warnings(action="ignore"):
            stage[scored[rows]], p[scored[rows]] = BASELINES["logistic_regression"].stage(
                x, labels, cohort.meta.subjects[scored], x[rows], stages, rng
            )
    return held_out_scores(data, torch.from_numpy(stage), torch.from_numpy(p))
