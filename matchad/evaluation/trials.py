"""Running one trial. Test labels are gone before any method sees the cohort."""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from matchad.cohort.cohort import Cohort
from matchad.cohort.stages import UNLABELLED
from matchad.crossfit.covariates import table_with_covariates
from matchad.crossfit.folds import Folds
from matchad.crossfit.splits import NO_FOLD
from matchad.crossfit.visits import uses_visits
from matchad.evaluation.baselines import Baseline
from matchad.evaluation.carry_forward import carried_stages
from matchad.evaluation.methods import BuiltinMethod
from matchad.evaluation.plan import Inputs, Trial
from matchad.evaluation.replay import N_AT_RANDOM, replayed
from matchad.features.preprocessor import fit_preprocessor
from matchad.inference.model import Model
from matchad.randomness import numpy_stream, torch_stream
from matchad.settings import PAPER_GRIDS
from matchad.settings.model import PreprocessSettings
from matchad.training.datamodule import CohortDataModule
from matchad.training.devices import repeatable
from matchad.training.fit import module_for
from matchad.training.trainer import run_trainer


@dataclass(frozen=True)
class TrialPredictions:
    """Stages of the test rows, with a first dimension that follows ``Trial.answers``."""

    stage: np.ndarray
    probabilities: np.ndarray
    seconds: float
    """To fit, and to give the first answer."""


def run_trial(trial: Trial) -> TrialPredictions:
    """Fit and predict on one thread, so that the result is the same in any process."""
    labels = trial.inputs.split.labels(trial.budget)
    with _one_thread(), warnings.catch_warnings(action="ignore"):
        if isinstance(trial.method, Baseline):
            return _run_baseline(trial.method, trial.inputs, labels)
        with repeatable(trial.method.settings.trainer):
            return _run_builtin(trial.method, trial, labels)


def forget_inputs() -> None:
    """Free what this process keeps between trials."""
    _training_cohort.cache_clear()
    _scaled.cache_clear()


def _run_baseline(baseline: Baseline, inputs: Inputs, labels: np.ndarray) -> TrialPredictions:
    cohort = inputs.cohort
    split = inputs.split
    if baseline.inputs == "features":
        x, test = _scaled(inputs)
    else:
        marks = cohort.features.frame[inputs.columns].isna().to_numpy()
        if baseline.inputs == "site":
            marks = pd.get_dummies(pd.Series(cohort.meta.sites)).to_numpy()
        x = marks[split.training]
        test = marks[split.test]
    start = time.perf_counter()
    stage, p = baseline.stage(
        x,
        labels[split.training],
        subjects=cohort.meta.subjects[split.training],
        test=test,
        n_stages=len(cohort.stages),
        rng=numpy_stream(split.seed, "baseline", split.draw),
    )
    if baseline.carries_forward and cohort.meta.visits is not None:
        carried = carried_stages(cohort.meta.visits, labels)[split.test]
        stage = np.where(carried == UNLABELLED, stage, carried)
        p[carried != UNLABELLED] = np.eye(len(cohort.stages))[carried[carried != UNLABELLED]]
    return TrialPredictions(stage[None], p[None], time.perf_counter() - start)


def _run_builtin(method: BuiltinMethod, trial: Trial, labels: np.ndarray) -> TrialPredictions:
    inputs = trial.inputs
    split = trial.inputs.split
    if method.unlabelled:
        rows = split.training
        cohort = _training_cohort(inputs)
    else:
        rows = labels != UNLABELLED
        cohort = inputs.cohort.part(rows, inputs.columns)
    start = time.perf_counter()
    seed = int(numpy_stream(split.seed, "fit", split.draw).integers(2**31))
    settings = method.settings.model_copy(update={"seed": seed})
    # Members that are blind to a fold are worth their time only where they can change a stage.
    alone = settings.model.goal == "accuracy" and settings.model.calibration != "full"
    alone = alone and not uses_visits(cohort, settings.model)
    folds = Folds.of(labels[rows], np.full(len(cohort), NO_FOLD)) if alone else None
    cohort = replace(cohort, labels=labels[rows])
    if method.suggests:
        size = split.size(trial.budget)
        at_random = split.labels(min(size, max(N_AT_RANDOM, len(cohort.stages))))
        cohort = replace(cohort, labels=at_random[rows])
        cohort = replayed(cohort, settings, pool=split.pool[rows], size=size)
        labels = np.full_like(labels, UNLABELLED)
        labels[rows] = cohort.labels
        folds = None
    data = CohortDataModule(cohort, settings, folds)
    module = module_for(data)
    run_trainer(module, data)
    stages = []
    probabilities = []
    times = []
    for setting, value in trial.answers:
        swept = module
        if setting in PAPER_GRIDS and value != getattr(settings.model, setting):
            swept = module.twin(module.state_dict(), **{setting: value})
        if rows[split.test].all():
            test = torch.from_numpy(split.test[rows])
            p, stage, _ = (part[test] for part in swept.transduction.predictions)
        else:
            p, stage = _predict_unseen(swept.predictor, inputs, labels)
        stages.append(stage.numpy())
        probabilities.append(p.numpy())
        times.append(time.perf_counter() - start)
    return TrialPredictions(np.stack(stages), np.stack(probabilities), times[0])


def _predict_unseen(model: Model, inputs: Inputs, labels: np.ndarray) -> tuple[Tensor, Tensor]:
    """The test rows' probabilities and stages, given their people's other visits and ``labels``."""
    cohort = inputs.cohort
    test = inputs.split.test
    rows = test
    history = None
    if model.visits is not None and (visits := cohort.meta.visits) is not None:
        rows = np.isin(visits.people, visits.people[test])
        history = model.history(visits.take(rows), labels[rows])
    new = model.predict(table_with_covariates(cohort)[rows], False, history)
    return new.probabilities[test[rows]], new.stage[test[rows]]


@lru_cache(maxsize=1)
def _training_cohort(inputs: Inputs) -> Cohort:
    """Kept by the process, since the trials that share their inputs come one after another."""
    return inputs.cohort.part(inputs.split.training, inputs.columns)


@lru_cache(maxsize=1)
def _scaled(inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
    """The training and test rows, imputed and scaled as the default method has them."""
    cohort = _training_cohort(inputs)
    split = inputs.split
    generator = torch_stream(split.seed, "donors", split.draw)
    preprocessor, preprocessed = fit_preprocessor(
        cohort.features, cohort.meta.subjects, PreprocessSettings(), generator
    )
    test = preprocessor(cohort.schema.transform(_test_rows(inputs), check_units=False).frame)
    return preprocessed.x.double().numpy(), test.x.numpy()


def _test_rows(inputs: Inputs) -> pd.DataFrame:
    return inputs.cohort.features.frame[inputs.split.test]


@contextmanager
def _one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(threads)
