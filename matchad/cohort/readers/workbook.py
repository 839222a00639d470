"""Excel and OpenDocument workbooks: the largest sheet, with its merged cells filled."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd

from matchad.cohort.readers.header import HEAD, find_header, reads_as_title
from matchad.cohort.readers.sheet import EmptyTable, Sheet, filled, in_memory, other_sheets
from matchad.errors import InputError
from matchad.notes import Note

WORKBOOK_ENDINGS = (".xlsx", ".xlsm", ".xls", ".ods")
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


class _Merge(NamedTuple):
    """A merged range, by its first and last row and column from 0."""

    top: int
    left: int
    bottom: int
    right: int


def open_workbook(path: Path) -> Sheet:
    """Read the sheet that has the most cells."""
    from python_calamine import CalamineError

    try:
        grid, merges, notes = _largest_sheet(path)
    except (CalamineError, BadZipFile, ElementTree.ParseError) as error:
        raise InputError(f"{path} cannot be read as a workbook: {error}.") from None
    n_filled = _fill(grid, merges)
    header, header_notes = find_header(path, list(enumerate(grid[: 2 * HEAD].tolist(), 1)))
    notes = header_notes + notes
    last_line, names = header
    if n_merged := int(n_filled[last_line:].sum()):
        notes.append(Note("merged_cells", {"file": path.name}, count=n_merged))
    if filled(grid[last_line:, len(names) :].ravel().tolist()):
        notes.append(Note("beyond_header", {"file": path.name}))
    lines = pd.RangeIndex(last_line + 1, len(grid) + 1)
    return Sheet(path, header, in_memory(pd.DataFrame(grid[last_line:], lines, dtype="str")), notes)


def _largest_sheet(path: Path) -> tuple[np.ndarray, list[_Merge], list[Note]]:
    """Its cells as text, its merged ranges, and a note on the other sheets."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum

    is_ods = path.suffix.lower() == ".ods"
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
        tabs = [
            book.get_sheet_by_name(tab.name, load_merged_cells=not is_ods)
            for tab in book.sheets_metadata
            if tab.typ == SheetTypeEnum.WorkSheet
        ]
    if not tabs:
        raise InputError(f"{path} cannot be read as a workbook: it has no sheets.")
    sizes = {tab.name: (tab.end[0] + 1) * (tab.end[1] + 1) for tab in tabs if tab.end}
    if not sizes:
        raise EmptyTable(f"{path} has no rows under a header.")
    tab = max(tabs, key=lambda tab: sizes.get(tab.name, 0))
    rows = tab.to_python(skip_empty_area=False)
    grid = np.array([list(map(_text, row)) for row in rows], dtype=object)
    if is_ods:
        merges = list(_ods_merges(path, tab.name))
    else:
        merges = [_Merge(*first, *last) for first, last in tab.merged_cell_ranges]
    return grid, merges, other_sheets(path, tab.name, [name for name in sizes if name != tab.name])


def _text(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _ods_merges(path: Path, name: str) -> Iterator[_Merge]:
    """The merged ranges of an OpenDocument sheet, which calamine does not report."""
    with ZipFile(path) as archive:
        content = archive.read("content.xml")
    if b"covered-table-cell" not in content:
        return
    tables = ElementTree.fromstring(content).iter(f"{_TABLE}table")
    table = next(table for table in tables if table.get(f"{_TABLE}name") == name)
    top = 0
    for row in table.iter(f"{_TABLE}table-row"):
        left = 0
        for cell in row:
            height = int(cell.get(f"{_TABLE}number-rows-spanned", 1))
            width = int(cell.get(f"{_TABLE}number-columns-spanned", 1))
            if height * width > 1:
                yield _Merge(top, left, top + height - 1, left + width - 1)
            left += int(cell.get(f"{_TABLE}number-columns-repeated", 1))
        top += int(row.get(f"{_TABLE}number-rows-repeated", 1))


def _fill(grid: np.ndarray, merges: list[_Merge]) -> np.ndarray:
    """Copy each merged value over its range, in place. Returns the cells filled in each row."""
    first_column = int((grid != "").any(axis=0).argmax())
    inside = [own for own in merges if own.top < grid.shape[0] and own.left < grid.shape[1]]
    in_table = [own for own in inside if not _is_banner(own, grid[own.top], first_column)]
    n_filled = np.zeros(len(grid), dtype=int)
    for merge in in_table:
        value = grid[merge.top, merge.left]
        area = grid[merge.top : merge.bottom + 1, merge.left : merge.right + 1]
        n_filled[merge.top : merge.bottom + 1] += (area != value).sum(axis=1)
        area[:] = value
    return n_filled


def _is_banner(merge: _Merge, row: np.ndarray, first_column: int) -> bool:
    """Whether a cell that is merged across ``row`` is a title or a remark."""
    width = merge.right - merge.left + 1
    if width == 1:
        return False
    texts = row[row != ""]
    spans_table = merge.left == first_column or 2 * width > len(row) - first_column
    return (len(texts) == 1 and spans_table) or (
        len(texts) <= 2 and any(map(reads_as_title, texts))
    )
