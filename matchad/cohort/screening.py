"""Columns that are no measurement of the subject at that visit. No label is used to find them."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from matchad.cohort.names import DICTIONARY, bare, spaced
from matchad.cohort.values import ENOUGH_TO_JUDGE
from matchad.notes import Account

_PATTERNS = DICTIONARY["patterns"]
_MAX_ROWS = 5000


def site_columns(cells: pd.DataFrame) -> list[str]:
    """The columns that name a site, a scanner or a batch, the likeliest to be the site first."""
    found = {name: re.fullmatch(_PATTERNS["site"], bare(name)) for name in cells.columns}
    named = [name for name, matched in found.items() if matched]
    # A column named center could also be a coordinate.
    named = [n for n in named if cells[n].nunique() <= max(ENOUGH_TO_JUDGE, len(cells) / 2)]
    return sorted(named, key=lambda name: not re.search("site|cent", bare(name)))


def without_bookkeeping(
    typed: pd.DataFrame, subjects: np.ndarray, *, keep: Collection[str], account: Account
) -> pd.DataFrame:
    """Leave out what describes the future, and serial numbers, which follow recruitment."""
    names = [name for name in typed.columns if name not in keep]
    future = [name for name in names if re.search(_PATTERNS["future"], spaced(name))]
    numbers = typed[names].drop(columns=future).select_dtypes("number")
    first_visits = np.unique(subjects, return_index=True)[1][:_MAX_ROWS]
    cells = numbers.iloc[first_visits].to_numpy(float)
    is_whole = (np.nan_to_num(cells) % 1 == 0).all(axis=0)
    serial = [
        name
        for name, column in zip(numbers.columns[is_whole], cells.T[is_whole], strict=True)
        if _is_serial(column[~np.isnan(column)], name)
    ]
    if len(future) + len(serial) == typed.shape[1]:  # as in a toy table that counts upward
        serial = []
    account.leave_out("future", future)
    account.leave_out("serial", serial)
    return typed.drop(columns=[*future, *serial])


def _is_serial(numbers: np.ndarray, name: str) -> bool:
    """Whether whole numbers hardly repeat, though a measurement so dense would, or are so named."""
    if len(numbers) < ENOUGH_TO_JUDGE:
        return False
    counts = np.unique(numbers, return_counts=True)[1]
    n_ties = (counts * (counts - 1)).sum() / 2
    if re.search(_PATTERNS["serial"], spaced(name)):
        return bool(len(counts) >= len(numbers) / 4)
    if n_ties > len(numbers) / 20 or numbers.max() <= 120:  # those may be ages
        return False
    # Each number lies in a stretch of ten others, whose density says how often it would be tied.
    ranked = np.sort(numbers)
    expected_ties = (4.5 / (ranked[10:] - ranked[:-10] + 1)).sum()
    return bool(expected_ties >= 12 and n_ties <= expected_ties / 10)
