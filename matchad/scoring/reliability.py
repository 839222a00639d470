"""How often a stage of a given probability is the right one."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

_ROWS_PER_BIN = 20


def reliability(probabilities: np.ndarray, truth: np.ndarray, names: Sequence[str]) -> pd.DataFrame:
    """For each stage, up to ten equal bins of rows, with their mean probability and its share."""
    bins = min(10, len(truth) // _ROWS_PER_BIN)
    rows = [
        (name, len(group), probabilities[group, i].mean(), (truth[group] == i).mean())
        for i, name in enumerate(names)
        if bins > 1 and (truth == i).any()
        for group in np.array_split(probabilities[:, i].argsort(kind="stable"), bins)
    ]
    return pd.DataFrame(rows, columns=["stage", "n", "probability", "observed"])
