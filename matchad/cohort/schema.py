"""Which columns a model was trained on, and how another table is made to match them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from matchad import limits
from matchad.cohort.assays import Assays
from matchad.cohort.names import match
from matchad.cohort.values import CellError, as_numbers, normalise_values
from matchad.errors import InputError, counted, listing, suggestion
from matchad.notes import Account
from matchad.settings import MIN_SUBJECTS

_OTHER_UNITS = 5  # a whole column this many times too large or small is refused
_IMPLAUSIBLE = 50  # and one cell this many times is flagged


@dataclass(frozen=True)
class Features:
    """Feature columns with their types: floats, or categories. Missing cells are NaN."""

    frame: pd.DataFrame
    rare: np.ndarray
    """Rows that had a category or an assay which the schema does not keep; it is now missing."""
    implausible: np.ndarray
    """Rows with a value of another order of magnitude than its column's."""

    @property
    def mostly_missing(self) -> np.ndarray:
        """Rows with over half of their cells missing (Algorithm 1, line 6)."""
        return self.frame.isna().to_numpy().mean(axis=1) > 0.5

    @property
    def reference(self) -> np.ndarray:
        """Rows that shape imputation and scaling: the fuller ones, unless they are few."""
        full = ~self.mostly_missing
        return full if full.sum() >= max(2, len(full) / 2) else np.ones_like(full)


@dataclass(frozen=True, kw_only=True)
class Schema:
    """The feature columns that a model was trained on."""

    feature_names_in: list[str]
    """All candidate columns in their order, to name those of an array."""
    columns: list[str]
    categories: dict[str, list[str]]
    """The categories of each categorical column. All other columns are numeric."""
    value_ranges: dict[str, tuple[float, float]]
    """For each column of positive numbers, roughly its 1st and 99th percentile."""
    assays: dict[str, Assays]

    @property
    def needed(self) -> list[str]:
        """The columns that a new table must have."""
        return list(dict.fromkeys([*self.columns, *(a.column for a in self.assays.values())]))

    def transform(self, table: pd.DataFrame, check_units: bool = True) -> Features:
        """Pick this schema's columns from ``table`` by name, and give them their types."""
        found = match(self.needed, table.columns)
        if absent := [name for name in self.needed if name not in found]:
            hint = suggestion(absent[0], set(table.columns) - set(found.values()))
            raise InputError(
                f"The table lacks {counted(len(absent), 'column')} that the model needs: "
                f"{listing(absent)}.{hint} For what was not measured, add an empty column."
            )
        table = table[list(found.values())].set_axis(self.needed, axis="columns")
        numeric = table[[name for name in self.columns if name not in self.categories]]
        values = as_numbers(numeric, "but the model needs a number. Correct or empty the cell.")
        if check_units:
            self._refuse_other_units(table, values)
        return self._features(table, values)

    def _beyond(self, values: pd.DataFrame, factor: float) -> np.ndarray:
        """Marks positive cells that lie far outside their column's entry in ``value_ranges``."""
        low, high = np.reshape(list(self.value_ranges.values()), (-1, 2)).T
        cells = values[list(self.value_ranges)].to_numpy(float)
        return (cells > high * factor) | ((cells > 0) & (cells < low / factor))

    def _refuse_other_units(self, table: pd.DataFrame, values: pd.DataFrame) -> None:
        beyond = self._beyond(values, _OTHER_UNITS)
        names = list(self.value_ranges)
        counts = beyond.sum(axis=0)
        wrong = (counts >= MIN_SUBJECTS) & (counts > 0.9 * values[names].count().to_numpy())
        for i in np.flatnonzero(wrong)[:1]:
            low, high = self.value_ranges[names[i]]
            others = listing(np.array(names)[wrong][1:])
            raise CellError(
                table[names[i]],
                beyond[:, i],
                f"but ran from about {low:g} to {high:g} in training, so it seems to be in other "
                f"units.{f' So do {others}.' if others else ''} Convert it, or accept it with "
                "--any-units (in Python, any_units=True).",
            )

    def _features(self, table: pd.DataFrame, values: pd.DataFrame) -> Features:
        frame = values.reindex(columns=self.columns)
        rare = np.zeros(len(table), dtype=bool)
        for name, categories in self.categories.items():
            spelled = normalise_values(table[name], minus="-" in categories)
            known = spelled.isin(categories)
            frame[name] = pd.Categorical(spelled.where(known), categories)
            rare |= (spelled.notna() & ~known).to_numpy()
        for name, assays in self.assays.items():
            frame[name] = assays(values[name], table[assays.column])
            rare |= (values[name].notna() & frame[name].isna()).to_numpy()
        return Features(frame, rare, np.asarray(self._beyond(values, _IMPLAUSIBLE).any(axis=1)))


