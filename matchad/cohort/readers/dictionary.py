"""A study's dictionary of features, and the decoding of cells by it."""

import csv
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd

from matchad.cohort.names import DATA, bare
from matchad.cohort.values import (
    ENOUGH_TO_JUDGE,
    CellError,
    as_numbers,
    normalise_value,
    number,
    read_numbers,
)
from matchad.notes import Account

_CENSORED = r"^\s*[<>]=?\s*(?=[\d.])"
# "1 - Correct" or "1=Male", but not the "3-Apr" that a spreadsheet makes of a number.
_CODE_FIRST = re.compile(
    r"(-?\d+(?:\.\d+)?)(?:\s*[-\u2013=:]\s*|[.)]\s+)"
    r"(?!(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\b)[a-z]",
    re.IGNORECASE,
)
_POINTS_LAST = re.compile(r".*[a-z] ?\((\d)\)", re.IGNORECASE)


@dataclass(frozen=True)
class Entry:
    """One row of a dictionary. In its file, ``;`` separates items and ``a..b`` is inclusive."""

    name: str
    table: str
    """The kinds of table that hold the column."""
    block: str
    kind: str = "number"
    """``number``, ``category`` (numbered) or ``text``."""
    values: str = ""
    missing: str = ""
    recode: str = ""
    aliases: str = ""
    assay: str = ""
    """The column that names the assay."""
    qc: str = ""
    """Quality flags whose failure voids the value."""
    region: str = ""

    def allows(self, numbers: pd.Series) -> pd.Series:
        if ";" in self.values:
            return numbers.isin([float(value) for value in items(self.values)])
        low, _, high = self.values.partition("..")
        return numbers.between(float(low or "-inf"), float(high or "inf"))


def items(text: str) -> list[str]:
    """The items of a dictionary's cell."""
    return text.split(";") if text else []


def code_of(cell: str) -> str:
    """The code that decoded text such as ``1 - Correct`` starts with, or else the cell itself."""
    found = _CODE_FIRST.match(cell.strip())
    return found[1] if found else cell.strip()


def codes_of(column: pd.Series) -> pd.Series:
    """``code_of`` each cell."""
    return column.map({cell: code_of(cell) for cell in column.dropna().unique()}).astype("str")


@cache
def dictionary(study: str) -> list[Entry]:
    """The features of ``nacc`` or ``adni``."""
    with (DATA / f"{study}.csv").open(encoding="utf-8") as file:
        return [Entry(**row) for row in csv.DictReader(file)]


@cache
def leaks() -> frozenset[str]:
    """The bare names of NACC's and ADNI's columns that restate the diagnosis or the future."""
    return frozenset(map(bare, (DATA / "leaks.txt").read_text(encoding="utf-8").split()))


class Header:
    """A file's columns, found whatever their letter case, dots or underscores."""

    def __init__(self, columns: Iterable[str]) -> None:
        self._columns = {bare(column): column for column in columns}

    def __contains__(self, name: str) -> bool:
        return bare(name) in self._columns

    def find(self, *names: str) -> dict[str, str]:
        """The file's spelling of each of ``names`` that it has."""
        return {name: self._columns[bare(name)] for name in names if name in self}

    def locate(self, entries: Iterable[Entry]) -> dict[Entry, list[str]]:
        """The file's columns for each entry that it has, under its name or an older one."""
        found = {e: list(self.find(e.name, *items(e.aliases)).values()) for e in entries}
        return {entry: columns for entry, columns in found.items() if columns}


