"""Refusing new rows in which a whole column has moved. No row's answer is ever corrected."""

import numpy as np
import pandas as pd
import torch

from matchad.cohort.meta import Role, covariate_columns
from matchad.errors import InputError
from matchad.features.case_mix import MAX_ROWS, CaseMix
from matchad.features.derive import matrix_columns, to_matrix
from matchad.features.preprocessor import Preprocessor
from matchad.notes import Note

# In standard deviations, beyond the best mix of stages and beyond sampling error.
_WARN_FROM = 0.1
_REFUSE_FROM = 0.5
_REFUSE_SUM_FROM = 1.5


def fit_case_mix(
    frame: pd.DataFrame, subjects: np.ndarray, proba: torch.Tensor, preprocessor: Preprocessor
) -> CaseMix:
    """From the training features and each row's probabilities, by one row of each subject."""
    order = np.random.default_rng(0).permutation(len(frame))
    first_of_subject = np.sort(np.unique(subjects[order], return_index=True)[1])
    rows = order[first_of_subject[: 4 * MAX_ROWS]]
    frame = frame.iloc[rows]
    names, sources = matrix_columns(frame, preprocessor.ratios)
    column_names = np.array(names)[sources]
    covariates = [n for role, n in covariate_columns(names).items() if role != Role.HEAD_SIZE]
    raw = to_matrix(frame, preprocessor.ratios)
    # A cohort can be chosen to have any share of a category, or of a yes or no.
    has_three_values = ((raw > np.fmin.reduce(raw)) & (raw < np.fmax.reduce(raw))).any(axis=0)
    return CaseMix.of(
        torch.from_numpy(raw),
        proba[rows],
        scaler=preprocessor.outliers.scaler,
        covariates=torch.from_numpy(np.flatnonzero(np.isin(column_names, covariates))),
        is_checked=torch.from_numpy(has_three_values & np.isin(column_names, frame.columns)),
    )


def sample_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Enough rows for ``check_shifts``, from all parts of ``table``."""
    return table.sample(min(len(table), MAX_ROWS), random_state=0)


def check_shifts(
    frame: pd.DataFrame,
    case_mix: CaseMix,
    preprocessor: Preprocessor,
    *,
    refuse: bool,
    allow_constant: bool,
) -> list[Note]:
    """A note on the columns of ``frame`` that have shifted. A large shift is an error instead.

    ``allow_constant`` spares a column with one usual value in all rows, as in partial dependence.
    """
    is_copy = pd.util.hash_pandas_object(frame, index=False).duplicated()
    raw = to_matrix(frame[~is_copy.to_numpy()], preprocessor.ratios)
    unexplained = case_mix.unexplained(torch.from_numpy(raw))
    shifted = np.flatnonzero(unexplained >= _WARN_FROM)
    if len(shifted) == 0:
        return []
    names, sources = matrix_columns(frame, preprocessor.ratios)
    medians = np.nanmedian(raw[:, shifted], axis=0)
    centres = case_mix.scaler.centre.numpy()[shifted]
    sizes = (medians - centres) * case_mix.scaler.gain.numpy()[shifted]
    order = np.argsort(-np.minimum(np.abs(sizes), unexplained[shifted]), kind="stable")
    columns = tuple(names[sources[column]] for column in shifted[order])
    worst = order[0]
    described = [
        f"{name} ({size:+.1f} SD)" for name, size in zip(columns, sizes[order], strict=True)
    ]
    values = {"shifts": described, "column": columns[0]}
    values |= {"median": float(medians[worst]), "centre": float(centres[worst])}
    note = Note("shifted_columns", values, columns=columns)
    is_constant = np.nanvar(raw[:, shifted], axis=0) < 1e-20 * medians**2
    excess = unexplained[shifted][~(allow_constant & is_constant & (np.abs(sizes) < 2.5))]
    if refuse and (excess.max(initial=0) >= _REFUSE_FROM or excess.sum() >= _REFUSE_SUM_FROM):
        raise InputError(
            f"{note.sentence()} Correct the table or, if these subjects truly differ so, give "
            "--any-units (in Python, any_units=True)."
        )
    return [note]
