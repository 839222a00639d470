"""Writing tables that are safe to open in a spreadsheet, through Arrow, since pandas is slow."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from matchad.files import replacing

# Text that a spreadsheet would run: it starts like a formula, and is not just a signed number.
_FORMULA = re.compile(r"^(?![+-](?:\d+\.?\d*|\.\d+)?(?:[eE][+-]?\d+)?$)(?=\s*[=+\-@])")
_CHUNK_ELEMENTS = 2**23


def write_csv(table: pd.DataFrame, path: Path, digits: int | None = None) -> None:
    """Write UTF-8 CSV, whole or not at all. Text like a formula gets a leading apostrophe.

    Without a number of significant ``digits``, every float reads back as it is.
    """
    with csv_writer(path, digits) as append:
        append(table)


@contextmanager
def csv_writer(path: Path, digits: int | None = None) -> Iterator[Callable[[pd.DataFrame], None]]:
    """As ``write_csv``, for a table that comes in pieces."""
    with replacing(path) as file:

        def append(table: pd.DataFrame) -> None:
            if file.tell() == 0:
                file.write(header_line(table.columns))
            step = max(1, _CHUNK_ELEMENTS // table.shape[1])
            for start in range(0, len(table), step):
                piece = table.iloc[start : start + step]
                file.write(_lines([_cells(column, digits) for _, column in piece.items()]))

        yield append


def header_line(names: Iterable[object]) -> bytes:
    """The first line of a table with these columns."""
    return bytes(_lines([_texts([name]) for name in names]))


def _lines(columns: list[pa.Array]) -> pa.Buffer:
    texts = pa.chunked_array(
        [column for column in columns if column.type == pa.string()], pa.string()
    )
    # Arrow quotes all text or none.
    quoted = pc.any(pc.match_substring_regex(texts, '[",\r\n]')).as_py()
    options = pa.csv.WriteOptions(
        include_header=False, quoting_style="needed" if quoted else "none"
    )
    pa.csv.write_csv(
        pa.table(columns, [""] * len(columns)), sink := pa.BufferOutputStream(), options
    )
    return sink.getvalue()


def _cells(column: pd.Series, digits: int | None) -> pa.Array:
    if pd.api.types.is_float_dtype(column):
        values = column.to_numpy(float)
        return pa.array(_rounded(values, digits) if digits else values, from_pandas=True)
    codes, distinct = pd.factorize(column)
    return _texts(distinct.tolist()).take(pa.array(codes, mask=codes < 0))


def _texts(values: list[object]) -> pa.Array:
    return pa.array([_FORMULA.sub("'", str(value)) or None for value in values], pa.string())


@np.errstate(all="ignore")
def _rounded(values: np.ndarray, digits: int) -> np.ndarray:
    places = digits - 1 - np.floor(np.log10(np.abs(values)))
    scale = 10 ** np.abs(places)  # exact, where a negative power would not be
    rounded = np.where(places > 0, np.rint(values * scale) / scale, np.rint(values / scale) * scale)
    return np.where(np.isfinite(rounded), rounded, values)
