"""Finding the tables under some paths, and opening each by its format."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa

from matchad.cohort.names import DATA
from matchad.cohort.readers.delimited import open_delimited
from matchad.cohort.readers.r_data import R_ENDINGS, open_r_data
from matchad.cohort.readers.sheet import EmptyTable, Sheet
from matchad.cohort.readers.statistics import STATISTICS_ENDINGS, open_statistics
from matchad.cohort.readers.workbook import WORKBOOK_ENDINGS, open_workbook
from matchad.errors import InputError, listing
from matchad.files import existing

EXAMPLE = Path(str(DATA / "craig_schapiro.csv"))
_PARQUET = (".parquet", ".pq")
_TEXT = (".csv", ".tsv", ".txt", ".tab", ".table")
_LABELLED = (*STATISTICS_ENDINGS, *R_ENDINGS)


def find_files(paths: Sequence[Path]) -> list[Path]:
    """Each named file, and the tables directly in each named folder; by default, the example.

    A BIDS folder's tables include those in ``phenotype``.
    """
    files = []
    for path in map(existing, paths or [EXAMPLE]):
        files += _tables_in(path) if path.is_dir() else [path]
        if (path / "participants.tsv").is_file() and (path / "phenotype").is_dir():
            files += _tables_in(path / "phenotype")
    if not files:
        raise InputError(
            f"There is no CSV, TSV, Excel, Parquet, SPSS, Stata, SAS or R file in {listing(paths)}."
        )
    return list({file.resolve(): file for file in files}.values())


def open_sheet(path: Path) -> Sheet:
    """Open a file by its ending. One with no known ending is delimited text."""
    openers = {
        WORKBOOK_ENDINGS: open_workbook,
        _PARQUET: _open_parquet,
        STATISTICS_ENDINGS: open_statistics,
        R_ENDINGS: open_r_data,
    }
    for endings, opener in openers.items():
        if path.name.lower().endswith(endings):
            return opener(path)
    return open_delimited(path)


def _tables_in(folder: Path) -> list[Path]:
    """A folder's tables. ``cohort.sav`` beside ``cohort.csv`` is taken for a copy of it."""
    files = [file for file in sorted(folder.iterdir()) if _is_table(file)]
    labelled = [file for file in files if file.suffix.lower() in _LABELLED]
    tables = [file for file in files if file not in labelled]
    # A .txt file beside a data set is more often its codebook.
    stems = {_stem(file) for file in tables if file.suffix.lower() != ".txt"}
    for file in labelled:
        if _stem(file) not in stems:
            tables.append(file)
            stems.add(_stem(file))
    return sorted(tables)


def _stem(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).stem


def _is_table(path: Path) -> bool:
    name = path.name.lower()
    hidden = name.startswith((".", "~$", "readme", "license", "changes"))
    known = name.removesuffix(".gz").endswith((*_TEXT, *WORKBOOK_ENDINGS, *_PARQUET))
    return path.is_file() and not hidden and (known or name.endswith(_LABELLED))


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
