"""``matchad predict`` as a function: stage a table with a saved model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from matchad.cohort.names import match, require
from matchad.cohort.read import PREDICTION_COLUMNS, read_table
from matchad.cohort.readers.formats import find_files, open_sheet
from matchad.cohort.table import Account
from matchad.errors import InputError
from matchad.files import existing
from matchad.runs.folder import RunFolder
from matchad.runs.tables import write_csv
from matchad.settings import PredictSettings

if TYPE_CHECKING:
    from matchad.inference.predictions import Predictions


@dataclass(frozen=True)
class Staged:
    """What was written, with an account of what was read and ignored."""

    predictions: "Predictions"
    account: Account


def predict(
    model_path: Path,
    data: Sequence[Path],
    out: Path,
    settings: PredictSettings,
    explain: Path | None = None,
) -> Staged:
    """Write the stages of the rows in ``data`` to ``out``. Labels are copied, never used.

    ``explain`` is a new file for their Shapley values.
    """
    run = RunFolder(model_path if existing(model_path).is_dir() else model_path.parent)
    files = find_files(data)
    _refuse_to_overwrite(out, ",".join(PREDICTION_COLUMNS))
    if explain and (explain.exists() or explain.resolve() == out.resolve()):
        raise InputError(f"{explain} is taken. Give --explain a new file.")
    for option in ("id", "label"):
        if named := getattr(settings, option):
            require(
                named, [name for path in files for name in open_sheet(path).columns], f"--{option}"
            )
    # Only now, so that a mistake in the arguments is reported without loading torch.
    from matchad.inference.model_file import load_model

    model = load_model(model_path)
    given = settings.model_dump(exclude_none=True, exclude={"any_units"})
    table = read_table(data, model.reading.model_copy(update=given), model.schema.needed)
    with table.locating():
        predictions = model.predict(table.frame, check_units=not settings.any_units)
    result = predictions.table()
    result.insert(0, "id", table.keys["id"].to_numpy())
    result.insert(1, "given", table.labels.to_numpy())
    _refuse_to_overwrite(out, result[:0].to_csv(index=False))  # someone may have added a column
    write_csv(result, out, digits=8)
    if explain:
        from matchad.analysis import shapley

        values = shapley.explain(model, table.frame, check_units=False).reset_index(drop=True)
        write_csv(pd.concat([result["id"], values], axis="columns"), explain, digits=4)

    account = Account(table.account.notes)
    used = match(model.schema.needed, table.frame.columns).values()
    account.leave_out(
        "as unknown to the model", table.frame.columns.difference(list(used), sort=False).tolist()
    )
    if run.holds_run_of(data):
        account.notes.append(
            "The model was trained on these data, so do not score these stages against their "
            f"labels. The held-out ones are in {run.predictions}."
        )
    return Staged(predictions, account)


def _refuse_to_overwrite(out: Path, start: str) -> None:
    """Only an earlier output of ``predict``, which begins with ``start``, may be replaced."""
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give --out a file name.")
    if not out.exists() or out.stat().st_size == 0:
        return
    run, header = RunFolder(out.parent), start.encode()
    with out.open("rb") as file:
        ours = file.read(len(header)) == header
    if not ours or (out == run.predictions and run.record.exists()):
        raise InputError(
            f"{out} exists, and is no earlier output of this kind. Choose another --out."
        )
