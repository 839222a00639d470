"""Finding the column that names each row's subject by how it repeats, whatever it is called."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from matchad.cohort.names import DICTIONARY, usual
from matchad.cohort.repeats import standardised
from matchad.cohort.values import CellError, read_numbers

_USUAL = DICTIONARY["columns"]
_PATTERNS = DICTIONARY["patterns"]
_MAX_VISITS = 20  # a key with more rows each than this, on average, names something else
_MIN_REPEATED = 8
_FIRST_AND_LAST_COLUMNS = 25
_MAX_COLUMNS = 48
_MAX_PAIRS = 2000
_DECIMAL = r"\s*[+-]?\d*[.,]\d*[1-9]\d*(?:[eE][+-]?\d+)?\s*"
_THOUSANDS = r"\s*[1-9]\d{0,2}(?:[.,]\d{3})*\s*"  # as a spreadsheet may format a key
_ENDING = r"(?:[\s_./:#-][^\s_./:#-]*|(?<=\d)[A-Za-z]{1,8}\d{0,3})$"


@dataclass(frozen=True)
class SubjectKey:
    """The column that tells subjects apart, and the subject of each row."""

    column: str
    subjects: pd.Series
    is_stem: bool
    """Whether the column's cells have an ending for the visit, which ``subjects`` lacks."""


def could_be_subjects(ids: pd.Series) -> bool:
    """Whether ids repeat about as often as people's visits do."""
    return max(5, len(ids) / _MAX_VISITS) <= ids.nunique() < ids.count()


def find_subject_key(cells: pd.DataFrame, excluded: Iterable[str] = ()) -> SubjectKey | None:
    """The column of text or whole numbers whose repeats are a subject's rows, if there is one.

    Either it never repeats within a visit, or the rows that share a value are much more alike than
    rows with neighbouring values. Under a measurement, such as age, those are alike too.
    """
    visits = usual([*_USUAL["visit"], *_USUAL["occasion"]], cells.columns)
    names = cells.columns.difference([*excluded, *visits], sort=False)
    edge = _FIRST_AND_LAST_COLUMNS
    likely = [n for n in names if re.search(_PATTERNS["id"], n)]
    keys = [
        key
        for name in dict.fromkeys([*likely[:edge], *names[:edge], *names[-edge:]])
        if (key := _candidate(cells[name]))
    ]
    if not keys:
        return None
    others = cells[names[:: 1 + len(names) // _MAX_COLUMNS]]
    z = pd.DataFrame(index=others.index)
    with suppress(CellError):  # typing the columns will report it
        sample = read_numbers(others.select_dtypes(exclude=["datetime", "datetimetz"]))[0]
        sample = sample.loc[:, sample.max() > sample.min()]
        z = pd.DataFrame(standardised(sample), columns=sample.columns)
    found = []
    for key in keys:
        same, adjacent = _pairs(key.subjects)
        if any(_never_twice_a_visit(key.subjects, cells[name]) for name in visits) or _are_alike(
            z.drop(columns=key.column, errors="ignore").to_numpy(), same, adjacent
        ):
            found.append(key)
    # A trait that is entered once, such as head size, repeats as the subject does, but has ties.
    return max(found, key=lambda key: key.subjects.nunique(), default=None)


def _candidate(column: pd.Series) -> SubjectKey | None:
    head = column.head(100).dropna().astype("str")
    is_decimal = head.str.fullmatch(_DECIMAL).any() and not head.str.fullmatch(_THOUSANDS).all()
    if is_decimal and not re.search(_PATTERNS["any_id"], str(column.name)):
        return None
    text = column.astype("str").str.strip().str.removesuffix(".0").replace("", None)
    if text.count() < 0.9 * len(text) or head.str.fullmatch(_PATTERNS["day"]).any():
        return None
    is_stem = text.dropna().is_unique
    if is_stem:
        text = text.str.replace(_ENDING, "", regex=True)
    if could_be_subjects(text) and (text.value_counts() > 1).sum() >= _MIN_REPEATED:
        return SubjectKey(str(column.name), text, is_stem)
    return None


def _pairs(ids: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Pairs [2, m] of rows that have the same id, and pairs whose ids are next to each other."""
    numbers = pd.to_numeric(ids, errors="coerce")
    codes = pd.factorize(numbers if numbers.count() == ids.count() else ids, sort=True)[0]
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(codes >= 0))
    order = shuffled[codes[shuffled].argsort(stable=True)]
    pairs = np.stack([order[:-1], order[1:]])
    is_same = codes[pairs[0]] == codes[pairs[1]]
    same, adjacent = (pairs[:, marked] for marked in (is_same, ~is_same))
    return same[:, :: 1 + is_same.sum() // _MAX_PAIRS], adjacent[:, :: 1 + len(ids) // _MAX_PAIRS]


def _never_twice_a_visit(ids: pd.Series, visits: pd.Series) -> bool:
    """Whether hardly any id has two rows at one visit, though chance would give many."""
    rows = pd.DataFrame({"id": ids.to_numpy(), "visit": visits.to_numpy()}).dropna()

    def n_pairs(*columns: str) -> float:
        sizes = rows.value_counts(list(columns))
        return float((sizes * (sizes - 1)).sum() / 2)

    expected = n_pairs("id") * n_pairs("visit") / max(1, len(rows) * (len(rows) - 1) / 2)
    return expected >= 8 and n_pairs("id", "visit") <= expected / 20


def _are_alike(z: np.ndarray, same: np.ndarray, adjacent: np.ndarray) -> bool:
    """Whether the ``same`` pairs of rows differ far less than the ``adjacent`` ones."""
    if z.shape[1] < 2:
        return False
    within, between = (np.square(z[a] - z[b]).mean(axis=1) for a, b in (same, adjacent))
    ranks = pd.Series(np.r_[within, between]).rank().to_numpy()
    n, m = len(within), len(between)
    auroc = (ranks[n:].mean() - (m + 1) / 2) / n
    standard_error = np.sqrt((n + m + 1) / (12 * n * m))
    return bool(auroc >= 0.75 and auroc - 0.5 >= 4 * standard_error)
