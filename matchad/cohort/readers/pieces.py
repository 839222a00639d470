"""Cutting a long file into pieces, each of which holds all of its subjects' rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from matchad.cohort.meta import number_subjects
from matchad.cohort.readers.sheet import PIECE_CELLS, Sheet, in_memory
from matchad.cohort.subject_keys import subjects_in


def subject_starts(sheet: Sheet, column: str, pattern: str | None) -> tuple[np.ndarray, bool]:
    """The lines before which all earlier subjects have ended; and whether any subject repeats."""
    ids = pd.concat(sheet.body([sheet.columns.index(column)], PIECE_CELLS)).iloc[:, 0].str.strip()
    ids = ids[ids != ""]
    subjects = number_subjects(subjects_in(ids, pattern))
    rows = np.arange(len(ids))
    last_row = pd.Series(rows).groupby(subjects).transform("max").to_numpy()
    is_end = np.maximum.accumulate(last_row) == rows
    return ids.index.to_numpy()[1:][is_end[:-1]], bool((last_row != rows).any())


def cut_between_subjects(pieces: Iterator[Sheet], starts: np.ndarray) -> Iterator[Sheet]:
    """The same rows, cut only before one of the lines ``starts``.

    A file that is sorted by visit has no such line, and comes whole.
    """
    held: list[pd.DataFrame] = []
    sheet = None
    for piece in pieces:
        sheet = sheet or piece
        (cells,) = piece.body(list(range(len(piece.columns))), PIECE_CELLS)
        cuts = starts[(starts > cells.index[0]) & (starts <= cells.index[-1])]
        if piece.ends or len(cuts) == 0:
            held.append(cells)
            continue
        done = pd.concat([*held, cells[cells.index < cuts[-1]]])
        yield replace(sheet, body=in_memory(done), ends=False)
        held = [cells[cells.index >= cuts[-1]]]
        sheet = replace(piece, notes=[], after=done.index[-1])
    if sheet is not None:
        yield replace(sheet, body=in_memory(pd.concat(held)), ends=True)
