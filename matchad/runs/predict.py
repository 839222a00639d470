"""``matchad predict`` as a function: stage a table with a saved model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from matchad.cohort.cohort import row_numbers
from matchad.cohort.delimited import read_delimited
from matchad.cohort.names import match
from matchad.cohort.table import find_column, find_table
from matchad.errors import InputError, listing
from matchad.files import existing
from matchad.runs.folder import RunFolder
from matchad.runs.tables import write_csv

if TYPE_CHECKING:
    from matchad.inference.predictions import Predictions

_HEADER = b"id,given,stage,confidence,"


@dataclass(frozen=True)
class Staged:
    """What was written, with sentences on what was ignored."""

    predictions: "Predictions"
    notes: list[str]


def predict(
    model_path: Path,
    data: Sequence[Path],
    out: Path,
    id_column: str | None = None,
    label_column: str | None = None,
) -> Staged:
    """Write the stages of the rows in ``data`` to ``out``. Labels are copied, never used."""
    run = RunFolder(model_path if existing(model_path).is_dir() else model_path.parent)
    path = find_table(data)
    _refuse_to_overwrite(out)
    table, notes = read_delimited(path)
    # Only now, so that a mistake in the arguments or the table is reported without loading torch.
    from matchad.inference.model_file import load_model

    model = load_model(run.model if model_path.is_dir() else model_path)
    predictions = model.predict(table)
    others = table.drop(columns=list(match(model.schema.columns, table.columns).values()))
    id_column = _find(others, "id", id_column, model.roles.id)
    id_column = id_column or find_column(others, "subject", None)
    label_column = _find(others, "label", label_column, model.roles.label)
    result = predictions.table()
    result.insert(
        0, "id", (table[id_column].str.strip() if id_column else row_numbers(table)).to_numpy()
    )
    result.insert(1, "given", table[label_column].str.strip().to_numpy() if label_column else "")
    write_csv(result, out)
    if unused := [name for name in others.columns if name not in (id_column, label_column)]:
        notes.append(f"Not used by the model: {listing(unused)}.")
    if run.holds_run_of(path):
        notes.append(
            "The model was trained on this table, so do not score these stages against its labels. "
            f"The held-out ones are in {run.predictions}."
        )
    return Staged(predictions, notes)


def _find(table: pd.DataFrame, role: str, named: str | None, trained: str | None) -> str | None:
    """The column named now, or else the one that had the role in training, or a usual one."""
    if named is None and trained is not None:
        named = match([trained], table.columns).get(trained)
    return find_column(table, role, named)


def _refuse_to_overwrite(out: Path) -> None:
    """Only an earlier output of ``predict`` may be replaced."""
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give --out a file name.")
    if not out.exists() or out.stat().st_size == 0:
        return
    run = RunFolder(out.parent)
    with out.open("rb") as file:
        ours = file.read(len(_HEADER)) == _HEADER
    if not ours or (out == run.predictions and run.record.exists()):
        raise InputError(f"{out} exists and was not written by predict. Choose another --out.")
