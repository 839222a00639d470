"""Which features change from one stage to the next, by the given labels and measured values."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import t as student

from matchad.analysis.measures import Measures, indicators
from matchad.cohort.meta import Role, RowMeta
from matchad.scoring.bootstrap import Bootstrap
from matchad.scoring.significance import holm
from matchad.settings import MIN_SUBJECTS

_MAX_SITES = 40
_NOT_BY_HEAD_SIZE = "thickness|normalised|scaling factor"


class _Design(NamedTuple):
    regressors: np.ndarray
    """[n, p], the stage first."""
    used: np.ndarray
    """[n_measures, p]: which regressors enter each measure's regression."""
    adjusted_for: list[str]


class _Estimate(NamedTuple):
    change: np.ndarray
    standard_error: np.ndarray
    low: np.ndarray
    high: np.ndarray


def shifts(
    measures: Measures,
    labels: np.ndarray,
    meta: RowMeta,
    step: tuple[int, int],
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Each measure's adjusted difference between two stages, largest first.

    It is the stage's coefficient in a regression on stage, age, sex, site and, for MRI volumes,
    head size. ``shift`` divides it by the measure's standard deviation within the two stages.
    """
    rows = np.isin(labels, step)
    y = measures.values[rows]
    is_later_stage = labels[rows] == step[1]
    subjects = meta.subjects[rows]
    measured = pd.DataFrame(~np.isnan(y))
    n_from, n_to = (
        measured[side].groupby(subjects[side]).any().sum()
        for side in (~is_later_stage, is_later_stage)
    )
    n_smaller = np.minimum(n_from, n_to).to_numpy()
    enough = n_smaller >= MIN_SUBJECTS
    design = _design(measures.about, meta.take(rows), is_later_stage)
    estimate = _estimate(y[:, enough], design.regressors, design.used[enough], subjects, rng)

    within = pd.DataFrame(y[:, enough]).groupby(is_later_stage)
    spread = np.sqrt(((within.count() - 1) * within.var()).sum() / (within.count() - 1).sum())
    spread = spread.where(spread > 0)
    t = np.abs(estimate.change) / estimate.standard_error
    p = holm(np.where(spread > 0, 2 * student.sf(t, n_smaller[enough] - 1), 1))
    suffixes = {"": estimate.change, "_low": estimate.low, "_high": estimate.high}
    table = pd.DataFrame(
        {f"shift{suffix}": values / spread for suffix, values in suffixes.items()}
        | {f"change{suffix}": values for suffix, values in suffixes.items()}
        | {"p_holm": np.where(spread > 0, p, np.nan)}
    ).set_axis(np.flatnonzero(enough))
    table = measures.about[["feature"]].join([table, measures.about[["name", "block"]]])
    table = table.assign(subjects_from=n_from, subjects_to=n_to, adjusted_for=design.adjusted_for)
    return table.sort_values("shift", key=np.abs, ascending=False, kind="stable")


def _design(about: pd.DataFrame, meta: RowMeta, is_later_stage: np.ndarray) -> _Design:
    names = [column.name for column in meta.covariates.values()]
    is_outcome = ~about["column"].isin(names).to_numpy()
    is_volume = (about["block"] == "mri") & ~about["name"].str.contains(
        _NOT_BY_HEAD_SIZE, case=False
    )
    candidates = []
    for role, column in meta.covariates.items():
        applies = is_outcome & is_volume.to_numpy() if role == Role.HEAD_SIZE else is_outcome
        candidates.append((str(column.name), pd.DataFrame(indicators(column)), applies))
    if meta.sites is not None:
        codes = meta.sites.codes
        largest = pd.Series(codes).value_counts().index.to_numpy()[:_MAX_SITES]
        by_site = pd.DataFrame(1.0 * (codes[:, None] == largest))
        candidates.append(("site", by_site, np.ones_like(is_outcome)))

    regressors = np.c_[is_later_stage, np.ones(len(is_later_stage))]
    used = np.ones((len(about), 2), dtype=bool)
    adjusted = {}
    for name, frame, applies in candidates:
        frame = ((frame - frame.mean()) / frame.std()).loc[:, frame.std() > 0].fillna(0)
        wider = np.c_[regressors, frame.to_numpy()]
        # Covariates that nearly restate the stage would leave the shift undetermined.
        explained = wider[:, 1:] @ np.linalg.lstsq(wider[:, 1:], is_later_stage)[0]
        if frame.shape[1] and (is_later_stage - explained).var() > 0.1 * is_later_stage.var():
            regressors = wider
            used = np.c_[used, applies[:, None].repeat(frame.shape[1], axis=1)]
            adjusted[name] = applies
    lists = [";".join(name for name in adjusted if adjusted[name][i]) for i in range(len(about))]
    return _Design(regressors, used, lists)


def _estimate(
    y: np.ndarray,
    design: np.ndarray,
    used: np.ndarray,
    subjects: np.ndarray,
    rng: np.random.Generator,
) -> _Estimate:
    """The first least-squares coefficient for each column of ``y``, on the rows that have it.

    Its error is an HC3-type sandwich estimate, clustered by subject. Its interval comes from an
    influence-function cluster bootstrap.
    """
    measured = ~np.isnan(y)
    p = design.shape[1]
    y = np.nan_to_num(y - np.nanmean(y, axis=0))
    products = (design[:, :, None] * design[:, None]).reshape(len(design), -1)
    gram = (measured.T @ products).reshape(-1, p, p) * used[:, :, None] * used[:, None]
    inverse = np.linalg.pinv(gram, rcond=1e-10, hermitian=True)
    coefficients = (inverse @ (y.T @ design)[..., None])[..., 0]
    coef_weights = (design @ inverse[:, 0].T) * measured
    one_minus_leverage = (1 - products @ inverse.reshape(len(inverse), p * p).T).clip(0.1)
    residuals = (y - design @ coefficients.T) * measured
    influence = coef_weights * residuals / one_minus_leverage

    def over_subjects(values: np.ndarray) -> np.ndarray:
        return np.linalg.norm(pd.DataFrame(values).groupby(subjects).sum().to_numpy(), axis=0)

    # A small stage in which nobody has a rare symptom shows no variance to resample. So the error
    # is at least what it would be if both stages had the same.
    sandwich = over_subjects(influence).clip(1e-150)
    variance = (residuals**2 / one_minus_leverage).sum(0) / measured.sum(0)
    error = np.maximum(sandwich, over_subjects(coef_weights) * np.sqrt(variance))
    # To first order, a resample's coefficient moves by the influence of the rows that it repeats.
    moves = Bootstrap(subjects, rng).sums(subjects, influence / sandwich)
    low, high = coefficients[:, 0] + error * np.quantile(
        moves[1:] - moves[0], [0.025, 0.975], axis=0
    )
    return _Estimate(coefficients[:, 0], error, low, high)
