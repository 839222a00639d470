"""Calibration, decisions and conformal sets, each fitted without the labels that score it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from matchad.crossfit.data import TrainingData
from matchad.crossfit.folds import FINAL
from matchad.crossfit.splits import NO_FOLD
from matchad.scoring.fitting import fit_calibration, fit_decision, fit_mondrian_thresholds
from matchad.scoring.postprocessor import CalibratedPrediction, Postprocessor
from matchad.settings.model import DecisionSettings


class CrossFitResult(NamedTuple):
    """Cross-fitted predictions for every row, and the final model's postprocessor."""

    predictions: CalibratedPrediction
    postprocessor: Postprocessor


def cross_fit_postprocessor(
    proba: Tensor, data: TrainingData, settings: DecisionSettings, rows: np.ndarray | None = None
) -> CrossFitResult:
    """Postprocess each fold by what the other folds' out-of-fold probabilities and labels say.

    ``proba`` is [n_members, n, n_stages] before calibration, for the cohort or some ``rows`` of it.
    """
    rows = np.arange(len(data.cohort)) if rows is None else rows
    proba = proba.cpu()
    folds = data.folds.take(rows)
    counts = data.folds.class_counts(len(data.cohort.stages))
    labels = torch.tensor(folds.labels)
    subjects = torch.tensor(data.cohort.meta.subjects[rows])
    oof_proba = folds.out_of_fold(proba)
    postprocessors = []
    for member, train_mask in enumerate(folds.train_mask):
        known = train_mask & torch.from_numpy(folds.fold != NO_FOLD)
        calibration = fit_calibration(oof_proba[known], labels[known], settings.calibration)
        # Expected kappa is estimated on rows that their model did not train on.
        unseen = oof_proba if member == folds.n_members - 1 else proba[member, ~train_mask]
        thresholds = fit_mondrian_thresholds(
            calibration(oof_proba[known]), labels[known], subjects[known], settings.coverage
        )
        postprocessors.append(
            Postprocessor(
                calibration=calibration,
                decision=fit_decision(calibration(unseen), counts[member], settings.goal),
                conformal_thresholds=thresholds,
                ordered=data.cohort.stages.ordered,
            )
        )
    by_member = [postprocess(p) for postprocess, p in zip(postprocessors, proba, strict=True)]
    parts = (folds.out_of_fold(torch.stack(part)) for part in zip(*by_member, strict=True))
    return CrossFitResult(CalibratedPrediction(*parts), postprocessors[FINAL])
