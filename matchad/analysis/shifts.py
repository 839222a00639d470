"""Which features change from one stage to the next, by the given labels and measured values."""

import numpy as np
import pandas as pd
from scipy.stats import t as student

from matchad.analysis.measures import Measures
from matchad.cohort.names import DICTIONARY, usual
from matchad.scoring.bootstrap import Bootstrap
from matchad.scoring.significance import holm
from matchad.settings import MIN_SUBJECTS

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
    subjects: np.ndarray,
    step: tuple[int, int],
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Each measure's adjusted difference between two stages, largest first.

    It is the stage's coefficient in a regression on stage, age, sex and, for MRI volumes, head
    size. ``shift`` divides it by the measure's standard deviation within the two stages.
    """
    rows = np.isin(labels, step)
    y, later, subjects = measures.values[rows], labels[rows] == step[1], subjects[rows]
    sizes = [
        pd.DataFrame(~np.isnan(y[own])).groupby(subjects[own]).any().sum()
        for own in (~later, later)
    ]
    enough = np.min(sizes, axis=0) >= MIN_SUBJECTS
    design, used, adjusted = _design(measures, y, later)
    change, influence = _regress(y[:, enough], design, used[enough])
    # A resample's coefficient, to first order, moves by the influence of the rows that it repeats.
    moves = Bootstrap(subjects, rng).sums(subjects, influence)
    ends = change + np.quantile(moves[1:] - moves[0], [0.025, 0.975], axis=0)
    errors = np.sqrt(np.square(pd.DataFrame(influence).groupby(subjects).sum().to_numpy()).sum(0))
    freedom = np.min(sizes, axis=0)[enough] - 1
    p = 2 * student.sf(np.abs(change) / errors.clip(1e-150), freedom)
    within = pd.DataFrame(y[:, enough]).groupby(later)
    spread = np.sqrt(((within.count() - 1) * within.var()).sum() / (within.count() - 1).sum())
    spread = spread.where(spread > 0)
    suffixes = {"": change, "_low": ends[0], "_high": ends[1]}
    table = pd.DataFrame(
        {f"shift{suffix}": values / spread for suffix, values in suffixes.items()}
        | {f"change{suffix}": values for suffix, values in suffixes.items()}
        | {"p_holm": np.where(spread > 0, holm(np.where(spread > 0, p, 1)), np.nan)}
    ).set_axis(np.flatnonzero(enough))
    about = measures.about
    table = about[["feature"]].join([table, about[["name", "block"]]])
    table = table.assign(subjects_from=sizes[0], subjects_to=sizes[1], adjusted_for=adjusted)
    return table.sort_values("shift", key=np.abs, ascending=False, kind="stable")


def _design(
    measures: Measures, y: np.ndarray, later: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The regressors [n, p], the stage first; those of each measure [measures, p]; their names."""
    about, found = measures.about, covariates(measures)
    plain = ~about.index.isin([i for own in found.values() for i in own])
    volume = (about["block"] == "mri") & ~about["name"].str.contains(_NOT_BY_HEAD_SIZE, case=False)
    columns, used = [later, np.ones(len(y))], [np.ones(len(about), dtype=bool)] * 2
    names: list[list[str]] = [[] for _ in range(len(about))]
    for role, positions in found.items():
        applies = plain & (volume.to_numpy() | (role != "head"))
        values = pd.DataFrame(y[:, positions])
        values = ((values - values.mean()) / values.std()).loc[:, values.std() > 0].fillna(0)
        for column in values.to_numpy().T:
            # One that nearly restates the stage would leave the shift undetermined.
            if abs(np.corrcoef(column, later)[0, 1]) < 0.95:
                columns.append(column)
                used.append(applies)
                for i in np.flatnonzero(applies):
                    names[i].append(about["column"].iloc[positions[0]])
    adjusted = [";".join(dict.fromkeys(own)) for own in names]
    return np.column_stack(columns), np.column_stack(used), adjusted


def _regress(y: np.ndarray, design: np.ndarray, used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first coefficient for each column of ``y`` [n, m] over its measured rows.

    Also what each row adds to it [n, m]: the change that leaving the row out would undo.
    """
    measured, p = ~np.isnan(y), design.shape[1]
    y = np.nan_to_num(y - np.nanmean(y, axis=0))
    products = (design[:, :, None] * design[:, None]).reshape(len(design), -1)
    gram = (measured.T @ products).reshape(-1, p, p) * used[:, :, None] * used[:, None]
    inverse = np.linalg.pinv(gram, rcond=1e-10, hermitian=True)
    coefficients = (inverse @ (y.T @ design)[..., None])[..., 0]
    residuals = (y - design @ coefficients.T) * measured
    leverage = products @ inverse.reshape(len(inverse), p * p).T
    return coefficients[:, 0], (design @ inverse[:, 0].T) * residuals / (1 - leverage).clip(0.1)
