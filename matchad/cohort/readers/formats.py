"""Finding the tables under some paths, and opening each by its format."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa

from matchad.cohort.names import DATA
from matchad.cohort.readers.delimited import open_delimited
from matchad.cohort.readers.sheet import HEAD, EmptyTable, Sheet, filled, find_header, in_memory
from matchad.errors import InputError, listing
from matchad.files import existing
from matchad.notes import Note

EXAMPLE = Path(str(DATA / "craig_schapiro.csv"))
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")
_TEXT = (".csv", ".tsv", ".txt", ".tab", ".table")


def find_files(paths: Sequence[Path]) -> list[Path]:
    """Each named file, and the tables directly in each named folder; by default, the example."""
    files = []
    for path in map(existing, paths or [EXAMPLE]):
        files += (
            [file for file in sorted(path.iterdir()) if _is_table(file)]
            if path.is_dir()
            else [path]
        )
    if not files:
        raise InputError(f"There is no CSV, TSV, Excel or Parquet file in {listing(paths)}.")
    return list({file.resolve(): file for file in files}.values())


def open_sheet(path: Path) -> Sheet:
    """Open a workbook or a Parquet file by its ending, and anything else as delimited text."""
    if path.suffix.lower() in _WORKBOOKS:
        return _open_workbook(path)
    return _open_parquet(path) if path.suffix.lower() in _PARQUET else open_delimited(path)


def _is_table(path: Path) -> bool:
    name = path.name.lower().removesuffix(".gz")
    hidden = name.startswith((".", "~$", "readme", "license", "changes"))
    return path.is_file() and not hidden and name.endswith((*_TEXT, *_WORKBOOKS, *_PARQUET))


def _open_workbook(path: Path) -> Sheet:
    from python_calamine import CalamineError

    try:
        tabs = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except (CalamineError, ValueError) as error:
        raise InputError(f"{path} cannot be read as a workbook: {error}.") from None
    tab = max(tabs, key=lambda name: tabs[name].size)
    cells = tabs[tab].astype("str").fillna("").set_axis(tabs[tab].index + 1)
    header, notes = find_header(path, list(enumerate(cells[: 2 * HEAD].to_numpy().tolist(), 1)))
    if others := [name for name in tabs if name != tab and tabs[name].size]:
        notes.append(Note("other_sheets", {"file": path.name, "sheet": tab, "others": others}))
    cells = cells.loc[header[0] + 1 :]
    if filled(cells.iloc[:, len(header[1]) :].to_numpy().ravel().tolist()):
        notes.append(Note("beyond_header", {"file": path.name}))
    return Sheet(path, header, in_memory(cells), notes)


def _open_parquet(path: Path) -> Sheet:
    import pyarrow.parquet

    try:
        names = pyarrow.parquet.read_schema(path).names
    except (pa.ArrowException, OSError, UnicodeError):
        raise InputError(f"{path} is not a Parquet file, or it is damaged.") from None

    def body(positions: list[int], rows: int) -> Iterator[pd.DataFrame]:
        wanted = [names[i] for i in positions]
        line = 1
        try:
            with pyarrow.parquet.ParquetFile(path, pre_buffer=False) as file:
                for batch in file.iter_batches(rows, columns=wanted):
                    text = pa.table([column.cast(pa.string()) for column in batch.columns], wanted)
                    text.validate(full=True)
                    cells: pd.DataFrame = text.to_pandas().fillna("")
                    yield cells.set_axis(cells.index + line)
                    line += len(cells)
        except (pa.ArrowException, OSError) as error:
            reason = " ".join(str(error).split())
            raise InputError(f"{path} cannot be read as a flat table: {reason}") from None
        if line == 1:
            raise EmptyTable(f"{path} has no rows under a header.")

    # pandas stores an index without a name under this one.
    return Sheet(path, (0, ["" if n == "__index_level_0__" else n.strip() for n in names]), body)
