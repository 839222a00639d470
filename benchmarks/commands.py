"""Time each command and its Python counterpart, each in a process of its own. See ``--help``."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from statistics import median

import pandas as pd

from matchad.scoring.rates import rates
from matchad.settings import METHODS

_SIZES = "300x219,5000x219,50000x219,500000x219,300x20000,300x219v,10000x219v"
_MAX_FOR_ALL_METHODS = 5000
_NEED_A_MODEL = ("predict one", "predict all", "forecast", "validate", "adapt")
_COMMAND = ["-m", "matchad"]
_READ_CSV = ["-c", "import pandas; pandas.read_csv('cohort.csv')"]
_CALL = [str(Path(__file__).resolve().with_name("calls.py"))]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Time matchad on simulated cohorts.")
    parser.add_argument(
        "--sizes",
        default=_SIZES,
        help=f"subjects x features, and v for repeat visits (default: {_SIZES})",
    )
    parser.add_argument(
        "--methods",
        help=f"besides matchad (default: all up to {_MAX_FOR_ALL_METHODS} subjects, then dssl)",
    )
    parser.add_argument("--tasks", default="", help="only those that start so, as in predict,adapt")
    parser.add_argument("--repeats", type=int, default=1, help="runs of which to take the median")
    options = parser.parse_args(argv)
    starts = ["-c", "import torch"], [*_COMMAND, "--help"]
    torch, asking = (min(_run(start, Path())[0] for _ in range(3)) for start in starts)
    print(f"import torch: {torch:.2f} s. --help takes {asking / torch:.2f} times that.\n")
    print("| Size | Task | Command, s | GB | Python, s | GB | Kappa |\n" + "|---" * 7 + "|")
    times = {
        size: dict(_measure(size, options.methods, options.tasks, options.repeats))
        for size in options.sizes.split(",")
    }

    print()
    for small, large in pairwise(times):
        if small.partition("x")[2] == large.partition("x")[2]:
            for task in (task for task in times[large] if task in times[small]):
                command, call = (
                    b / a for a, b in zip(times[small][task], times[large][task], strict=True)
                )
                print(f"{small} to {large}, {task}: {command:.1f} times; in Python, {call:.1f}.")


def _measure(
    size: str, methods: str | None, prefixes: str, repeats: int
) -> Iterator[tuple[str, tuple[float, float]]]:
    """Prints a row for each task. Yields its seconds as a command, and as a call."""
    small = int(size.partition("x")[0]) <= _MAX_FOR_ALL_METHODS
    others = list(METHODS) if small else ["dssl"]
    with tempfile.TemporaryDirectory() as name:
        _run([*_CALL, "cohort", size], folder := Path(name))
        tasks = _tasks(others if methods is None else methods.split(","), size.endswith("v"))
        wanted = prefixes.split(",")
        if any(task.startswith(prefix) for task in _NEED_A_MODEL for prefix in wanted):
            wanted.append("train matchad")
        for task, (command, call) in tasks:
            if not task.startswith(tuple(wanted)):
                continue
            out = folder / command.split()[-1]
            runs = []
            for _ in range(repeats):
                shutil.rmtree(out, ignore_errors=True)
                (folder / "suggested.csv").unlink(missing_ok=True)
                seconds, memory, _printed = _run(
                    _READ_CSV if task == "pandas.read_csv" else [*_COMMAND, *command.split()],
                    folder,
                )
                _seconds, call_memory, printed = _run([*_CALL, *call.split()], folder)
                runs.append((seconds, memory, float(printed.split()[-1]), call_memory))
            medians = [median(values) for values in zip(*runs, strict=True)]
            kappa = _kappa(out) if task.startswith("train") else ""
            print(
                f"| {size} | {task} |",
                *(f"{value:.2f} |" for value in medians),
                kappa,
                "|",
                flush=True,
            )
            yield task, (medians[0], medians[2])


def _tasks(methods: Sequence[str], has_visits: bool) -> Iterator[tuple[str, tuple[str, str]]]:
    """Each task's command line, and its call in ``calls``."""
    yield "pandas.read_csv", ("-", "read_csv -")
    yield "prepare", ("prepare cohort.csv --out prepared.csv", "prepare -")
    for method in filter(None, dict.fromkeys(["matchad", *methods])):
        command = f"train cohort.csv --no-report --method {method} --out {method}"
        yield f"train {method}", (command, f"fit {method}")
    yield "train, with the report", ("train cohort.csv --out report", "analyse matchad")
    yield "predict one", ("predict matchad one.csv", "predict one")
    yield "predict all", ("predict matchad cohort.csv", "predict all")
    if has_visits:
        yield "forecast", ("forecast matchad cohort.csv --years 3", "forecast -")
    for name in ("validate", "adapt"):
        yield name, (f"{name} matchad cohort.csv --no-report --out {name}", f"{name} -")
    # The command fits first. The call is on a fitted estimator.
    yield "suggest 50", ("suggest cohort.csv --count 50", "suggest 50")
    options = "--methods logistic_regression --budgets 1 --draws 1 --feature-sets all --jobs 1"
    command = f"evaluate cohort.csv --no-report {options}"
    yield "evaluate, one draw", (command, "evaluate logistic_regression")


def _run(arguments: list[str], folder: Path) -> tuple[float, float, bytes]:
    """Seconds, peak memory in GB, and standard output."""
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *arguments], cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as child:
        printed = child.stdout.read() if child.stdout else b""
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{printed.decode()}This failed: python {' '.join(arguments)}")
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start, usage.ru_maxrss * unit / 1e9, printed


def _kappa(run: Path) -> str:
    """On the labels that the cohort's file lacks."""
    truth = pd.read_csv(run.parent / "hidden.csv", usecols=["label"])["label"]
    stage = pd.read_csv(run / "predictions.csv", usecols=["stage"])["stage"]
    counts = pd.crosstab(truth, stage)
    return f"{rates(counts.reindex(columns=counts.index, fill_value=0).to_numpy())['kappa']:.3f}"


if __name__ == "__main__":
    main()
