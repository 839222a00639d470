"""``matchad predict`` as a function: stage a table with a saved model, a piece at a time."""

from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from matchad.cohort.names import match, require
from matchad.cohort.read import VISIT_KEYS, is_prediction, open_files, read_pieces
from matchad.errors import InputError
from matchad.files import check_writable
from matchad.inference.archive import check_archive, find_model
from matchad.notes import Account
from matchad.runs.folder import RunFolder
from matchad.runs.tables import csv_writer, header_line
from matchad.settings import PredictSettings

_SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class Staged:
    """An account of what was read and ignored, and sentences on the stages given out."""

    account: Account
    sentences: list[str]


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
    model_path = find_model(model_path)
    check_archive(model_path)
    opened = open_files(data)
    _refuse_to_overwrite(out, None, data)
    if explain and (explain.exists() or explain.resolve() == out.resolve()):
        raise InputError(f"{explain} is taken. Give --explain a new file.")
    for path in filter(None, [out, explain]):
        if path.suffix.lower() != ".csv":
            raise InputError(f"The output must be a .csv file, not {path}.")
        check_writable(path.parent)
    for option in ("id", "subject", "time", "label"):
        if named := getattr(settings, option):
            require(named, opened.columns, f"--{option}")
    # Only now, so that a mistake in the arguments is reported without loading torch.
    from matchad.inference.model_file import load_model
    from matchad.inference.predictions import flag_sentences, stage_sentence

    model = load_model(model_path).with_missing_codes(settings.missing)
    account = Account(model.notes)
    tally = Counter[int | str]()
    given = settings.model_dump(exclude_none=True, exclude={"any_units", "missing"})
    for option, detail in ("subject", "subject_pattern"), ("time", "time_unit"):
        if option in given:
            given.setdefault(detail, None)
    needed = model.schema.needed
    sample = pd.DataFrame()
    rng = np.random.default_rng(0)
    with (
        csv_writer(out, 8) as append,
        csv_writer(explain, 4) if explain else nullcontext() as append_values,
    ):
        for table in read_pieces(opened, model.reading.model_copy(update=given), needed):
            with table.locating():
                predictions = model.predict(table.frame, check_units=not settings.any_units)
            keys = table.keys
            result = keys.assign(given=table.labels.to_numpy()).join(predictions.table())
            # Someone may have added a column to an earlier output.
            _refuse_to_overwrite(out, result.columns.tolist(), data)
            append(result)
            if append_values:
                from matchad.analysis import shapley

                values = shapley.explain(model, table.frame, check_units=False)
                append_values(pd.concat([keys, values.set_axis(result.index)], axis=1))
            account.add(*predictions.notes)
            tally.update(predictions.tally())
            sample = _keep_sample(sample, table.frame, rng)
            account.add(*(note for note in table.account.notes if note.level != "left_out"))
        # Before the output replaces any file, and for the whole table, however it is sorted.
        account.add(*model.check_shifts(sample, refuse=not settings.any_units))

    columns = table.frame.columns
    unknown = columns.difference(list(match(needed, columns).values()), sort=False)
    account.leave_out("unknown_to_model", unknown.tolist())
    if (run := RunFolder(model_path.parent)).trained_on(data):
        account.note("training_data", file=str(run.predictions))
    return Staged(account, [stage_sentence(tally, model.stages), *flag_sentences(tally)])


def _keep_sample(
    sample: pd.DataFrame, frame: pd.DataFrame, rng: np.random.Generator
) -> pd.DataFrame:
    """A uniform sample of all rows so far: those with the lowest random index."""
    keys = rng.random(len(frame))
    lowest = np.argsort(keys)[:_SAMPLE_ROWS]
    rows = frame.iloc[lowest].set_axis(keys[lowest])
    return pd.concat([sample, rows]).sort_index().head(_SAMPLE_ROWS)


def _refuse_to_overwrite(out: Path, columns: list[str] | None, data: Sequence[Path]) -> None:
    """Only an earlier output of ``predict``, with these ``columns`` if known, may be replaced."""
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give --out a file name.")
    if not out.exists() or (out.is_file() and out.stat().st_size == 0):
        return
    run = RunFolder(out.resolve().parent)
    ours = False
    if out.is_file() and not any(map(out.samefile, data)):
        with out.open("rb") as file:
            first = file.readline(2**16)
        ours = is_prediction(first.decode(errors="replace").replace('"', "").split(","))
        if columns:
            by_row = [name for name in columns if name not in VISIT_KEYS]
            by_visit = [by_row[0], *VISIT_KEYS, *by_row[1:]]
            ours = first in (header_line(by_row), header_line(by_visit))
    if not ours or (out.resolve() == run.predictions and run.record.exists()):
        raise InputError(
            f"{out} exists, and is no earlier output of this kind. Choose another --out."
        )
