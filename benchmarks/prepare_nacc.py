"""Time ``matchad prepare`` against ``pandas.read_csv`` on a simulated NACC visit file.

    python benchmarks/prepare_nacc.py [ROWS] [COLUMNS]

At the default size the file takes about 1.6 GB of disk, and pandas needs 11 GB of memory.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from matchad.cohort.simulate.nacc import simulate_nacc


def write_visits(path: Path, rows: int, columns: int) -> None:
    """Simulated visits, widened with form items that are mostly -4, and some free text."""
    visits = next(iter(simulate_nacc(2000, seed=0).values())).drop(columns="NACCID")
    rng = np.random.default_rng(0)
    extra = columns - visits.shape[1] - 1
    header, *lines = visits.to_csv(index=False).splitlines()
    items = rng.choice(["-4", "0", "1", "88"], (len(lines), extra), p=[0.7, 0.2, 0.07, 0.03])
    items = items.astype(object)
    items[:, ::50] = rng.choice(["", '"seen, by phone"'], items[:, ::50].shape, p=[0.98, 0.02])
    lines = [",".join([line, *row]) for line, row in zip(lines, items, strict=True)]
    with path.open("w") as file:
        print("NACCID", header, *(f"ITEM{i}" for i in range(extra)), sep=",", file=file)
        for row in range(rows):
            print(f"NACC{row // 4:06d}", lines[row % len(lines)], sep=",", file=file)


def run(*arguments: str | Path) -> tuple[float, float]:
    """Seconds and peak GB of a Python process."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def main(rows: int = 220_000, columns: int = 2_650) -> None:
    with TemporaryDirectory() as folder:
        path = Path(folder, "visits.csv")
        out = Path(folder, "cohort.csv")
        write_visits(path, rows, columns)
        read = "import sys, pandas; pandas.read_csv(sys.argv[1])"
        theirs, memory = run("-W", "ignore", "-c", read, path)
        print(f"pandas.read_csv: {theirs:.1f} s, {memory:.2f} GB")
        for blocks in ["mri,csf,demographics", "demographics,history,cognition,staging"]:
            ours, memory = run("-m", "matchad", "prepare", path, "--out", out, "--features", blocks)
            print(f"prepare {blocks}: {ours:.1f} s, {memory:.2f} GB, {theirs / ours:.1f}x")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
