"""Which features change from one stage to the next, by the given labels and measured values."""

import numpy as np
import pandas as pd
from scipy.stats import t as student

from matchad.analysis.measures import Measures
from matchad.cohort.cohort import Cohort
from matchad.cohort.names import DICTIONARY, usual
from matchad.scoring.bootstrap import Bootstrap
from matchad.scoring.significance import holm
from matchad.settings import MIN_SUBJECTS

_MOST_SITES = 40
_NOT_BY_HEAD_SIZE = "thickness|normalised|scaling factor"


def covariates(measures: Measures) -> dict[str, np.ndarray]:
    """For each of age, sex and head size that the cohort has, the positions of its measures."""
    columns = measures.about["column"]
    found = {
        role: usual(names, columns.unique()) for role, names in DICTIONARY["covariates"].items()
    }
    return {role: np.flatnonzero(columns == own[0]) for role, own in found.items() if own}


def shifts(
    measures: Measures,
    labels: np.ndarray,
    cohort: Cohort,
    step: tuple[int, int],
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Each measure's adjusted difference between two stages, largest first.

    It is the stage's coefficient in a regression on stage, age, sex, site and, for MRI volumes,
    head size. ``shift`` divides it by the measure's standard deviation within the two stages.
    """
    rows = np.isin(labels, step)
    y, later, subjects = measures.values[rows], labels[rows] == step[1], cohort.subjects[rows]
    measured = pd.DataFrame(~np.isnan(y))
    sizes = [measured[own].groupby(subjects[own]).any().sum() for own in (~later, later)]
    smaller = np.min(sizes, axis=0)
    enough = smaller >= MIN_SUBJECTS
    sites = None if cohort.sites is None else cohort.sites[rows]
    design, used, adjusted = _design(measures, y, later, sites)
    change, error, ends = _estimate(y[:, enough], design, used[enough], subjects, rng)

    within = pd.DataFrame(y[:, enough]).groupby(later)
    spread = np.sqrt(((within.count() - 1) * within.var()).sum() / (within.count() - 1).sum())
    spread = spread.where(spread > 0)
    p = holm(np.where(spread > 0, 2 * student.sf(np.abs(change) / error, smaller[enough] - 1), 1))
    suffixes = {"": change, "_low": ends[0], "_high": ends[1]}
    table = pd.DataFrame(
        {f"shift{suffix}": values / spread for suffix, values in suffixes.items()}
        | {f"change{suffix}": values for suffix, values in suffixes.items()}
        | {"p_holm": np.where(spread > 0, p, np.nan)}
    ).set_axis(np.flatnonzero(enough))
    about = measures.about
    table = about[["feature"]].join([table, about[["name", "block"]]])
    table = table.assign(subjects_from=sizes[0], subjects_to=sizes[1], adjusted_for=adjusted)
    return table.sort_values("shift", key=np.abs, ascending=False, kind="stable")


def _design(
    measures: Measures, y: np.ndarray, later: np.ndarray, sites: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The regressors [n, p], the stage first; those of each measure [measures, p]; their names."""
    about, found = measures.about, covariates(measures)
    plain = ~about.index.isin([i for own in found.values() for i in own])
    volume = (about["block"] == "mri") & ~about["name"].str.contains(_NOT_BY_HEAD_SIZE, case=False)
    candidates = [
        (about["column"].iloc[own[0]], y[:, own], plain & (volume.to_numpy() | (role != "head")))
        for role, own in found.items()
    ]
    if sites is not None:
        largest = pd.Series(sites).value_counts().index.to_numpy()[:_MOST_SITES]
        candidates.append(("site", 1.0 * (sites[:, None] == largest), np.ones_like(plain)))
    design, used = np.c_[later, np.ones(len(y))], np.ones((len(about), 2), dtype=bool)
    names = {}
    for name, values, applies in candidates:
        frame = pd.DataFrame(values)
        frame = ((frame - frame.mean()) / frame.std()).loc[:, frame.std() > 0].fillna(0)
        wider = np.c_[design, frame.to_numpy()]
        # Covariates that nearly restate the stage would leave the shift undetermined.
        unexplained = later - wider[:, 1:] @ np.linalg.lstsq(wider[:, 1:], later)[0]
        if frame.shape[1] and unexplained.var() > 0.1 * later.var():
            design, used = wider, np.c_[used, applies[:, None].repeat(frame.shape[1], axis=1)]
            names[name] = applies
    adjusted = [";".join(name for name in names if names[name][i]) for i in range(len(about))]
    return design, used, adjusted


def _estimate(
    y: np.ndarray,
    design: np.ndarray,
    used: np.ndarray,
    subjects: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each column of ``y``: the first coefficient, its standard error and its interval."""
    measured, p = ~np.isnan(y), design.shape[1]
    y = np.nan_to_num(y - np.nanmean(y, axis=0))
    products = (design[:, :, None] * design[:, None]).reshape(len(design), -1)
    gram = (measured.T @ products).reshape(-1, p, p) * used[:, :, None] * used[:, None]
    inverse = np.linalg.pinv(gram, rcond=1e-10, hermitian=True)
    coefficients = (inverse @ (y.T @ design)[..., None])[..., 0]
    pull = (design @ inverse[:, 0].T) * measured
    freedom = (1 - products @ inverse.reshape(len(inverse), p * p).T).clip(0.1)
    residuals = (y - design @ coefficients.T) * measured
    influence = pull * residuals / freedom  # what leaving the row out would undo

    def over_subjects(values: np.ndarray) -> np.ndarray:
        return np.linalg.norm(pd.DataFrame(values).groupby(subjects).sum().to_numpy(), axis=0)

    # A small stage in which nobody has a rare symptom shows no variance to resample. So the error
    # is at least what it would be if both stages had the same.
    resampled = over_subjects(influence).clip(1e-150)
    pooled = over_subjects(pull) * np.sqrt((residuals**2 / freedom).sum(0) / measured.sum(0))
    error = np.maximum(resampled, pooled)
    # To first order, a resample's coefficient moves by the influence of the rows that it repeats.
    moves = Bootstrap(subjects, rng).sums(subjects, influence / resampled)
    ends = np.quantile(moves[1:] - moves[0], [0.025, 0.975], axis=0)
    return coefficients[:, 0], error, coefficients[:, 0] + error * ends
