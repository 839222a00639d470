"""All analyses of one fit."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from matchad.analysis.added_value import AddedValue, added_value
from matchad.analysis.attribution import Attribution, attribute
from matchad.analysis.characteristics import along_severity, by_stage, leading_markers
from matchad.analysis.courses import Courses, describe_courses
from matchad.analysis.performance import Performance, performance
from matchad.analysis.prevalence import Prevalence, prevalence
from matchad.analysis.progression import Progression, describe_progression
from matchad.crossfit.results import FitResult
from matchad.threads import Task, task_threads

_MAX_CELLS_TO_OVERLAP = 2**21


@dataclass(frozen=True, kw_only=True)
class Estimates:
    """The quick analyses, which ``metrics.json`` has even where there is no report."""

    prevalence: Prevalence
    performance: dict[str, Performance]
    """On the rows ``out_of_fold``, and on any that were ``masked``."""
    added_value: AddedValue | None
    """What each block of features adds, if there are several."""


@dataclass(frozen=True, kw_only=True)
class Analysis(Estimates):
    """Those, the cohort by stage, what changes between stages, and why each subject got theirs."""

    progression: Progression
    attribution: Attribution
    courses: Courses | None
    """For a cohort with repeat visits."""
    characteristics: pd.DataFrame
    """``characteristics.csv``"""
    severity: pd.DataFrame
    """``severity.csv``"""


def estimate(result: FitResult) -> Estimates:
    """How common the stages are, how well they are told apart, and by which features."""
    with task_threads():
        return Estimates(
            prevalence=prevalence(result),
            performance=performance(result),
            added_value=added_value(result),
        )


def begin_attribution(result: FitResult) -> Task[Attribution] | None:
    """On a spare thread, for a small cohort. A large one's takes all threads, and much memory."""
    return Task(partial(attribute, result)) if result.x.numel() <= _MAX_CELLS_TO_OVERLAP else None


@task_threads()
def analyse(
    result: FitResult,
    estimates: Estimates | None = None,
    attributing: Task[Attribution] | None = None,
) -> Analysis:
    """Describe the cohort and its stages, and explain the model.

    Any ``estimates`` are reused, and so is a task that is ``attributing`` already.
    """
    attributing = attributing or begin_attribution(result)
    estimates = estimates or estimate(result)
    if attributing:
        progression = describe_progression(result)
        attribution = attributing.result()
    else:
        attribution = attribute(result)
        progression = describe_progression(result)
    leading = leading_markers(result.cohort, attribution.importance)
    folds = result.folds
    weights = None if folds.weights is None else np.where(folds.is_labelled, folds.weights, 1)
    return Analysis(
        **vars(estimates),
        progression=progression,
        attribution=attribution,
        courses=describe_courses(result),
        characteristics=by_stage(result.cohort, leading, weights),
        severity=along_severity(result, leading),
    )
