import io
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import mkdtemp
from textwrap import dedent
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from matchad.cli.main import main
from matchad.cohort.arrays import cohort_of
from matchad.cohort.simulate.table import simulate_table
from matchad.settings import FitSettings
from matchad.training.datamodule import CohortDataModule

# The tables are tiny, and one thread does not slow to a crawl on a busy machine.
torch.set_num_threads(1)

QUICK = {
    "matchad": {"rounds": 2, "steps": 5},
    "dssl": {"rounds": 2, "steps": 25, "batch_size": 32, "learning_rate": 0.01},
    "paper": {"pretrain_epochs": 3, "rounds": 2},
}


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(autouse=True)
def scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture(params=list(QUICK))
def quick(request):
    """Each kind of method, with few enough steps for a test of anything but accuracy."""
    return {"method": request.param, "settings": QUICK[request.param]}


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


@pytest.fixture
def table():
    """200 simulated subjects, half of them labelled, with text columns and gaps."""
    return simulate_table(200, seed=0, labelled=0.5)


@pytest.fixture
def xy(table):
    return table.drop(columns=["id", "label"]), table["label"]


@pytest.fixture(scope="session")
def staged():
    """Draws ten features around 100, and stages from 0 to 2 that raise the first four."""

    def draw(n, seed=0, effect=1.0, shares=(0.4, 0.35, 0.25)):
        rng = np.random.default_rng(seed)
        y = rng.choice(3, n, p=shares)
        x = rng.normal(size=(n, 10)) + effect * y[:, None] * (np.arange(10) < 4)
        return pd.DataFrame(100 + 10 * x).add_prefix("f").round(2), y

    return draw


@pytest.fixture(scope="session")
def followed():
    """Draws five visits of each person: features, stages from 0 to 2, people and years.

    The features see only part of what decides a person's stage, and the rest of it lasts.
    """

    def draw(n, seed=0):
        rng = np.random.default_rng(seed)
        people, visit = np.divmod(np.arange(5 * n), 5)
        years = visit + (visit > 0) * rng.uniform(-0.2, 0.2, 5 * n)
        seen, unseen = rng.normal(size=(2, n))[:, people]
        disease = seen + years * rng.uniform(0, 0.3, n)[people]
        x = rng.normal(size=(n, 8))[people] + rng.normal(0, 0.7, (5 * n, 8))
        x[:, :4] += disease[:, None]
        y = np.digitize(disease + 0.9 * unseen + rng.normal(0, 0.25, 5 * n), [0, 1.2])
        return pd.DataFrame(x).add_prefix("f"), y, people, years

    return draw


@pytest.fixture
def data_for(xy):
    """Builds a DataModule of ``xy`` for the CPU, from a method and its settings."""

    def build(method="matchad", **model):
        settings = FitSettings(method=method, model=model, trainer={"accelerator": "cpu"})
        return CohortDataModule(cohort_of(*xy), settings)

    return build


@pytest.fixture
def prepare(cli):
    """Writes the files into a folder, and returns what ``matchad prepare`` makes of it."""

    def run(files, *options):
        folder = Path(mkdtemp(dir="."))
        for name, content in files.items():
            (folder / name).write_bytes(
                content if isinstance(content, bytes) else dedent(content).lstrip().encode()
            )
        result = cli("prepare", folder, "--out", "prepared.csv", *options)
        if result.code == 0:
            result.table = pd.read_csv("prepared.csv", dtype={"id": str, "subject": str}).set_index(
                "id"
            )
        return result

    return run


@pytest.fixture(scope="session")
def cli():
    """Runs a command line in this process.

    To be quick, a new run gets ``--no-report`` unless ``report`` is set, and ``train`` gets two
    rounds of three steps. With ``full``, the command runs as it is given.
    """

    def run(*arguments, full=False, report=False):
        arguments = [str(argument) for argument in arguments]
        full = full or "--resume" in arguments
        if arguments[0] == "train" and not full:
            arguments[1:1] = ["--model.rounds", "2", "--model.steps", "3"]
        if arguments[0] in ("train", "evaluate") and not (full or report):
            arguments.insert(1, "--no-report")
        out, err = io.StringIO(), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err):
            code = main(arguments)
        return SimpleNamespace(code=code, out=out.getvalue(), err=err.getvalue())

    return run
