"""CSV and TSV files, plain or gzipped. Only the wanted columns are kept in memory."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import mode

import charset_normalizer
import clevercsv
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from matchad.cohort.readers.sheet import HEAD, Row, Sheet, filled, find_header, is_remark
from matchad.errors import InputError, counted

_SAMPLE_BYTES = 2**25  # the encoding is judged from this much of a file
_BLOCK_BYTES = 2**23
_HEAD_CHARACTERS = 2**18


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
    # Very wide rows are slow to judge, and a few of them are enough.
    most = min(HEAD, max(5, _HEAD_CHARACTERS // max(map(len, lines), default=1)))
    head = "".join(islice(filter(str.strip, lines), most))
    dialect = clevercsv.Detector().detect(head, delimiters=",;\t| ") if head else None
    if dialect is None or not dialect.delimiter:
        raise InputError(f"{path} has no columns split by commas, semicolons, tabs or spaces.")
    reader = csv.reader(lines, delimiter=dialect.delimiter, skipinitialspace=True)
    rows = [(reader.line_num, cells) for cells in reader]
    header, notes = find_header(path, rows)
    # Some programs end every row with a delimiter.
    width = max(len(header[1]), mode(len(cells) for line, cells in rows if line > header[0]))
    encoding = decoded.encoding.replace("utf_8", "utf8")
    body = _Body(path, encoding, dialect.delimiter, header, width)
    return Sheet(path, header, body, notes, dialect.delimiter == ";")


@dataclass(frozen=True)
class _Body:
    path: Path
    encoding: str
    delimiter: str
    header: Row
    width: int
    """The usual number of cells in a row. Rows of another length are set aside and mended."""

    def __call__(self, positions: list[int], rows: int) -> Iterator[pd.DataFrame]:
        """The columns at ``positions``, about so many ``rows`` at a time, indexed by line."""
        named = len(self.header[1])
        wanted = [str(i) for i in positions]
        spare = [str(i) for i in range(named, self.width)]  # after a trailing delimiter
        odd: dict[int, str] = {}  # the text of each line that has another length
        line = self.header[0] + 1
        last_filled = 0
        for table, ends in self._tables([*wanted, *spare], rows, odd):
            # Arrow numbers only the rows that it skips, and the others fill the gaps.
            lines = np.setdiff1d(line + np.arange(len(table) + len(odd)), list(odd), True)
            lines = lines[: len(table)]
            line = lines.max(initial=line - 1) + 1
            cells: pd.DataFrame = table.to_pandas().set_axis(lines)
            self._refuse_swallowed_rows(table, lines)
            for name in spare:
                for number, text in cells.pop(name).drop_duplicates().items():
                    if filled([text]):
                        raise self._wrong_length(number, int(name) + 1)
            if odd:  # one at the end of a piece waits, since it may prove to be a footer
                last_filled = lines[(cells != "").any(axis=1)].max(initial=last_filled)
                due = {n: odd.pop(n) for n in list(odd) if ends or n < last_filled}
                extra = pd.DataFrame.from_dict(
                    self._mend(due, last_filled), "index", "str", list(map(str, range(named)))
                )
                cells = pd.concat([cells, extra[wanted].astype("str")]).sort_index()
            yield cells

    def _tables(
        self, columns: list[str], rows: int, odd: dict[int, str]
    ) -> Iterator[tuple[pa.Table, bool]]:
        """The rows of the usual length, and whether they are the last. Others go into ``odd``."""

        def set_aside(row: pa.csv.InvalidRow) -> str:
            odd[row.number] = row.text
            return "skip"

        options = (
            pa.csv.ReadOptions(
                use_threads=False,  # or rows have no numbers
                block_size=_BLOCK_BYTES,
                skip_rows=self.header[0],
                column_names=list(map(str, range(self.width))),
                encoding=self.encoding,
            ),
            pa.csv.ParseOptions(
                delimiter=self.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pa.csv.ConvertOptions(
                include_columns=columns, column_types=dict.fromkeys(columns, pa.large_string())
            ),
        )
        try:
            with pa.csv.open_csv(self.path, *options) as reader:
                batches = []
                for batch in reader:
                    batches.append(batch)
                    if sum(map(len, batches)) >= rows:
                        yield pa.Table.from_batches(batches), False
                        batches = []
                yield pa.Table.from_batches(batches, reader.schema), True
        except (pa.ArrowInvalid, OSError, UnicodeError) as error:
            raise InputError(
                f"{self.path} is cut short, or is not {self.encoding} text throughout. Save it "
                f"again as UTF-8 CSV. ({' '.join(str(error).split())})"
            ) from None

    def _mend(self, odd: dict[int, str], last_regular: int) -> dict[int, list[str]]:
        """A row of another length is fine if all that is extra is empty, or if it is a footer."""
        width = len(self.header[1])
        mended = {}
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
                raise self._wrong_length(line, len(cells))
            mended[line] = (cells + [""] * width)[:width]
        return mended

    def _refuse_swallowed_rows(self, table: pa.Table, lines: np.ndarray) -> None:
        """A stray quote turns the rows after it into one cell, and leaves a row of good length."""
        for column in table.columns:
            for row in np.flatnonzero(pc.match_substring(column, "\n")):
                if column[row].as_py().count(self.delimiter) >= len(self.header[1]) - 1:
                    raise self._open_quote(lines[row])

    def _wrong_length(self, line: object, cells: int) -> InputError:
        return InputError(
            f"{self.path}, line {line} has {counted(cells, 'cell')}, but the header on line "
            f"{self.header[0]} names {counted(len(self.header[1]), 'column')}."
        )

    def _open_quote(self, line: object) -> InputError:
        return InputError(f"{self.path}, line {line} has quotes that do not pair up.")