@dataclass
class Decoder:
    """Turns coded cells into values, and counts those that it masks."""

    sentinels: Collection[float] = ()
    """Missing codes of every MRI column."""
    coded: dict[str, int] = field(default_factory=dict)
    impossible: dict[str, int] = field(default_factory=dict)
    censored: dict[str, int] = field(default_factory=dict)

    def __call__(self, cells: pd.DataFrame, found: dict[Entry, list[str]]) -> pd.DataFrame:
        """A column per entry, from the first of its ``found`` columns that has a value."""
        sources = {column: entry for entry, columns in found.items() for column in columns}
        text = {name: self._translate(cells[name], entry) for name, entry in sources.items()}
        numeric = {name: text[name] for name, entry in sources.items() if entry.kind != "text"}
        numbers, is_text = read_numbers(pd.DataFrame(numeric, index=cells.index))
        for name in is_text.columns[is_text.any()]:
            numbers[name] = as_numbers(codes_of(numeric[name]).to_frame(name))[name]
        decoded: dict[str, pd.Series] = {}
        for name, entry in sources.items():
            column = self._check(numbers[name], entry) if name in numeric else text[name]
            decoded[entry.name] = (
                decoded[entry.name].fillna(column) if entry.name in decoded else column
            )
        return pd.DataFrame(decoded, index=cells.index)

    def report(self, account: Account) -> None:
        account.count_by("missing_codes", self.coded)
        account.count_by("out_of_range", self.impossible)
        account.count_by("censored", self.censored)

    def _translate(self, column: pd.Series, entry: Entry) -> pd.Series:
        if entry.block in ("csf", "plasma"):
            _add(self.censored, entry, column.str.contains(_CENSORED))
            return column.str.replace(_CENSORED, "", regex=True)
        if not entry.recode:
            return column
        positions, cells = pd.factorize(column, use_na_sentinel=False)
        missing = {normalise_value(code) for code in items(entry.missing)}
        spelled = [normalise_value(code_of(str(cell))) for cell in cells]
        _add(self.coded, entry, np.array([code in missing for code in spelled])[positions])
        values = pd.Series([_recoded(str(cell), entry) for cell in cells], dtype="str")
        if entry.kind == "text":
            unlisted = values.map(number, na_action="ignore").notna()
            _add(self.impossible, entry, unlisted.to_numpy()[positions])
            values = values.mask(unlisted)
        return values.take(positions).set_axis(column.index).rename(str(column.name))

    def _check(self, numbers: pd.Series, entry: Entry) -> pd.Series:
        codes = [] if entry.recode else [float(code) for code in items(entry.missing)]
        if entry.block == "mri":
            codes += self.sentinels
        coded = numbers.round(5).isin(codes)
        outside = numbers.notna() & ~coded & ~entry.allows(numbers)
        if outside.sum() >= ENOUGH_TO_JUDGE and outside.sum() > 0.9 * (
            numbers.count() - coded.sum()
        ):
            raise CellError(
                numbers,
                outside.to_numpy(),
                f"and nearly all of it is outside the dictionary's {entry.values}. It has other "
                "units or codes than matchad expects: convert it, or name it in --drop.",
            )
        _add(self.coded, entry, coded)
        _add(self.impossible, entry, outside)
        return pd.Series(np.where(coded | outside, np.nan, numbers), numbers.index)


def _recoded(cell: str, entry: Entry) -> str | None:
    """A code or its decoded text as the entry's value. None if it is missing."""
    if entry.kind == "text" and "|" in cell:  # several boxes were ticked
        ticked = {_recoded(part, entry) for part in cell.split("|")}
        return "|".join(sorted(filter(None, ticked))) or None
    if points := _POINTS_LAST.fullmatch(cell.strip()):  # "Requires assistance (2)"
        return points[1]
    code = normalise_value(code_of(cell))
    if code is None or code in map(normalise_value, items(entry.missing)):
        return None
    pairs = (pair.split("=") for pair in items(entry.recode))
    return next((new for old, new in pairs if normalise_value(old) == code), code_of(cell))


def _add(counts: dict[str, int], entry: Entry, cells: pd.Series | np.ndarray) -> None:
    counts[entry.name] = counts.get(entry.name, 0) + int(np.count_nonzero(cells))
