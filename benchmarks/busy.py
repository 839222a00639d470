"""Time a fit beside busy processes, with the default threads and with one. See ``--help``."""

import argparse
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

import torch

from matchad import MatchAD
from matchad.cohort.simulate.table import simulate_table


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Time a fit on a busy machine.")
    parser.add_argument("--subjects", type=int, default=5000)
    parser.add_argument("--busy", type=int, default=4, help="processes that keep a core busy")
    parser.add_argument("--repeats", type=int, default=3, help="runs of which to take the median")
    options = parser.parse_args(argv)
    table = simulate_table(options.subjects, seed=0, labelled=0.3)
    default = torch.get_num_threads()

    def seconds(n_threads: int) -> float:
        torch.set_num_threads(n_threads)
        start = time.perf_counter()
        MatchAD(accelerator="cpu").fit(table.drop(columns=["id", "label"]), table["label"])
        return time.perf_counter() - start

    seconds(default)  # which imports the libraries
    with _busy_processes(options.busy):
        ratios = [seconds(default) / seconds(1) for _ in range(options.repeats)]
    print(f"{default} threads take {median(ratios):.2f} times as long as one.")


@contextmanager
def _busy_processes(count: int) -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


if __name__ == "__main__":
    main()
