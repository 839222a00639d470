"""The largest cohorts that are accepted."""

from matchad.errors import InputError

ROWS = 2_000_000
ROWS_AS_PRINTED = 100_000
FEATURES = 50_000
CELLS = 500_000_000
STAGES = 30
CATEGORIES = 500


def check_size(what: object, rows: int, columns: int) -> None:
    """Refuse a table past the limit on rows, columns or cells."""
    for count, most, noun in (
        (columns, FEATURES, "columns"),
        (rows, ROWS, "rows"),
        (rows * columns, CELLS, "cells (rows times columns)"),
    ):
        if count > most:
            raise InputError(f"{what} is over the limit of {most:,} {noun}. Give a part of it.")
