"""What a cell means: missing, a number, or a name."""

import math
import re

import numpy as np
import pandas as pd

from matchad.cohort.names import fold
from matchad.errors import InputError

# "None" is absent on purpose: it is a plausible stage or category.
_MISSING = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "null", ".", "?", "-", "--"])
_WORDS = {"true": "1", "false": "0", "none": ""}
_LARGEST = 1e100  # squares and their sums stay finite in double precision
_SPACING = r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))"
_PUNCTUATED = r"[+-]?(?:[\d.]*,\d[\d,.e+-]*|\d{1,3}(?:\.\d{3}){2,})"
_UNSURE = r"[+-]?[1-9]\d{0,2},\d{3}"
# Digits that are surely or possibly written with each decimal mark.
_THOUSANDS = {mark: rf"[+-]?[1-9]\d{{0,2}}(?:{re.escape(mark)}\d{{3}})+" for mark in ".,"}
_STYLES = {
    mark: rf"(?:[+-]?\d*|{_THOUSANDS[other]})(?:{re.escape(mark)}\d+)?(?:e[+-]?\d+)?"
    for mark, other in (".,", ",.")
}


def key(value: object) -> str | None:
    """One spelling for a label or category (``1.0`` is ``1``, ``Mci `` is ``mci``), or None."""
    text = fold(value)
    if value is None or value is pd.NaT or text in _MISSING:
        return None
    if re.fullmatch(r"[+-]?\d*[.,]?\d+", text):
        return f"{float(text.replace(',', '.')):.15g}"
    return text.removesuffix(".")


def keys(column: pd.Series) -> pd.Series:
    """The ``key`` of each cell, with NaN where it is missing."""
    codes, values = pd.factorize(column)
    spelled = np.array([*map(key, values), None], dtype=object)
    return pd.Series(spelled[codes], index=column.index, dtype="str")


def number(name: str) -> float | None:
    """The number that a ``key`` spells, if it spells one."""
    try:
        value = float(name)
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def locate(column: pd.Series, where: np.ndarray) -> str:
    """Name the first of the marked cells, and what it holds."""
    row = int(where.argmax())
    place = f"{column.index.name or 'row'} {column.index[row]}"
    return f"Column {column.name!r} has {str(column.iloc[row])!r} on {place}"


def read_numbers(frame: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each cell as a float, NaN where it is none; and which cells hold other text.

    A decimal comma is read as such. ``1,234`` and ``1.234`` follow the decimal mark that their
    column, or else the table, uses elsewhere.
    """
    values = np.empty(frame.shape, order="F")
    text = np.zeros(frame.shape, dtype=bool, order="F")
    unread: dict[int, pd.Series] = {}
    for i, (_, column) in enumerate(frame.items()):
        values[:, i] = _floats(column)
        failed = column[np.isnan(values[:, i])]
        if not pd.api.types.is_numeric_dtype(column) and keys(failed).notna().any():
            unread[i] = _tidy(column)
    if any(cells.str.fullmatch(_PUNCTUATED).any() for cells in unread.values()):
        # Commas or grouping are in use, so even 1.234, which parsed, needs a second look.
        unread = {
            i: unread[i] if i in unread else _tidy(column)
            for i, (_, column) in enumerate(frame.items())
            if not pd.api.types.is_numeric_dtype(column)
        }
        used = {i: {m for m in ".," if _marks(cells, m).any()} for i, cells in unread.items()}
        in_table = set().union(*used.values())
        unread = {i: _with_points(cells, used[i] or in_table) for i, cells in unread.items()}
    for i, cells in unread.items():
        values[:, i] = _floats(cells)
        text[:, i] = np.isnan(values[:, i]) & (cells != "").to_numpy()
    for i in np.flatnonzero((np.abs(values) > _LARGEST).any(axis=0))[:1]:
        cell = locate(frame.iloc[:, i], np.abs(values[:, i]) > _LARGEST)
        raise InputError(
            f"{cell}, which is infinite or too large. Empty the cell if it is unknown."
        )
    return (
        pd.DataFrame(values, frame.index, frame.columns, copy=False),
        pd.DataFrame(text, frame.index, frame.columns, copy=False),
    )


def _floats(column: pd.Series) -> np.ndarray:
    if not pd.api.types.is_numeric_dtype(column):
        column = pd.to_numeric(column.astype(object), errors="coerce")
    return column.to_numpy(float, na_value=np.nan)


def _tidy(column: pd.Series) -> pd.Series:
    """Lower-case text with plain minus signs, no digit spacing, and nothing where missing."""
    cells = column.astype("str").fillna("").str.normalize("NFKC").str.strip().str.lower()
    cells = cells.str.replace("\u2212", "-").str.replace(_SPACING, "", regex=True)
    return cells.mask(cells.isin(_MISSING), "").replace(_WORDS)


def _marks(cells: pd.Series, mark: str) -> pd.Series:
    """Cells that can only be read with ``mark`` as the decimal mark."""
    other = ",."[mark == ","]
    return cells.str.fullmatch(_STYLES[mark]) & ~cells.str.fullmatch(_STYLES[other])


def _with_points(cells: pd.Series, used: set[str]) -> pd.Series:
    """Rewrite numbers with a decimal point and no grouping, given the marks in use near them."""
    if len(used) != 1 and (unsure := cells.str.fullmatch(_UNSURE)).any():
        raise InputError(
            f"{locate(cells, unsure.to_numpy())}, where the comma could mark decimals or "
            "thousands. Save the column with a decimal point and no thousands separator."
        )
    comma = cells.str.fullmatch(_STYLES[","]) if used == {","} else _marks(cells, ",")
    point = cells.str.fullmatch(_STYLES["."]) & ~comma
    cells = cells.mask(comma, cells.str.replace(".", "").str.replace(",", "."))
    return cells.mask(point, cells.str.replace(",", ""))
