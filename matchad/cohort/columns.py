"""Giving each candidate feature its type, without looking at a label."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from matchad.cohort.values import ENOUGH_TO_JUDGE, CellError, normalise_values, read_numbers
from matchad.errors import counted
from matchad.notes import Account

_DATE = r"\d{1,4}[-/.](?:\d{1,2}|[a-z]{3})[-/.]\d{1,4}(?:[ t]\d.*)?"
_QUANTITY = r"[<>≤≥~$€£]?\s*[+-]?\d+(?:[.,]\d+)?\s*[%a-zµμ/]*\d?"


def type_columns(
    table: pd.DataFrame, categorical: Collection[str], account: Account
) -> pd.DataFrame:
    """Each column as floats or as text, with NaN where missing. Dates and ids are left out."""
    times = table.select_dtypes(["datetime", "datetimetz", "timedelta"]).columns.tolist()
    declared = {*categorical, *table.select_dtypes("category").columns}.intersection(table.columns)
    values, text = read_numbers(table.drop(columns=[*declared, *times]))
    words = {}
    ids = []
    for name in table.columns.intersection([*declared, *text.columns[text.any()]], sort=False):
        spelled = normalise_values(table[name])
        if name not in declared:
            if _mostly(spelled, _DATE):
                times.append(name)
                continue
            _refuse_stray_text(table[name], spelled, values[name], text[name].to_numpy())
        if spelled.count() >= ENOUGH_TO_JUDGE and spelled.dropna().is_unique:
            ids.append(name)
        else:
            words[name] = table[name].astype("str").str.strip().where(spelled.notna())
    account.leave_out("dates", times)
    account.leave_out("free_text", ids)
    columns = table.columns.difference([*times, *ids], sort=False)
    return values.reindex(columns=columns).assign(**words)


def _mostly(spelled: pd.Series, pattern: str) -> bool:
    return bool(spelled.dropna().str.fullmatch(pattern).mean() > 0.5)


def _refuse_stray_text(
    column: pd.Series, spelled: pd.Series, values: pd.Series, text: np.ndarray
) -> None:
    """A column of measurements with text in it is neither dropped nor made into categories."""
    numbers = values.nunique()
    words = spelled[text].nunique()
    measured = values.count() >= text.sum() or numbers > max(words, 2)
    if measured or (words > 10 and _mostly(spelled, _QUANTITY)):
        raise CellError(
            column,
            text,
            f"but otherwise holds numbers ({counted(int(text.sum()), 'cell')} with text). Correct "
            "or empty such cells, drop the column (--drop), or read it as categories "
            "(--categorical).",
        )
