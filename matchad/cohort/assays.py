"""Putting a concentration that several assays measured on one scale."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from matchad.cohort.values import normalise_values
from matchad.settings import MIN_SUBJECTS


@dataclass(frozen=True)
class Assays:
    """One analyte's log mean and log spread under each assay that five or more subjects had.

    Values are standardised as logarithms and turned back, so that their ratios keep a meaning.
    """

    column: str
    """Names each row's assay."""
    statistics: dict[str, tuple[float, float]]

    @classmethod
    def fit(cls, values: pd.Series, assay: pd.Series, subjects: np.ndarray) -> "Assays":
        rows = pd.DataFrame({"log": _log(values), "assay": _names(assay), "subject": subjects})
        groups = rows.dropna().groupby("assay")
        table = groups["log"].agg(["mean", "std"])[groups["subject"].nunique() >= MIN_SUBJECTS]
        spread = (table["std"] / table["std"].mean()).where(table["std"] > 0, 1.0)
        statistics = {str(n): (float(table["mean"][n]), float(spread[n])) for n in table.index}
        return cls(str(assay.name), statistics)

    def __call__(self, values: pd.Series, assay: pd.Series) -> np.ndarray:
        """Values around 1, and NaN under an assay that is not known."""
        known = pd.DataFrame.from_dict(self.statistics, "index", float, ["mean", "spread"])
        mean, spread = known.reindex(_names(assay)).to_numpy().T
        return np.exp(((_log(values) - mean) / spread).clip(-50, 50))


def _log(values: pd.Series) -> np.ndarray:
    return np.log(values.where(values > 0).to_numpy())


def _names(assay: pd.Series) -> np.ndarray:
    return normalise_values(assay).fillna("unknown").to_numpy()
