"""A study's dictionary of features, and the decoding of cells by it."""

import csv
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
    normalise_values,
)
from matchad.notes import Account

_CENSORED = r"^\s*[<>]=?\s*(?=[\d.])"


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
        numbers = as_numbers(pd.DataFrame(numeric, index=cells.index))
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
        spelled = normalise_values(column)
        coded = spelled.isin([normalise_value(code) for code in items(entry.missing)])
        _add(self.coded, entry, coded)
        pairs = (pair.split("=") for pair in items(entry.recode))
        recoded = spelled.map({normalise_value(old): new for old, new in pairs}).astype("str")
        # Decoded text can end in its score, as in "Requires assistance (2)".
        text = recoded.fillna(column.str.strip().str.replace(r"^.*\((\d)\)$", r"\1", regex=True))
        return text.where(spelled.notna() & ~coded)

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


def _add(counts: dict[str, int], entry: Entry, cells: pd.Series) -> None:
    counts[entry.name] = counts.get(entry.name, 0) + int(np.count_nonzero(cells))
