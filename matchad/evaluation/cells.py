"""Running one cell. Test labels are gone before any method sees the cohort."""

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

from matchad.cohort.cohort import Cohort
from matchad.cohort.stages import UNLABELLED
from matchad.evaluation.baselines import Baseline
from matchad.evaluation.methods import Own
from matchad.evaluation.plan import Cell, Inputs
from matchad.features.pipeline import fit_pipeline
from matchad.settings import ModelSettings
from matchad.training.datamodule import CohortDataModule
from matchad.training.fit import run_trainer, trained_model
from matchad.training.randomness import numpy_stream, torch_stream
from matchad.training.splits import NO_FOLD


@dataclass(frozen=True)
class Answers:
    """A cell's answers for the test rows, with a first dimension that follows ``Cell.answers``."""

    stage: np.ndarray
    probabilities: np.ndarray
    seconds: float
    """To fit, and to give the first answer."""


def run_cell(cell: Cell) -> Answers:
    """Fit and predict on one thread, so that the result is the same in any process."""
    labels = cell.inputs.split.labels(cell.budget)
    with _one_thread(), warnings.catch_warnings(action="ignore"):
        if isinstance(cell.method, Baseline):
            return _run_baseline(cell.method, cell.inputs, labels)
        return _run_own(cell.method, cell, labels)


def forget_inputs() -> None:
    """Free what this process keeps between cells."""
    _training_cohort.cache_clear()
    _scaled.cache_clear()


def _run_baseline(baseline: Baseline, inputs: Inputs, labels: np.ndarray) -> Answers:
    cohort, split = inputs.cohort, inputs.split
    if baseline.inputs == "features":
        x, test = _scaled(inputs)
    else:
        marks = cohort.features.frame[inputs.columns].isna().to_numpy()
        if baseline.inputs == "site":
            marks = pd.get_dummies(pd.Series(cohort.meta.sites)).to_numpy()
        x, test = marks[split.training], marks[split.test]
    known = labels[split.training], cohort.meta.subjects[split.training]
    start, rng = time.perf_counter(), numpy_stream(split.seed, "baseline", split.draw)
    stage, p = baseline.stage(x, *known, test, len(cohort.stages), rng)
    return Answers(stage[None], p[None], time.perf_counter() - start)


def _run_own(method: Own, cell: Cell, labels: np.ndarray) -> Answers:
    inputs, split = cell.inputs, cell.inputs.split
    if method.unlabelled:
        rows, cohort = split.training, _training_cohort(inputs)
    else:
        rows = labels != UNLABELLED
        cohort = inputs.cohort.part(rows, inputs.columns)
    start = time.perf_counter()
    seed = int(numpy_stream(split.seed, "fit", split.draw).integers(2**31))
    settings = method.settings.model_copy(update={"seed": seed})
    # Members that are blind to a fold are worth their time only where they can change a stage.
    parts = settings.model
    alone = parts.goal == "accuracy" and parts.calibration != "full"
    folds = np.full(len(cohort), NO_FOLD) if alone else None
    data = CohortDataModule(replace(cohort, labels=labels[rows]), settings, folds)
    module, stages, probabilities, times = run_trainer(data), [], [], []
    for setting, value in cell.answers:
        module.restage(settings.model.model_copy(update={setting: value} if setting else {}))
        judged = module.judged()
        if rows[split.test].all():
            test = torch.from_numpy(split.test[rows])
            stage, p = judged.verdict.stage[test], judged.verdict.probabilities[test]
        else:
            new = trained_model(module, judged.rule).predict(_test_rows(inputs), check_units=False)
            stage, p = new.stage, new.probabilities
        stages.append(stage.numpy())
        probabilities.append(p.numpy())
        times.append(time.perf_counter() - start)
    return Answers(np.stack(stages), np.stack(probabilities), times[0])


@lru_cache(maxsize=1)
def _training_cohort(inputs: Inputs) -> Cohort:
    return inputs.cohort.part(inputs.split.training, inputs.columns)


@lru_cache(maxsize=1)
def _scaled(inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
    """The training and test rows, imputed and scaled as the default method has them."""
    cohort, split = _training_cohort(inputs), inputs.split
    generator = torch_stream(split.seed, "donors", split.draw)
    pipeline, prepared = fit_pipeline(
        cohort.features, cohort.meta.subjects, ModelSettings(), generator
    )
    test = pipeline(cohort.schema.conform(_test_rows(inputs), check_units=False).frame)
    return prepared.x.double().numpy(), test.x.numpy()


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
