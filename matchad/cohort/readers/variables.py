"""The typed and labelled variables of SPSS, Stata, SAS and R, as columns of text."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matchad.cohort.names import DICTIONARY, fold, usual
from matchad.cohort.readers.sheet import EmptyTable, Sheet
from matchad.cohort.values import ENOUGH_TO_JUDGE, number
from matchad.notes import Account, Note

_NO_ANSWER = {"don't know", "do not know", *DICTIONARY["missing"]["words_among_numbers"]}
_EXACT = 2**63  # whole numbers below this fit in int64


@dataclass(frozen=True, kw_only=True)
class Variable:
    """One column as its file stores it."""

    values: np.ndarray
    """Numbers with NaN, ``datetime64`` with NaT, or text with "" where missing."""
    labels: Mapping[Any, str] = field(default_factory=dict)
    """The value label of each code that has one."""
    missing: Sequence[tuple[Any, Any]] = ()
    """The lowest and highest value of each range that is declared missing."""
    n_tagged: int = 0
    """How many values were special missing values, such as Stata's ``.a``."""
    levels: Sequence[str] = ()
    """The levels of an ordered factor, whose ``values`` are text."""


def sheet_of_variables(
    path: Path,
    names: Sequence[str],
    labelled: Sequence[int],
    load: Callable[[list[int]], Iterator[Variable]],
    notes: Sequence[Note] = (),
) -> Sheet:
    """A sheet that will ``load`` each variable by its position when it is first read.

    The ``labelled`` ones are loaded now, since their values decide which of them have levels.
    """
    account = Account(list(notes))
    levels: dict[str, list[str]] = {}
    columns: dict[int, pa.Array] = {}
    # NACC's reader goes by the codes of NACC's dictionary.
    use_labels = not usual(["NACCID"], names) or bool(usual(["label"], names))

    def convert(positions: Sequence[int]) -> None:
        new = [i for i in positions if i not in columns]
        n_labelled = {}
        n_missing = {}
        kept = []
        for i, variable in zip(new, load(new) if new else (), strict=True):
            name = names[i].strip()
            column = _Column(variable, use_labels)
            columns[i] = column.text()
            n_missing[name] = column.n_missing
            if column.is_named:
                n_labelled[name] = len(columns[i]) - columns[i].null_count
            elif column.labels:
                kept.append(name)
            if column.levels:
                levels[name] = column.levels
        account.count_by("value_labels", n_labelled, file=path.name)
        account.count_by("declared_missing", n_missing, file=path.name)
        if kept:
            account.add(Note("kept_codes", {"file": path.name}, columns=tuple(kept)))

    def body(positions: list[int], rows: int) -> Iterator[pd.DataFrame]:
        convert(positions)
        table = pa.table({str(i): columns[i].fill_null("") for i in positions})
        if not len(table):
            raise EmptyTable(f"{path} has no rows under a header.")
        for start in range(0, len(table), rows):
            cells: pd.DataFrame = table.slice(start, rows).to_pandas()
            yield cells.set_axis(cells.index + start + 1)

    if use_labels:
        convert(labelled)
    return Sheet(path, (0, [name.strip() for name in names]), body, account.notes, levels=levels)


