"""Writing tables that are safe to open in a spreadsheet."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from matchad.files import replacing

# Text that a spreadsheet would run: it starts like a formula, and is not just a signed number.
_FORMULA = r"^(?![+-](?:\d+\.?\d*|\.\d+)?(?:[eE][+-]?\d+)?$)(?=\s*[=+\-@])"


def write_csv(table: pd.DataFrame, path: Path, digits: int | None = None) -> None:
    """Write UTF-8 CSV, whole or not at all. Text like a formula gets a leading apostrophe.

    Without a number of significant ``digits``, every float reads back as it is.
    """
    cells = pd.DataFrame(
        dict(enumerate(_cells(own, digits) for _, own in table.items())), dtype=object
    )
    with replacing(path) as file:
        cells.to_csv(file, index=False, header=[_as_text(name) for name in table.columns])


def _as_text(text: str) -> str:
    return re.sub(_FORMULA, "'", text)


def _cells(column: pd.Series, digits: int | None) -> np.ndarray:
    """Each distinct value is formatted once, since codes and scores have few."""
    codes, values = pd.factorize(column)
    if not pd.api.types.is_float_dtype(column):
        texts = [_as_text(str(value)) for value in values]
    elif digits:
        texts = [f"{value:.{digits}g}" for value in values]
    else:
        texts = [repr(value).removesuffix(".0") for value in values.tolist()]
    return np.array([*texts, ""], dtype=object)[codes]
