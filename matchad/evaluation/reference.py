"""Baselines on a training run's own labels and folds, to set beside its scores."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from matchad.cohort.meta import Role
from matchad.cohort.stages import UNLABELLED
from matchad.crossfit.results import FitResult, held_out_scores, score_rows
from matchad.crossfit.splits import NO_FOLD
from matchad.evaluation.baselines import BASELINES, Baseline
from matchad.evaluation.carry_forward import carried_stages
from matchad.randomness import numpy_stream
from matchad.scoring.metrics import Scores
from matchad.threads import task_threads

DEMOGRAPHICS = (Role.AGE, Role.SEX)
_LOGISTIC = BASELINES["logistic_regression"]


def logistic_scores(result: FitResult) -> dict[str, Scores]:
    """As ``FitResult.scores``; empty if a fold leaves only one stage to learn from."""
    return _scores(result, _LOGISTIC, result.x.numpy())


def demographic_scores(result: FitResult) -> dict[str, Scores]:
    """The same from age and sex alone; empty if the cohort has neither."""
    known = result.cohort.meta.covariates
    columns = {role.value: known[role].array for role in DEMOGRAPHICS if role in known}
    if not columns:
        return {}
    frame = pd.get_dummies(pd.DataFrame(columns), dtype=float)
    x = ((frame - frame.mean()) / frame.std()).fillna(0).to_numpy()
    return _scores(result, replace(_LOGISTIC, grid={}), x)  # two features need no tuning


def _scores(result: FitResult, baseline: Baseline, features: np.ndarray) -> dict[str, Scores]:
    cohort = result.cohort
    n_stages = len(cohort.stages)
    stage = np.zeros(len(cohort), dtype=int)
    proba = np.zeros((len(cohort), n_stages))
    scored = np.flatnonzero(cohort.labels != UNLABELLED)
    x = _in_row_space(features[scored])
    folds = result.folds.take(scored)
    for fold in np.unique(folds.fold):
        rows = folds.fold == fold
        labels = np.where(rows & (fold != NO_FOLD), UNLABELLED, folds.labels)
        if len(np.unique(labels[labels != UNLABELLED])) < 2:
            return {}
        with task_threads(), warnings.catch_warnings(action="ignore"):
            stage[scored[rows]], proba[scored[rows]] = baseline.stage(
                x,
                labels,
                subjects=cohort.meta.subjects[scored],
                test=x[rows],
                n_stages=n_stages,
                rng=numpy_stream(result.settings.seed, "baseline"),
            )
    return held_out_scores(cohort, result.folds, torch.from_numpy(proba), torch.from_numpy(stage))


def _in_row_space(x: np.ndarray) -> np.ndarray:
    """Rows [n, d] rotated into at most n columns, which changes no model with an L2 penalty."""
    if x.shape[1] <= len(x):
        return x
    rows = x.astype(float)
    variances, axes = np.linalg.eigh(rows @ rows.T)
    return np.asarray(axes * np.sqrt(variances.clip(0)), dtype=x.dtype)


def carry_forward_scores(result: FitResult) -> dict[str, Scores]:
    """On the rows of ``other_visits``, if the fit has those."""
    cohort = result.cohort
    if "other_visits" not in result.scores or cohort.meta.visits is None:
        return {}
    stage = carried_stages(cohort.meta.visits, result.folds.labels)
    rows = result.folds.is_labelled & (stage != UNLABELLED)
    proba = torch.eye(len(cohort.stages), dtype=torch.double)[stage]
    return {"other_visits": score_rows(cohort, rows, proba, torch.from_numpy(stage))}
