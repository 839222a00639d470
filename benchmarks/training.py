"""What the report adds to ``matchad train``, and what DSSL costs beside MATCH-AD as printed."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from matchad import MatchAD
from matchad.cohort.simulate.table import simulate_table


def cohort(subjects, features, labels):
    """The simulated table, widened with noisy mixtures of its volumes."""
    table, rng = simulate_table(subjects, 0, labels / subjects), np.random.default_rng(0)
    volumes = table.filter(regex="Left|Right").apply(lambda v: (v - v.mean()) / v.std())
    more = features + 2 - table.shape[1]
    mixtures = volumes.to_numpy() @ rng.normal(0, 0.2, (volumes.shape[1], more))
    mixtures += rng.normal(size=mixtures.shape)
    return table.join(pd.DataFrame(mixtures.round(4)).add_prefix("Left-Region"))


def seconds(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def report():
    with tempfile.TemporaryDirectory() as folder:
        cohort(4968, 219, 1155).to_csv(Path(folder, "cohort.csv"), index=False)
        command = [sys.executable, "-m", "matchad", "train", "cohort.csv"]
        options = {"cwd": folder, "check": True, "capture_output": True}
        runs = [
            [seconds(subprocess.run, command + more, **options) for more in (["--no-report"], [])]
            for _ in range(3)
        ]
    without, whole = np.median(runs, axis=0)
    print(f"train, 4,968 x 219: {without:.1f} s, and {whole:.1f} s with the report", end="")
    print(f" ({whole / without:.2f} times)")


def networks():
    table = cohort(819, 64, 120)
    x, y = table.drop(columns=["id", "label"]), table["label"]
    MatchAD(settings={"rounds": 1}).fit(x, y)  # pays for the imports
    paper = seconds(MatchAD("paper").fit, x, y)
    for method in (
        "matchad",
        "dssl",
        "supervised",
        "mixmatch",
        "fixmatch",
        "simple",
        "ccssl",
        "lassl",
    ):
        own = seconds(MatchAD(method).fit, x, y)
        print(f"{method}, 819 x 64: {own:.1f} s ({own / paper:.1f} times the paper method's)")


if __name__ == "__main__":
    report()
    networks()
