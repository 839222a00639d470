"""The Python side, as a process of its own: ``python benchmarks/calls.py NAME ARGUMENT``.

It works in a folder that ``write_cohort`` filled, and prints the seconds that one call took.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow

import matchad
from matchad.cohort.simulate.table import simulate_table, simulate_visits
from matchad.runs.prepare import prepare
from matchad.runs.tables import write_csv
from matchad.settings import DataSettings


def write_cohort(subjects: int, features: int, *, has_visits: bool) -> None:
    """The simulated table, widened with noisy mixtures of its volumes, and 30% labelled."""
    table = (simulate_visits if has_visits else simulate_table)(subjects, 0, 1)
    n_rows = len(table)
    rng = np.random.default_rng(1)
    volumes = table.filter(regex="Left|Right").apply(
        lambda column: (column - column.mean()) / column.std()
    )
    loadings = rng.normal(0, 0.2, (volumes.shape[1], features + 2 - table.shape[1]))
    mixtures = volumes.to_numpy() @ loadings + rng.normal(size=(n_rows, loadings.shape[1]))
    mixtures[:, :20][rng.random((n_rows, 20)) < 0.05] = np.nan
    table = table.join(pd.DataFrame(mixtures.round(4)).add_prefix("Left-Region"))
    hidden = rng.permutation(n_rows) >= 0.3 * n_rows
    write_csv(table.iloc[:, :1].assign(label=table["label"].where(hidden)), Path("hidden.csv"))
    table["label"] = table["label"].mask(hidden)
    write_csv(table, Path("cohort.csv"))
    write_csv(table[:1], Path("one.csv"))
    table.drop(columns="id", errors="ignore").to_parquet("cohort.parquet")


def _call(name: str, argument: str) -> Callable[[], object]:
    """With its input read and its libraries imported."""
    if name == "cohort":
        subjects, features = map(int, argument.removesuffix("v").split("x"))
        return partial(write_cohort, subjects, features, has_visits=argument.endswith("v"))
    if name == "prepare":
        return partial(prepare, DataSettings(data=(Path("cohort.csv"),)), Path("prepared.csv"))
    if name == "read_csv":
        return partial(pd.read_csv, "cohort.csv")
    x = pd.read_parquet("cohort.parquet")
    y = x.pop("label")
    pyarrow.default_memory_pool().release_unused()
    if name == "predict":
        rows = x[:1] if argument == "one" else x
        return partial(matchad.MatchAD.load("matchad").predict_table, rows)
    groups = x.get("subject")
    if name == "forecast":
        return partial(matchad.MatchAD.load("matchad").forecast, x, y, groups, years=3)
    if name in ("validate", "adapt"):
        return partial(getattr(matchad.MatchAD.load("matchad"), name), x, y, groups)
    for module in ("analysis.analyse", "evaluation.evaluate"):
        import_module(f"matchad.{module}")
    if name == "suggest":
        return partial(matchad.MatchAD().fit(x, y).suggest, int(argument))
    if name == "evaluate":
        return lambda: matchad.evaluate(
            x, y, jobs=1, methods=[argument], budgets=[1], draws=1, feature_sets=["all"]
        )
    return partial(getattr(matchad.MatchAD(argument), name), x, y)


if __name__ == "__main__":
    call = _call(*sys.argv[1:])
    start = time.perf_counter()
    call()
    print(time.perf_counter() - start)
