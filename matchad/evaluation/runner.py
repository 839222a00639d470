"""Running a plan's trials through joblib, here or on a Dask cluster, and keeping each result."""

import hashlib
import sys
import zipfile
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict
from itertools import chain
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed, parallel_config
from tqdm import tqdm

from matchad.errors import InputError, WorkerLost
from matchad.evaluation.plan import Trial
from matchad.evaluation.trials import TrialPredictions, forget_inputs, run_trial
from matchad.files import replacing

Outcome = TrialPredictions | str
"""A trial's answers, or why it failed."""


def run_trials(
    trials: list[Trial],
    *,
    jobs: int = -1,
    cluster: str | None = None,
    store: Path | None = None,
    progress: bool = False,
) -> list[Outcome]:
    """Run the trials that ``store`` lacks, and add each to it as it ends.

    ``cluster`` is the address of the ``on_cluster`` block that the call stands in, if any.
    """
    kept = (_load(_file(store, trial)) if store else None for trial in trials)
    outcomes: dict[int, Outcome] = {i: answers for i, answers in enumerate(kept) if answers}
    pending = [i for i in range(len(trials)) if i not in outcomes]
    # Processes would each take a share of one GPU's memory, so its trials run here, one at a time.
    on_gpu = {i for i in pending if trials[i].on_gpu and cluster is None}
    tasks = [delayed(_attempt)(i, trials[i]) for i in pending if i not in on_gpu]
    # Without max_nbytes, joblib would pass the cohort through files in the temp directory.
    pool = Parallel(jobs, return_as="generator_unordered", batch_size=1, max_nbytes=None)
    bar = tqdm(
        total=len(trials),
        initial=len(outcomes),
        disable=not progress,
        leave=False,
        smoothing=0,
        mininterval=1 if sys.stderr.isatty() else 60,
        bar_format="  {n:,} of {total:,} fits |{bar:30}| {elapsed}, {remaining} left",
    )
    try:
        for i, outcome in chain(pool(tasks), (_attempt(i, trials[i]) for i in sorted(on_gpu))):
            outcomes[i] = outcome
            if store and isinstance(outcome, TrialPredictions):
                with replacing(_file(store, trials[i])) as file:
                    np.savez(file, **asdict(outcome))
            bar.update()
    except BrokenExecutor:
        raise WorkerLost(
            "A worker process was killed, most likely for lack of memory. Use fewer --jobs."
        ) from None
    finally:
        bar.close()
        forget_inputs()
    return [outcomes[i] for i in range(len(trials))]


@contextmanager
def on_cluster(address: str | None) -> Iterator[None]:
    """Within the block, trials go to the Dask scheduler at ``address``, if there is one."""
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


def _attempt(index: int, trial: Trial) -> tuple[int, Outcome]:
    try:
        return index, run_trial(trial)
    except Exception as error:  # any classifier can join, and one must not end the others
        return index, f"{type(error).__name__}: {' '.join(str(error).split())}"


def _file(store: Path, trial: Trial) -> Path:
    """Named after all that decides the answers, in case the run's config has been edited."""
    inputs = trial.inputs
    split = trial.inputs.split
    named = trial.keys, split.draw, trial.method, inputs.columns, split.seed
    digest = hashlib.sha256(repr(named).encode() + split.pool.tobytes() + split.test.tobytes())
    return store / f"{digest.hexdigest()[:20]}.npz"


def _load(path: Path) -> TrialPredictions | None:
    """None for a trial that has not ended, or whose file a power cut left incomplete."""
    with (
        suppress(FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile),
        np.load(path) as kept,
    ):
        return TrialPredictions(kept["stage"], kept["probabilities"], float(kept["seconds"]))
    return None
