"""Dates, from text in any usual form or from separate columns."""

import numpy as np
import pandas as pd

from matchad.cohort.values import CellError, is_filled

_FORMATS = [
    *(f"%Y{mark}%m{mark}%d" for mark in ("-", "/", ".", "")),
    *(
        mark.join([*order, year])
        for order in (("%m", "%d"), ("%d", "%m"), ("%d", "%b"))
        for mark in "/-. "
        for year in ("%Y", "%y")
    ),
    "%d%b%Y",
    "%d%m%Y",
    "%m%d%Y",
    "%Y-%m",
    "%m/%Y",
    "%b %Y",
    "%b-%y",
    "%d %B %Y",
    "%b %d, %Y",
    "%B %d, %Y",
]
_PLACEHOLDER = r"^(?:1899|1900|9999)\D|\D(?:1899|1900|9999)$|^0+(?:\D0+)*$"


def read_dates(column: pd.Series, order: str | None = None) -> pd.Series:
    """A column of dates in one format, with NaT where missing.

    Its own cells must settle the format, unless the ``order`` is ``day-first`` or ``month-first``.
    With any other ``order``, an error says that the user can give one.
    """
    text = column.str.strip().str.replace(r"[ T]\d\d?:.*$", "", regex=True)
    text = text.where(is_filled(text) & ~text.isin(["-4", "-1"]))
    text = text.mask(text.str.contains(_PLACEHOLDER))
    text = text.mask(text.str.fullmatch(r"\d{7}"), "0" + text)  # a spreadsheet dropped the zero
    codes, cells = pd.factorize(text)
    excluded = {"day-first": "%m", "month-first": "%d"}.get(order or "", "-")
    formats = [form for form in _FORMATS if not (form.startswith(excluded) and "%m" in form)]
    fitting = [
        f for f in formats if pd.to_datetime(cells[:50], format=f, errors="coerce").notna().any()
    ]
    formats = fitting or formats[:1]
    readings = [pd.to_datetime(cells, format=form, errors="coerce") for form in formats]
    best = max(readings, key=lambda dates: np.count_nonzero(dates.notna()))
    if best.hasnans:
        wrong = text.isin(cells[best.isna()]).to_numpy()
        raise CellError(
            column, wrong, "which is not a date like the others. Write it as YYYY-MM-DD."
        )
    advice = ", or give --time-unit day-first or month-first." if order else "."
    for other in readings:
        if not other.hasnans and (other != best).any():
            unsure = text.isin(cells[other != best]).to_numpy()
            raise CellError(
                column, unsure, "whose day and month could be swapped. Write YYYY-MM-DD" + advice
            )
    return pd.Series(best.as_unit("s")).reindex(codes).set_axis(column.index)


def assemble_dates(year: pd.Series, month: pd.Series, day: pd.Series) -> pd.Series:
    """Dates from numbers. An unknown day is the 15th; an unknown month or year gives NaT."""
    parts = {
        "year": year.where(year.between(1850, 2200)),
        "month": month.where(month.between(1, 12)),
        "day": day.where(day.between(1, 31), 15),
    }
    frame = pd.DataFrame({name: part.to_numpy() for name, part in parts.items()})
    return pd.to_datetime(frame, errors="coerce").dt.as_unit("s").set_axis(year.index)
