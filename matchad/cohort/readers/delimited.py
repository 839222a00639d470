"""CSV and TSV files, plain or gzipped. Only the wanted columns are kept in memory."""

import csv
import io
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import charset_normalizer
import clevercsv
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from matchad.cohort.readers.sheet import HEAD, Row, Sheet, filled, find_header, is_remark
from matchad.errors import InputError, counted

_SAMPLE_BYTES = 2**25  # the encoding is judged from this much of a file
_BLOCK_BYTES = 2**23


def open_delimited(path: Path) -> Sheet:
    """Find the encoding, the delimiter and the header."""
    try:
        with pa.input_stream(path) as stream:
            sample = stream.read(_SAMPLE_BYTES)
    except OSError as error:  # Arrow's errors about a damaged archive do not name it
        raise InputError(f"{path} cannot be read: {error}") from None
    if len(sample) == _SAMPLE_BYTES:  # end on a whole character
        sample = sample[: (sample.rfind(b"\n") + 2) // 2 * 2]
    decoded = charset_normalizer.from_bytes(
        sample, cp_isolation=["utf_8", "utf_16", "cp1252"]
    ).best()
    if decoded is None or "\0" in str(decoded):
        raise InputError(f"{path} is not a text table. Save it as CSV.")
    lines = list(islice(io.StringIO(str(decoded), newline=""), 2 * HEAD))
    head = "".join(islice(filter(str.strip, lines), HEAD))
    dialect = clevercsv.Detector().detect(head, delimiters=",;\t| ") if head else None
    if dialect is None or not dialect.delimiter:
        raise InputError(f"{path} has no columns split by commas, semicolons, tabs or spaces.")
    reader = csv.reader(lines, delimiter=dialect.delimiter, skipinitialspace=True)
    header, notes = find_header(path, [(reader.line_num, cells) for cells in reader])
    body = _Body(path, decoded.encoding.replace("utf_8", "utf8"), dialect.delimiter, header)
    return Sheet(path, header, body, notes, dialect.delimiter == ";")


@dataclass(frozen=True)
class _Body:
    path: Path
    encoding: str
    delimiter: str
    header: Row

    def __call__(self, positions: list[int]) -> pd.DataFrame:
        odd: dict[int, str] = {}

        def set_aside(row: pa.csv.InvalidRow) -> str:
            odd[row.number] = row.text
            return "skip"

        start, names = self.header[0], [str(i) for i in range(len(self.header[1]))]
        wanted = [names[i] for i in positions]
        try:
            table = pa.csv.read_csv(
                self.path,
                # One thread, or rows have no numbers.
                pa.csv.ReadOptions(
                    use_threads=False,
                    block_size=_BLOCK_BYTES,
                    skip_rows=start,
                    column_names=names,
                    encoding=self.encoding,
                ),
                pa.csv.ParseOptions(
                    delimiter=self.delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=set_aside,
                ),
                pa.csv.ConvertOptions(
                    include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string())
                ),
            )
        except (pa.ArrowInvalid, OSError, UnicodeError) as error:
            raise InputError(
                f"{self.path} cannot be read as {self.encoding} text: {error}"
            ) from None
        lines = np.setdiff1d(start + 1 + np.arange(len(table) + len(odd)), list(odd), True)
        cells: pd.DataFrame = table.to_pandas().set_axis(lines)
        self._refuse_swallowed_rows(cells)
        if odd:
            mended = self._mend(odd, max(lines[(cells != "").any(axis=1)], default=0))
            extra = pd.DataFrame.from_dict(mended, "index", "str", names)[wanted]
            cells = pd.concat([cells, extra.astype("str")]).sort_index()
        return cells

    def _mend(self, odd: dict[int, str], last_regular: int) -> dict[int, list[str]]:
        """A row of another length is fine if all that is extra is empty, or if it is a footer."""
        width, mended = len(self.header[1]), {}
        for line, text in odd.items():
            try:
                source = io.StringIO(text, newline="")
                reader = csv.reader(
                    source, delimiter=self.delimiter, skipinitialspace=True, strict=True
                )
                cells = next(reader, [])
            except csv.Error:
                raise self._open_quote(line) from None
            closing = line > last_regular and len(cells) < width and is_remark(cells or [""], width)
            if filled(cells[width:]) or (len(cells) < width and filled(cells) and not closing):
                raise InputError(
                    f"{self.path}, line {line} has {counted(len(cells), 'cell')}, but the header "
                    f"on line {self.header[0]} names {counted(width, 'column')}."
                )
            mended[line] = (cells + [""] * width)[:width]
        return mended

    def _refuse_swallowed_rows(self, cells: pd.DataFrame) -> None:
        """A stray quote turns the rows after it into one cell, and leaves a row of good length."""
        for _, column in cells.items():
            for line, text in column[column.str.contains("\n", regex=False)].items():
                if text.count(self.delimiter) >= len(self.header[1]) - 1:
                    raise self._open_quote(line)

    def _open_quote(self, line: object) -> InputError:
        return InputError(f"{self.path}, line {line} has quotes that do not pair up.")
