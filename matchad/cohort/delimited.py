"""A delimited text file into a frame of text cells, indexed by line number."""

import csv
import io
from collections import Counter
from itertools import islice
from pathlib import Path

import charset_normalizer
import clevercsv
import pandas as pd

from matchad.cohort.names import bare
from matchad.errors import InputError, counted, listing

UNNAMED = "unnamed column "
_HEAD = 30  # the delimiter and the header are looked for in this many lines
_BLANK = "- \t\u00a0"  # a row of nothing but these is empty, or a rule
_SUMMARIES = {"total", "totals", "grandtotal", "sum", "mean", "average", "median", "sd"}

Row = tuple[int, list[str]]


def read_delimited(path: Path) -> tuple[pd.DataFrame, list[str]]:
    """The table's cells as typed, and notes on the lines that are not part of it."""
    rows = _rows(path)
    if len(rows) < 2:
        raise InputError(f"{path} has no rows under a header.")
    widths = [_filled(cells) for _, cells in rows[:_HEAD]]
    start = next(i for i, width in enumerate(widths) if 2 * width > max(widths))
    end = len(rows)
    while end > start + 2 and _is_remark(rows[end - 1][1], widths[start]):
        end -= 1
    body = rows[start + 1 : end]
    if not body:
        raise InputError(f"{path} has no rows under a header.")
    skipped = [line for line, _ in rows[:start] + rows[end:]]
    notes = [f"Skipped titles, totals or footers on line {listing(skipped)}."] if skipped else []
    return _frame(path, rows[start], body), notes


def _rows(path: Path) -> list[Row]:
    """The rows that hold anything, each with its line number."""
    decoded = charset_normalizer.from_bytes(
        path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"]
    ).best()
    if decoded is None or "\0" in str(decoded):
        raise InputError(f"{path} is not a text table. Save it as CSV.")
    lines = io.StringIO(str(decoded), newline="").readlines()
    sample = "".join(islice(filter(str.strip, lines), _HEAD))
    dialect = clevercsv.Detector().detect(sample, delimiters=",;\t|") if sample else None
    if dialect is None or not dialect.delimiter:
        raise InputError(f"{path} has no columns split by commas, semicolons, tabs or bars.")
    reader = csv.reader(lines, delimiter=dialect.delimiter, skipinitialspace=True, strict=True)
    try:
        return [(reader.line_num, cells) for cells in reader if "".join(cells).strip(_BLANK)]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from None


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _is_remark(cells: list[str], width: int) -> bool:
    """A row of totals, or a few words alone on a line, such as a source or a date of export."""
    alone = width > 2 and _filled(cells) == 1 and len(cells[0].split()) > 2
    return alone or bare(cells[0]) in _SUMMARIES


def _frame(path: Path, header: Row, body: list[Row]) -> pd.DataFrame:
    names = [name.strip() for name in header[1]]
    while not names[-1]:
        names.pop()
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(
            f"{path}, line {header[0]}: more than one column is named {listing(repeated)}. "
            "Rename or remove the copies."
        )
    for line, cells in body:
        if len(cells) < len(names) or _filled(cells[len(names) :]):
            raise InputError(
                f"{path}, line {line} has {counted(len(cells), 'cell')}, but the header on line "
                f"{header[0]} names {counted(len(names), 'column')}."
            )
        del cells[len(names) :]
    return pd.DataFrame(
        [cells for _, cells in body],
        index=pd.Index([line for line, _ in body], name="line"),
        columns=[name or f"{UNNAMED}{i + 1}" for i, name in enumerate(names)],
        dtype=object,
    )
