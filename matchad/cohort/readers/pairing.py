"""Deciding which row of one plain table goes with which row of another."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import pandas as pd

from matchad.cohort.names import DICTIONARY, match, usual
from matchad.cohort.readers.dates import read_dates
from matchad.cohort.readers.roles import counts_rows
from matchad.cohort.screening import id_columns
from matchad.cohort.values import CellError, normalise_values
from matchad.cohort.visits.codes import read_codes
from matchad.cohort.visits.timeline import visit_columns
from matchad.cohort.visits.times import time_columns
from matchad.errors import InputError, listing


@dataclass
class Part:
    """Text cells from one or more files."""

    name: str
    cells: pd.DataFrame
    kind: str | None = None
    """For a FreeSurfer table, what it measures."""
    places: dict[str, pd.Series] = field(default_factory=dict)
    record: str | None = None
    """For a REDCap export, the column of its records' ids."""


@dataclass(frozen=True)
class Pairing:
    """Positions of the rows that go together, left rows first; -1 where a row has no partner."""

    left: np.ndarray
    right: np.ndarray
    columns: dict[str, str]
    """The left's columns that were compared, the id first, each with the right's."""
    by_date: bool = False


def pair_rows(left: Part, right: Part, named: list[str], window: int) -> Pairing:
    """Pair by the best id, and by visit where the tables have visits.

    Visits that have only dates pair with the nearest within ``window`` days. Those dates are
    rewritten in one form.
    """
    ours, theirs = _best_ids(left, right, named)
    visits = [usual(DICTIONARY["columns"]["visit"], part.cells.columns) for part in (left, right)]
    columns = {ours: theirs} | match(*visits)
    repeats = not (left.cells[ours].is_unique and right.cells[theirs].is_unique)
    if len(columns) == 1 and all(visits) and repeats:
        columns[visits[0][0]] = visits[1][0]
    may_date = len(columns) == 1 and not left.cells[ours].is_unique
    if may_date and (dated := _dated(left)) and (other := _dated(right)):
        return _pair_by_date(left, right, columns | {dated: other}, window)
    if len(columns) == 1 and not (left.cells[ours].is_unique or right.cells[theirs].is_unique):
        shared = match(visit_columns(left.cells.columns), right.cells.columns)
        columns |= dict(list(shared.items())[:1])
    a = _key(left.cells[list(columns)], "a")
    b = _key(right.cells[list(columns.values())], "b")
    if a["key"].duplicated().any() and b["key"].duplicated().any():
        place = right.cells.index[int(b["key"].duplicated().argmax())]
        raise InputError(
            f"Ids repeat in both {left.name} and {right.name} (first on line {place}), so their "
            "rows cannot be paired. Give both a column named visit."
        )
    if not a["key"].isin(b["key"]).any():
        raise _no_match("visit", left, right, *list(columns.items())[-1])
    pairs = a.merge(b, how="outer", on="key").sort_values(["a", "b"]).fillna(-1)
    return Pairing(pairs["a"].to_numpy(int), pairs["b"].to_numpy(int), columns)


def _dated(part: Part) -> str | None:
    """The column with the rows' dates, if one can be read."""
    for name in time_columns(part.cells.columns):
        with suppress(CellError):
            if (
                re.search(DICTIONARY["patterns"]["date"], name)
                and read_dates(part.cells[name]).count()
            ):
                return name
    return None


def _pair_by_date(left: Part, right: Part, columns: dict[str, str], window: int) -> Pairing:
    """Each right row goes to its nearest left one. Of several that want it, the nearest gets it."""
    sides = []
    for part, (id_, date), side in zip(
        (left, right), (columns, columns.values()), "ab", strict=True
    ):
        dates = read_dates(part.cells[date])
        part.cells = part.cells.assign(**{date: dates.dt.strftime("%Y-%m-%d").fillna("")})
        rows = _key(part.cells[[id_]], side).assign(**{f"date_{side}": dates.to_numpy()})
        sides.append(rows.dropna().sort_values(f"date_{side}"))
    near = pd.merge_asof(
        sides[1],
        sides[0],
        left_on="date_b",
        right_on="date_a",
        by="key",
        direction="nearest",
        tolerance=pd.Timedelta(days=window).as_unit("s"),
    ).dropna()
    near = near.assign(gap=(near["date_a"] - near["date_b"]).abs()).sort_values(
        "gap", kind="stable"
    )
    near = near.drop_duplicates("a")
    partner = np.full(len(left.cells), -1)
    partner[near["a"].to_numpy(int)] = near["b"]
    alone = np.setdiff1d(np.arange(len(right.cells)), partner)
    rows_left = np.r_[np.arange(len(partner)), np.full(len(alone), -1)]
    return Pairing(rows_left, np.r_[partner, alone], columns, by_date=True)


def _ids(column: pd.Series) -> pd.Series:
    """Ids as they are compared: as text, so that 007 is not 7, and without BIDS's prefix."""
    return column.str.strip().str.removeprefix("sub-").where(normalise_values(column).notna())


def _candidates(part: Part, named: list[str]) -> dict[str, set[str]]:
    """The ids in each column that could pair the rows. A column that the user named is the one."""
    names = list(match(named, part.cells.columns).values())
    names = names or list(filter(None, [part.record, *id_columns(part.cells.columns)]))
    if not names:
        raise InputError(
            f"{part.name} has no id column to join on. Name it with --id, or name only the tables "
            "to use."
        )
    return {name: set(_ids(part.cells[name]).dropna()) for name in names}


def _best_ids(left: Part, right: Part, named: list[str]) -> tuple[str, str]:
    """The two columns that share the most ids. Row counters match by chance, so they come last."""
    ours = _candidates(left, named)
    theirs = _candidates(right, named)

    def merit(pair: tuple[str, str]) -> tuple[bool, bool, int]:
        shared = len(ours[pair[0]] & theirs[pair[1]])
        counters = counts_rows(left.cells[pair[0]]) and counts_rows(right.cells[pair[1]])
        return shared > 0, not counters, shared

    best = max(product(ours, theirs), key=merit)
    if not merit(best)[0]:
        raise _no_match("id", left, right, *best)
    mine = ours[best[0]]
    other = theirs[best[1]]
    unpadded = {name.lstrip("0"): name for name in mine - other}
    for name in sorted(other - mine):
        if name.lstrip("0") in unpadded:
            raise InputError(
                f"{left.name} has the id {unpadded[name.lstrip('0')]!r} and {right.name} has "
                f"{name!r}. A spreadsheet may have dropped the zeros: write ids alike in both."
            )
    return best


def _no_match(what: str, left: Part, right: Part, ours: str, theirs: str) -> InputError:
    a, b = (listing(sorted(set(column)), 2) for column in (left.cells[ours], right.cells[theirs]))
    return InputError(
        f"No {what} of {right.name} ({theirs!r} has {b}) matches one of {left.name} "
        f"({ours!r} has {a})."
    )


def _key(cells: pd.DataFrame, side: str) -> pd.DataFrame:
    """Each row's position, and its id and visits as one text. Without an id it matches nothing."""
    key = _ids(cells.iloc[:, 0]).reset_index(drop=True)
    for _, visit in cells.iloc[:, 1:].items():
        key += "\n" + read_codes(visit)["key"].to_numpy()
    unmatched = f"\n{side}" + key.index.to_series().astype("str")
    return pd.DataFrame({"key": key.fillna(unmatched), side: key.index})
