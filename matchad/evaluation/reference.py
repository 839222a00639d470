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


def logistic_scores(data: CohortDataModule) -> dict[str, Scores]:
    """As ``Fit.scores``; empty if a fold leaves only one stage to learn from."""
    cohort, x = data.cohort, data.prepared.x.cpu().double().numpy()
    stage, p = np.zeros(len(x), dtype=int), np.zeros((len(x), len(cohort.stages)))
    scored = cohort.labels != UNLABELLED
    for fold in np.unique(data.folds[scored]):
        rows = (data.folds == fold) & scored
        labels = np.where(rows & (fold != NO_FOLD), UNLABELLED, data.labels)
        if len(np.unique(labels[labels != UNLABELLED])) < 2:
            return {}
        rng = numpy_stream(data.settings.seed, "baseline")
        with warnings.catch_warnings(action="ignore"):
            stage[rows], p[rows] = BASELINES["logistic_regression"].stage(
                x, labels, cohort.subjects, x[rows], len(cohort.stages), rng
            )
    return held_out_scores(data, torch.from_numpy(stage), torch.from_numpy(p))
