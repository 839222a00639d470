"""Which columns are features, of which kind, and how another table is made to match them."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from matchad.cohort.cells import keys, locate, read_numbers
from matchad.cohort.names import match
from matchad.errors import InputError, counted, listing, suggestion
from matchad.settings import MIN_SUBJECTS

MAX_CATEGORIES = 100
_DATE = r"\d{1,4}([-/.])(?:\d{1,2}|[a-z]{3})\1\d{1,4}(?:[ t]\d.*)?"
_QUANTITY = r"[<>≤≥~$€£]?\s*[+-]?\d+(?:[.,]\d+)?\s*[%a-zµμ/]*\d?"


@dataclass(frozen=True)
class Features:
    """Feature columns with their types: floats, or categories. Missing cells are NaN."""

    frame: pd.DataFrame
    rare: np.ndarray
    """Rows that had a category which the schema does not keep; it is now missing."""

    @property
    def mostly_missing(self) -> np.ndarray:
        """Rows with over half of their cells missing (Algorithm 1, line 6)."""
        return self.frame.isna().to_numpy().mean(axis=1) > 0.5

    @property
    def reference(self) -> np.ndarray:
        """Rows that shape imputation and scaling: the fuller ones, if there are two or more."""
        full = ~self.mostly_missing
        return full if full.sum() > 1 else np.ones_like(full)


@dataclass(frozen=True)
class Schema:
    """The feature columns that a model was trained on."""

    offered: list[str]
    """All candidate columns in their order, to name those of an array."""
    columns: list[str]
    categories: dict[str, list[str]]
    """The categories of each categorical column. All other columns are numeric."""

    def conform(self, table: pd.DataFrame) -> Features:
        """Pick this schema's columns from ``table`` by name, and give them their types."""
        found = match(self.columns, table.columns)
        if absent := [name for name in self.columns if name not in found]:
            hint = suggestion(absent[0], set(table.columns) - set(found.values()))
            raise InputError(
                f"The table lacks {counted(len(absent), 'column')} that the model needs: "
                f"{listing(absent)}.{hint} For what was not measured, add an empty column."
            )
        table = table[list(found.values())].set_axis(self.columns, axis="columns")
        values, text = read_numbers(table.drop(columns=list(self.categories)))
        for name in text.columns[text.any()][:1]:
            cell = locate(table[name], text[name].to_numpy())
            raise InputError(f"{cell}, but the model needs a number. Correct or empty the cell.")
        return self._features(table, values)

    def _features(self, table: pd.DataFrame, values: pd.DataFrame) -> Features:
        frame, rare = values.reindex(columns=self.columns), np.zeros(len(table), dtype=bool)
        for name, categories in self.categories.items():
            spelled = keys(table[name])
            known = spelled.isin(categories)
            frame[name] = pd.Categorical(spelled.where(known), categories)
            rare |= (spelled.notna() & ~known).to_numpy()
        return Features(frame, rare)


def infer_schema(
    table: pd.DataFrame, subjects: np.ndarray, categorical: Collection[str] = ()
) -> tuple[Schema, Features, dict[str, list[str]]]:
    """Type every column without looking at a label. Also returns those left out, by reason."""
    left_out: dict[str, list[str]] = {}
    times = table.select_dtypes(["datetime", "datetimetz", "timedelta"]).columns
    declared = {*categorical, *table.select_dtypes("category").columns}
    values, text = read_numbers(table.drop(columns=[*declared, *times]))
    worded = declared | set(text.columns[text.any()]) | set(times)
    categories = {}
    for name in (name for name in table.columns if name in worded):
        spelled = keys(table[name])
        if name in times or (name not in declared and _mostly(spelled, _DATE)):
            left_out.setdefault("as dates", []).append(name)
            continue
        if name not in declared:
            _refuse_stray_text(table[name], spelled, values[name], text[name].to_numpy())
        holders = pd.Series(subjects).groupby(spelled.to_numpy()).nunique()
        common = holders[holders >= MIN_SUBJECTS]
        if len(holders) > 1 and (len(common) > MAX_CATEGORIES or 2 * common.sum() < holders.sum()):
            left_out.setdefault("as ids or free text", []).append(name)
        else:
            categories[name] = list(common.index)
    columns = [name for name in table.columns if name in categories or name not in worded]
    while columns:
        kept = {name: categories[name] for name in columns if name in categories}
        schema = Schema(list(table.columns), columns, kept)
        features = schema._features(table, values)
        varies = _varies(features.frame[features.reference])
        if varies.all():
            return schema, features, left_out
        left_out.setdefault("as constant or empty", []).extend(varies.index[~varies])
        columns = list(varies.index[varies])
    reasons = "".join(f" Left out, {why}: {listing(names)}." for why, names in left_out.items())
    raise InputError(f"No column can serve as a feature.{reasons}")


def _mostly(spelled: pd.Series, pattern: str) -> bool:
    return bool(spelled.dropna().str.fullmatch(pattern).mean() > 0.5)


def _refuse_stray_text(
    column: pd.Series, spelled: pd.Series, values: pd.Series, text: np.ndarray
) -> None:
    """A column of measurements with text in it is neither dropped nor made into categories."""
    numbers, words = values.nunique(), spelled[text].nunique()
    measured = values.count() >= text.sum() or numbers > max(words, 2)
    with_units = words > 10 and _mostly(spelled, _QUANTITY)
    if measured or with_units:
        raise InputError(
            f"{locate(column, text)}, but otherwise holds numbers "
            f"({counted(int(text.sum()), 'cell')} with text). Correct or empty such cells, or "
            "name the column in --drop or --categorical."
        )


def _varies(frame: pd.DataFrame) -> pd.Series:
    numeric = frame.select_dtypes("number")
    varies = pd.concat(
        [numeric.max() > numeric.min(), frame.select_dtypes("category").nunique() > 1]
    )
    return varies[frame.columns].astype(bool)
