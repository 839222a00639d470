"""Writing tables that are safe to open in a spreadsheet."""

import re
from pathlib import Path

import pandas as pd

from matchad.files import replacing

# Text that a spreadsheet would run: it starts like a formula, and is not just a signed number.
_FORMULA = r"^(?![+-](?:\d+\.?\d*|\.\d+)?(?:[eE][+-]?\d+)?$)(?=\s*[=+\-@])"


def write_csv(table: pd.DataFrame, path: Path, digits: int | None = None) -> None:
    """Write UTF-8 CSV, whole or not at all. Text like a formula gets a leading apostrophe.

    Without a number of significant ``digits``, every float reads back as it is.
    """
    safe = table.copy()
    for name in table.select_dtypes(["object", "str"]).columns:
        safe[name] = table[name].astype("str").str.replace(_FORMULA, "'", regex=True)
    with replacing(path) as file:
        safe.rename(columns=lambda name: re.sub(_FORMULA, "'", name)).to_csv(
            file, index=False, float_format=f"%.{digits}g" if digits else None
        )
