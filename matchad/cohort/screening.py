"""Columns that are no measurement of the subject at that visit. No label is used to find them."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from matchad.cohort.names import DICTIONARY, bare, spaced, usual
from matchad.cohort.readers.dictionary import leaks
from matchad.cohort.values import ENOUGH_TO_JUDGE
from matchad.cohort.visits.column_names import later_visit_columns
from matchad.notes import Account

_USUAL = DICTIONARY["columns"]
_PATTERNS = DICTIONARY["patterns"]
_MAX_ROWS = 5000


def id_columns(columns: pd.Index) -> list[str]:
    """The columns that could identify a row or a person, likeliest first."""
    by_pattern = [name for name in columns if re.search(_PATTERNS["id"], name)]
    found = dict.fromkeys([*usual([*_USUAL["subject"], *_USUAL["id"]], columns), *by_pattern])
    visits = usual(_USUAL["visit"], columns)
    return [n for n in found if n not in visits and not re.fullmatch(_PATTERNS["site"], bare(n))]


def site_columns(cells: pd.DataFrame) -> list[str]:
    """The columns that name a site, a scanner or a batch, the likeliest to be the site first."""
    found = {name: re.fullmatch(_PATTERNS["site"], bare(name)) for name in cells.columns}
    named = [name for name, matched in found.items() if matched]
    # A column named center could also be a coordinate.
    named = [n for n in named if cells[n].nunique() <= max(ENOUGH_TO_JUDGE, len(cells) / 2)]
    return sorted(named, key=lambda name: not re.search("site|cent", bare(name)))


def screen_by_name(frame: pd.DataFrame, account: Account, *, from_nacc: bool) -> list[str]:
    """Note and return the columns that are named like a diagnosis, an id, a site or a date.

    Row numbers are found by their values, where those are text.
    """
    names = list(frame.columns)
    # NACC's shorter names, such as PCA or CORT, mean other things in other tables.
    known = [
        n for n in names if bare(n) in leaks() and (from_nacc or re.search(_PATTERNS["study"], n))
    ]
    diagnoses = [
        name
        for name in names
        if re.search(_PATTERNS["diagnosis"], name)
        and not re.search(_PATTERNS["history"], spaced(name))
    ]
    ids = [*id_columns(frame.columns), *usual([*_USUAL["row"], *_USUAL["visit"]], names)]
    counters = [name for name in names if frame[name].dtype == "str" and _identifies(frame[name])]
    reasons = {
        "named_diagnosis": [*usual(_USUAL["label"], names), *diagnoses, *known],
        "named_id": [*ids, *counters],
        "named_site": site_columns(frame),
        "named_date": [name for name in names if re.search(_PATTERNS["date"], name)],
    }
    for code, columns in reasons.items():
        account.leave_out(code, columns)
    return [name for columns in reasons.values() for name in columns]


def _identifies(column: pd.Series) -> bool:
    """Whether whole numbers count the rows, or are too long and alike for a measurement."""
    if len(column) < ENOUGH_TO_JUDGE or not str(column.iloc[0]).strip().isdecimal():
        return False
    digits = column.str.strip()
    if not digits.str.fullmatch("[0-9]{1,18}").all():
        return False
    numbers = np.sort(digits.astype("int64"))
    consecutive = (np.diff(numbers) == 1).all() and not 1 < numbers[0] <= 100  # those may be ages
    # Dates and long ids share their leading digits, where a protein's intensity varies widely.
    return bool(consecutive or 10**7 <= numbers[0] <= numbers[-1] <= 1.25 * numbers[0])


def without_bookkeeping(
    typed: pd.DataFrame,
    subjects: np.ndarray,
    *,
    label: str,
    keep: Collection[str],
    account: Account,
) -> pd.DataFrame:
    """Leave out what describes the future, and serial numbers, which follow recruitment."""
    names = [name for name in typed.columns if name not in keep]
    later = set(later_visit_columns(list(typed.columns), label))
    future = [name for name in names if name in later or _is_about_the_future(spaced(name))]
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


def _is_about_the_future(words: str) -> bool:
    return bool(re.search(_PATTERNS["future"], words) and not re.search(_PATTERNS["kin"], words))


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
