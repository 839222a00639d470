"""Running a plan's cells through joblib, here or on a Dask cluster, and keeping each result."""

import hashlib
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed, parallel_config
from tqdm import tqdm

from matchad.errors import InputError
from matchad.evaluation.cells import Answers, forget_inputs, run_cell
from matchad.evaluation.plan import Cell
from matchad.files import replacing

Outcome = Answers | str
"""A cell's answers, or why it failed."""


def run_cells(
    cells: list[Cell], jobs: int = -1, store: Path | None = None, progress: bool = False
) -> list[Outcome]:
    """Run the cells that ``store`` lacks, and add each to it as it ends."""
    kept = (_load(_file(store, cell)) if store else None for cell in cells)
    outcomes: dict[int, Outcome] = {i: answers for i, answers in enumerate(kept) if answers}
    tasks = [delayed(_attempt)(i, cell) for i, cell in enumerate(cells) if i not in outcomes]
    # Without max_nbytes, joblib would pass the cohort through files in the temp directory.
    pool = Parallel(jobs, return_as="generator_unordered", batch_size=1, max_nbytes=None)
    bar = tqdm(
        total=len(cells),
        initial=len(outcomes),
        disable=not progress,
        leave=False,
        smoothing=0,
        mininterval=1 if sys.stderr.isatty() else 60,
        bar_format="  {n:,} of {total:,} fits |{bar:30}| {elapsed}, {remaining} left",
    )
    try:
        for i, outcome in pool(tasks):
            outcomes[i] = outcome
            if store and isinstance(outcome, Answers):
                with replacing(_file(store, cells[i])) as file:
                    np.savez(file, **asdict(outcome))
            bar.update()
    finally:
        bar.close()
        forget_inputs()
    return [outcomes[i] for i in range(len(cells))]


@contextmanager
def on_cluster(address: str | None) -> Iterator[None]:
    """Within the block, cells go to the Dask scheduler at ``address``, if there is one."""
    if address is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            '--cluster needs Dask. Install it with: pip install ".[cluster]"'
        ) from None
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from None
    with client, parallel_config(backend="dask", wait_for_workers_timeout=600):
        yield


def _attempt(index: int, cell: Cell) -> tuple[int, Outcome]:
    try:
        return index, run_cell(cell)
    except Exception as error:  # any classifier can join, and one must not end the others
        return index, f"{type(error).__name__}: {' '.join(str(error).split())}"


def _file(store: Path, cell: Cell) -> Path:
    """Named after all that decides the answers, in case the run's config has been edited."""
    inputs, split = cell.inputs, cell.inputs.split
    named = cell.keys, cell.answers, cell.method, inputs.columns, split.seed
    digest = hashlib.sha256(repr(named).encode() + split.pool.tobytes() + split.test.tobytes())
    return store / f"{digest.hexdigest()[:20]}.npz"


def _load(path: Path) -> Answers | None:
    """None for a cell that has not ended, or whose file a power cut left incomplete."""
    with (
        suppress(FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile),
        np.load(path) as kept,
    ):
        return Answers(kept["stage"], kept["probabilities"], float(kept["seconds"]))
    return None