class _Column:
    """A variable without its declared missing values, and whether its labels stand for it."""

    def __init__(self, variable: Variable, use_labels: bool) -> None:
        self.values = variable.values
        is_text = self.values.dtype.kind == "O"
        is_empty = self.values == "" if is_text else pd.isna(self.values)
        is_declared = _within(self.values, variable.missing) & ~is_empty
        self.labels = {
            code: label.strip()
            for code, label in sorted(variable.labels.items())
            if use_labels
            and label.strip()
            and not any(low <= code <= high for low, high in variable.missing)
        }
        self.is_named = bool(self.labels) and _names_every_value(
            self.labels, self.values[~is_empty & ~is_declared]
        )
        if not self.is_named:
            no_answer = [code for code, label in self.labels.items() if fold(label) in _NO_ANSWER]
            is_declared |= _within(self.values, [(code, code) for code in no_answer])
            self.labels = {c: label for c, label in self.labels.items() if c not in no_answer}
        self.is_missing = is_empty | is_declared
        self.n_missing = int(is_declared.sum()) + variable.n_tagged
        self.levels = list(
            dict.fromkeys(self.labels.values() if self.is_named else variable.levels)
        )

    def text(self) -> pa.Array:
        """Each cell as a clean CSV would hold it, and null where it is missing."""
        # Most variables have few distinct values, and each is written once.
        codes, distinct = pd.factorize(self.values[~self.is_missing])
        spelled = _spell(distinct)
        if self.is_named:
            pairs = zip(distinct.tolist(), spelled.to_pylist(), strict=True)
            spelled = pa.array([self.labels.get(code, text) for code, text in pairs], pa.string())
        indices = np.zeros(len(self.values), dtype=int)
        indices[~self.is_missing] = codes
        return spelled.cast(pa.large_string()).take(pa.array(indices, mask=self.is_missing))


def _within(values: np.ndarray, ranges: Sequence[tuple[Any, Any]]) -> np.ndarray:
    inside = np.zeros(len(values), dtype=bool)
    for low, high in ranges:
        inside |= (values >= low) & (values <= high)
    return inside


def _names_every_value(labels: Mapping[Any, str], values: np.ndarray) -> bool:
    """Whether the labels name categories, and are no remarks on some values of a measurement."""
    unlabelled = set(pd.unique(values).tolist()) - set(labels)
    if values.dtype.kind == "O":
        return not unlabelled
    codes = [code for code, label in labels.items() if fold(label) not in _NO_ANSWER]
    if len(codes) < 2:
        return False
    is_number = [number(labels[code]) is not None for code in codes]
    if any(is_number) and not all(is_number):  # a count that ends in "3 or more"
        return False
    # A few new rows may hold only the labelled anchors of a scale, such as 1 and 5.
    steps = set(np.diff(codes))
    is_anchored = codes[0] in (0, 1) and len(steps) == 1 and min(steps) > 1
    if is_anchored and len(values) < ENOUGH_TO_JUDGE:
        return False
    # An undeclared 9 beside 1, 2 and 3 is left for the search for missing codes.
    return all(
        value in DICTIONARY["missing"]["numbers"] and not codes[0] - 1 <= value <= codes[-1] + 1
        for value in unlabelled
    ) and not (unlabelled and is_anchored)


def _spell(values: np.ndarray) -> pa.Array:
    """Values as text: dates in ISO 8601, and numbers as they were typed."""
    if values.dtype.kind == "M":
        days = values.astype("datetime64[D]")
        return pa.array(np.datetime_as_string(days if (days == values).all() else values))
    if values.dtype.kind != "f":
        return pa.array(values).cast(pa.string())
    text = pa.array(values).cast(pa.string())
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    if len(values) and (single == values).all():
        # Widened from single precision, 2.47 is 2.4700000286102295.
        short = pa.array(single).cast(pa.string())
        if pc.max(pc.subtract(pc.binary_length(text), pc.binary_length(short))).as_py() >= 5:
            text = short
    is_whole = (values == np.rint(values)) & (np.abs(values) < _EXACT)
    digits = pa.array(np.where(is_whole, values, 0).astype(np.int64)).cast(pa.string())
    return pc.if_else(is_whole, digits, text)


def times(values: np.ndarray, origin: str, seconds: float) -> np.ndarray:
    """Counts of so many ``seconds`` since ``origin`` as ``datetime64``, to the second."""
    elapsed = values.astype(float) * seconds
    elapsed[~(np.abs(elapsed) < 1e12)] = np.nan  # no date is 30,000 years away
    return np.datetime64(origin, "s") + np.rint(elapsed).astype("timedelta64[s]")
