"""How each person's severity runs over their visits, and how diagnoses follow each other."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from matchad.cohort.meta import Visits
from matchad.cohort.stages import UNLABELLED
from matchad.crossfit.results import FitResult
from matchad.forecast.scores import ForecastScores
from matchad.scoring.postprocessor import severity

_MIN_YEARS = 0.25  # over less, a yearly change would be mostly noise


@dataclass(frozen=True)
class Courses:
    """A cohort over time."""

    trajectories: pd.DataFrame
    """``trajectories.csv``. It is empty for unordered classes."""
    transitions: pd.DataFrame
    """How often a diagnosis in the index was followed next by one in the columns."""
    forecasts: dict[str, ForecastScores]
    """For histories ``with_diagnoses`` and ``without_diagnoses``, if there are forecasts."""


def describe_courses(result: FitResult) -> Courses | None:
    """None for a cohort without repeat visits."""
    cohort = result.cohort
    visits = cohort.meta.visits
    if visits is None or not cohort.has_repeat_visits:
        return None
    labels = result.folds.labels
    earlier, later = consecutive_diagnoses(visits, labels)
    counts = np.zeros((len(cohort.stages),) * 2, dtype=int)
    np.add.at(counts, (labels[earlier], labels[later]), 1)
    names = [str(name) for name in cohort.stages.names]
    trajectories = _trajectories(result, visits)
    return Courses(
        trajectories if cohort.stages.ordered else trajectories[:0],
        pd.DataFrame(counts, names, names),
        result.forecast_scores,
    )


def consecutive_diagnoses(visits: Visits, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each diagnosis that has a next one, and the rows of those."""
    rows = visits.by_time
    rows = rows[labels[rows] != UNLABELLED]
    is_pair = np.diff(visits.people[rows]) == 0
    return rows[:-1][is_pair], rows[1:][is_pair]


def _trajectories(result: FitResult, visits: Visits) -> pd.DataFrame:
    """Severity uses none of the person's diagnoses, so that it means the same at every visit."""
    proba = (result.visits.blind if result.visits else result.predictions).probabilities
    level = pd.Series(severity(proba).numpy())
    years = pd.Series(np.nan if visits.years is None else visits.years, level.index)
    by_person = years.groupby(visits.people)
    centred = years - by_person.transform("mean")
    covariance = (centred * level).groupby(visits.people).transform("sum")
    variance = (centred**2).groupby(visits.people).transform("sum")
    is_followed = by_person.transform("max") - by_person.transform("min") >= _MIN_YEARS
    table = result.cohort.meta.keys.assign(
        years=years,
        given=result.cohort.stages.decode(result.folds.labels),
        severity=level,
        yearly_change=covariance / variance.where(is_followed),
    )
    return table.iloc[visits.by_time].reset_index(drop=True)
