"""Stacking and joining plain tables by the id that they share."""

import re
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import pandas as pd

from matchad.cohort.cells import keys
from matchad.cohort.names import DICTIONARY, fold, match, usual
from matchad.cohort.readers.roles import id_columns
from matchad.cohort.table import Account
from matchad.errors import InputError, listing

_USUAL = DICTIONARY["columns"]


@dataclass
class Part:
    """Text cells from one or more files."""

    name: str
    cells: pd.DataFrame
    kind: str | None = None
    """For a FreeSurfer table, what it measures."""
    places: dict[str, pd.Series] = field(default_factory=dict)


def combine(parts: list[Part], named: list[str], account: Account) -> Part:
    """Stack the parts that have the same columns, then join the stacks onto the first."""
    stacks: dict[object, list[Part]] = {}
    for part in parts:
        stacks.setdefault(part.kind or frozenset(map(fold, part.cells)), []).append(part)
    whole, *others = (_stack(stack, named, account) for stack in stacks.values())
    for other in others:
        whole = _join(whole, other, named, account)
    return whole


def _stack(parts: list[Part], named: list[str], account: Account) -> Part:
    first = parts[0]
    if len(parts) == 1:
        return first
    frames = [
        part.cells.rename(
            columns={
                theirs: ours
                for ours, theirs in match(first.cells.columns, part.cells.columns).items()
            }
        )
        for part in parts
    ]
    cells = pd.concat(frames).fillna("")
    columns = [*id_columns(cells.columns, named), *usual(_USUAL["visit"], cells.columns)]
    if not columns:
        raise InputError(
            f"{listing(p.name for p in parts)} have the same columns and no id, so they may be "
            "copies. Give one, or add ids."
        )
    rows = pd.concat(frame.reindex(columns=columns).drop_duplicates() for frame in frames)
    if (again := rows.duplicated(keep=False)).any():
        twins = rows[again & (rows.iloc[:, 0] == rows[again].iloc[0, 0])]
        raise InputError(
            f"{twins.iloc[0, 0]!r} is on line {twins.index[0]} and line {twins.index[-1]}, so "
            "these look like two releases of one table. Give only one."
        )
    name = " + ".join(part.name for part in parts)
    account.notes.append(f"Stacked {name}.")
    return Part(name, cells, first.kind)


def _join(left: Part, right: Part, named: list[str], account: Account) -> Part:
    """Keep every row of both. A column that both have must agree wherever both have a value."""
    ours, theirs = _best_key(left, right, named)
    visits = match(usual(_USUAL["visit"], left.cells.columns), right.cells.columns)
    a, b = (
        _key(left.cells, ours, list(visits), "a"),
        _key(right.cells, theirs, list(visits.values()), "b"),
    )
    if a["key"].duplicated().any() and b["key"].duplicated().any():
        place = right.cells.index[int(b["key"].duplicated().argmax())]
        raise InputError(
            f"Ids repeat in both {left.name} and {right.name} (first on line {place}), so their "
            "rows cannot be paired. Give both a column named visit."
        )
    pairs = a.merge(b, how="outer", on="key").sort_values(["a", "b"]).fillna(-1)
    i, j = pairs["a"].to_numpy(int), pairs["b"].to_numpy(int)
    account.notes.append(
        f"Joined {right.name} on {theirs!r}: {((i >= 0) & (j >= 0)).sum():,} rows match, "
        f"{(i < 0).sum():,} are only in it, and {(j < 0).sum():,} are not in it."
    )
    index = pd.Index(np.where(i >= 0, left.cells.index[i], right.cells.index[j]), name="line")
    cells, more = (_take(part.cells, rows, index) for part, rows in [(left, i), (right, j)])
    cells[ours] = cells[ours].mask(i < 0, more.pop(theirs))
    source = pd.Series(np.where(j >= 0, right.cells.index[j], ""))
    for own, other in match(cells.columns, more.columns).items():
        column = more.pop(other)
        # FreeSurfer's tables repeat whole-head measures, rounded differently.
        clash = keys(cells[own]).notna() & keys(column).notna() & (keys(cells[own]) != keys(column))
        if clash.any() and not (
            right.kind and re.fullmatch(DICTIONARY["freesurfer"]["whole_head"], own)
        ):
            row = int(clash.argmax())
            raise InputError(
                f"Column {own!r} has {cells[own].iloc[row]!r} for {cells[ours].iloc[row]!r}, but "
                f"{column.iloc[row]!r} on line {source[row]}. Rename or remove one of the two."
            )
        cells[own] = cells[own].mask(keys(cells[own]).isna(), column)
    places = {name: places.iloc[i] for name, places in left.places.items()}
    places |= dict.fromkeys(more.columns, source)
    return Part(left.name, pd.concat([cells, more], axis="columns"), None, places)


def _take(cells: pd.DataFrame, rows: np.ndarray, index: pd.Index) -> pd.DataFrame:
    """The rows at these positions, and an empty one for -1."""
    return cells.reset_index(drop=True).reindex(rows, fill_value="").set_axis(index)


def _ids(column: pd.Series) -> pd.Series:
    """Ids as they are compared: as text, so that 007 is not 7, and without BIDS's prefix."""
    return column.str.strip().str.removeprefix("sub-").where(keys(column).notna())


def _best_key(left: Part, right: Part, named: list[str]) -> tuple[str, str]:
    """The pair of id columns that shares the most values."""
    options = [
        {
            name: set(_ids(part.cells[name]).dropna())
            for name in id_columns(part.cells.columns, named)
        }
        for part in (left, right)
    ]
    for part, found in zip((left, right), options, strict=True):
        if not found:
            raise InputError(
                f"{part.name} has no id column to join on. Name it with --id, or name "
                "only the tables to use."
            )
    ours, theirs = max(
        product(*options), key=lambda pair: len(options[0][pair[0]] & options[1][pair[1]])
    )
    if not options[0][ours] & options[1][theirs]:
        raise InputError(
            f"No id of {right.name} ({theirs!r} has {listing(sorted(options[1][theirs]), 2)}) "
            f"matches one of {left.name} ({ours!r} has {listing(sorted(options[0][ours]), 2)})."
        )
    return ours, theirs


def _key(cells: pd.DataFrame, name: str, visits: list[str], side: str) -> pd.DataFrame:
    """Each row's position and what it is joined by. A row without an id matches nothing."""
    key = _ids(cells[name]).reset_index(drop=True)
    for visit in visits:
        key += "\n" + keys(cells[visit]).fillna("").to_numpy()
    unmatched = f"\n{side}" + key.index.to_series().astype("str")
    return pd.DataFrame({"key": key.fillna(unmatched), side: key.index})
