"""Writing tables that are safe to open in a spreadsheet, through Arrow, since pandas is slow."""

import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from matchad.files import replacing

# Text that a spreadsheet would run: it starts like a formula, and is not just a signed number.
_FORMULA = re.compile(r"^(?![+-](?:\d+\.?\d*|\.\d+)?(?:[eE][+-]?\d+)?$)(?=\s*[=+\-@])")
_CHUNK_ELEMENTS = 2**23
_BATCH_ELEMENTS = 2**17
_FEWEST_ROWS = 2**10  # in a batch, where floats and text alternate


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
                file.writelines(_lines(table.iloc[start : start + step], digits))

        yield append


def header_line(names: Iterable[object]) -> bytes:
    """The first line of a table with these columns."""
    (cells,) = _quoted([_texts(list(names))])
    return f"{','.join(cells.fill_null('').to_pylist())}\n".encode()


def _lines(table: pd.DataFrame, digits: int | None) -> Iterator[pa.Buffer]:
    """Arrow's own writer takes each column in turn. Here neighbouring floats go together."""
    is_float = list(map(cache(pd.api.types.is_float_dtype), table.dtypes.tolist()))
    others = [i for i, floats in enumerate(is_float) if not floats]
    texts = iter(_quoted([_cells(table.iloc[:, i]) for i in others]))
    fields = []
    for floats, run in groupby(range(len(is_float)), is_float.__getitem__):
        at = list(run)
        if floats:
            fields.append(table.iloc[:, at[0] : at[-1] + 1].to_numpy(float))
        else:
            fields += [next(texts) for _ in at]
    step = max(_FEWEST_ROWS * len(fields) // len(is_float), 1 + _BATCH_ELEMENTS // len(is_float))

    def batch(start: int) -> pa.Buffer:
        parts = (field[start : start + step] for field in fields)
        cells = (_numbers(p, digits) if isinstance(p, np.ndarray) else p for p in parts)
        lines = pc.binary_join_element_wise(*cells, ",", null_handling="replace")
        return _joined(lines, len(lines), "\n")[0].as_buffer()

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        for lines in pool.map(batch, range(0, len(table), step)):
            yield lines
            yield b"\n"


def _numbers(values: np.ndarray, digits: int | None) -> pa.Array:
    """Each row of floats as text with commas."""
    flat = values.ravel()
    cells = pa.array(_rounded(flat, digits) if digits else flat, from_pandas=True)
    return _joined(cells.cast(pa.string()).fill_null(""), values.shape[1], ",")


def _joined(cells: pa.Array, count: int, separator: str) -> pa.Array:
    """Every ``count`` cells as one."""
    starts = np.arange(0, len(cells) + 1, count, dtype=np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(starts, cells), separator)


def _quoted(columns: list[pa.Array]) -> list[pa.Array]:
    """All text in quotes, if any of it needs them."""
    texts = pa.chunked_array(columns, pa.string())
    if not pc.any(pc.match_substring_regex(texts, '[",\r\n]')).as_py():
        return columns
    escaped = (pc.replace_substring(column, '"', '""') for column in columns)
    return [pc.binary_join_element_wise('"', column, '"', "") for column in escaped]


def _cells(column: pd.Series) -> pa.Array:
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