def infer_schema(
    typed: pd.DataFrame,
    subjects: np.ndarray,
    feature_names_in: list[str],
    assay_columns: Mapping[str, str],
    account: Account,
) -> tuple[Schema, Features]:
    """Keep the columns of ``typed`` that vary, without looking at a label."""
    candidates = typed.drop(columns=list(assay_columns.values()))
    values = candidates.select_dtypes("number")
    categories = {}
    free_text = []
    for name in candidates.columns.difference(values.columns, sort=False):
        holders = pd.Series(subjects).groupby(normalise_values(typed[name]).to_numpy()).nunique()
        common = holders[holders >= MIN_SUBJECTS]
        categories[name] = list(common.index)
        if len(holders) > 2 and 2 * common.sum() < holders.sum():
            free_text.append(name)
        elif len(common) > limits.CATEGORIES:
            raise InputError(
                f"Column {name!r} has {len(common):,} categories, and the limit is "
                f"{limits.CATEGORIES}. Group them, or drop the column (--drop)."
            )
    indicators = sum(len(levels) for name, levels in categories.items() if name not in free_text)
    what = "With a column for each category, the table"
    limits.check_size(what, len(typed), values.shape[1] + indicators)
    account.leave_out("free_text", free_text)
    assays = {
        n: Assays.fit(values[n], typed[column], subjects) for n, column in assay_columns.items()
    }
    value_ranges = _value_ranges(values)
    scarce = _scarce(values, subjects)
    account.leave_out("scarce", scarce)
    columns = list(candidates.columns.difference([*free_text, *scarce], sort=False))
    while columns:
        schema = Schema(
            feature_names_in=feature_names_in,
            columns=columns,
            categories={name: categories[name] for name in columns if name in categories},
            value_ranges={name: value_ranges[name] for name in columns if name in value_ranges},
            assays={name: assays[name] for name in columns if name in assays},
        )
        features = schema._features(typed, values)
        varies = _varies(features.frame[features.reference])
        if varies.all():
            return schema, features
        flat = ~_varies(features.frame)
        account.leave_out("constant", list(flat.index[flat]))
        account.leave_out("constant_where_complete", list(flat.index[~flat & ~varies]))
        columns = list(varies.index[varies])
    reasons = " ".join(note.sentence() for note in account.notes if note.level == "left_out")
    raise InputError(f"No column can serve as a feature. {reasons}".strip())


def _scarce(values: pd.DataFrame, subjects: np.ndarray) -> list[str]:
    """Columns whose statistics would be a few people's own values. A tiny cohort has no others."""
    if subjects.max() < 4 * MIN_SUBJECTS:
        return []
    measured = values.notna().groupby(subjects).any().sum()
    return list(measured.index[measured.between(1, MIN_SUBJECTS - 1)])


def _value_ranges(values: pd.DataFrame) -> dict[str, tuple[float, float]]:
    """To two digits, since in a small cohort a percentile is nearly one subject's value."""
    sample = values.iloc[:: 1 + len(values) // 5000]
    positive = sample.loc[:, (sample.min() >= 0) & (sample.max() > 0)]
    ends = positive.quantile([0.01, 0.99]).map(lambda value: float(f"{value:.2g}"))
    return {str(name): (low, high) for name, (low, high) in ends.items() if high > 0}


def _varies(frame: pd.DataFrame) -> pd.Series:
    numeric = frame.select_dtypes("number")
    varies = pd.concat(
        [numeric.max() > numeric.min(), frame.select_dtypes("category").nunique() > 1]
    )
    return varies[frame.columns].astype(bool)
