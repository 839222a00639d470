"""Nothing is lost, whatever stops a run."""

import errno
import os
import resource
import signal
import socket
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from unittest.mock import patch

import pytest
import torch

from matchad import InputError
from matchad.cli.progress import Progress
from matchad.cli.stops import resume_line
from matchad.cohort.read import read_cohort
from matchad.files import replacing
from matchad.runs.folder import start_run
from matchad.settings import TrainSettings


@pytest.fixture(autouse=True)
def cohort_file(scratch_directory, table):
    table.to_csv("t.csv", index=False)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def interrupted(cli, monkeypatch, *data):
    def interrupt(self, trainer, *_):
        if trainer.current_epoch == 1:
            raise KeyboardInterrupt

    with monkeypatch.context() as context:
        context.setattr(Progress, "on_train_batch_start", interrupt)
        assert cli("train", *data or ["t.csv"], "--out", "run").code == 130


@contextmanager
def room_for(size):
    """The kernel refuses to grow any file past ``size``, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        with patch.object(sys, "dont_write_bytecode", True):  # or an import would store half a file
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_failed_write_leaves_the_old_file():
    before = files()
    with pytest.raises(KeyboardInterrupt), replacing(Path("t.csv")) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert files() == before


def test_a_replaced_file_keeps_its_links_and_its_permissions():
    Path("t.csv").chmod(0o600)
    (link := Path("link.csv")).symlink_to("t.csv")
    with replacing(link) as file:
        file.write(b"new")
    assert link.is_symlink() and Path("t.csv").read_bytes() == b"new"
    assert link.stat().st_mode & 0o777 == 0o600


def test_a_full_disk_is_named_and_the_run_resumes(cli):
    with room_for(100):
        assert "run/config.yaml: " in cli("train", "t.csv", "--out", "run").err
    with room_for(100_000):
        result = cli("train", "t.csv", "--out", "run")
    assert result.code == 2 and f"run/last.ckpt: {os.strerror(errno.EFBIG)}" in result.err
    assert "--resume run" in result.err and not list(Path("run").glob("*.partial"))
    assert cli("train", "--resume", "run").code == 0

    assert cli("predict", "run", "t.csv").code == 0
    before = files()
    with room_for(1000):
        result = cli("predict", "run", "t.csv")
    assert result.code == 2 and "predictions.csv: " in result.err and files() == before


def test_a_disk_too_full_for_tensorboard_is_named(cli, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("tensorboard.summary.writer.record_writer.RecordWriter.flush", full)
    result = cli("train", "t.csv", "--out", "run")
    assert result.code == 2 and "No space left on device" in result.err


@pytest.mark.parametrize("command", ["train", "evaluate", "prepare"])
def test_an_unwritable_destination_is_refused_before_reading(cli, monkeypatch, command):
    Path("locked").mkdir()
    monkeypatch.setattr(os, "access", lambda path, _: Path(path).name != "locked")  # even for root
    result = cli(command, "t.csv", "--out", "locked/new/out.csv")
    assert (result.code, result.out) == (2, "") and "locked cannot be written to" in result.err


@pytest.mark.parametrize(
    "name",
    [
        "predictions.csv",
        "hparams.yaml",
        "progression.csv",
        "characteristics.csv",
        "prevalence.csv",
        "added_value.csv",
        "severity.csv",
    ],
)
def test_a_run_replaces_no_file_in_its_folder(cli, name):
    Path(name).write_text("mine")
    before = files()
    assert f"already holds {name}" in cli("train", "t.csv", "--out", ".").err and files() == before


def test_runs_that_start_at_once_never_share_a_folder():
    settings = TrainSettings(data="t.csv")
    cohort = read_cohort(settings)

    def start(out):
        try:
            return start_run("train", out, settings, cohort).path
        except InputError:
            return None

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(start, [None] * 8)) - {None}) == 8
        assert list(pool.map(start, [Path("run")] * 8)).count(None) == 7


@pytest.mark.parametrize("part", ["train.analyse", "report.write_csv", "report.render"])
def test_a_failed_report_leaves_the_results(cli, monkeypatch, part):
    monkeypatch.setattr(f"matchad.runs.{part}", lambda *_, **__: 1 / 0)
    result = cli("train", "t.csv", "--out", "run", report=True)
    assert result.code == 1 and "The report failed" in result.err and result.err.count("\n") == 1
    assert len(Path("run/predictions.csv").read_text().splitlines()) == 201
    assert cli("predict", "run", "t.csv").code == 0


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_predictions(cli):
    kill = (
        "import os, sys; from matchad.cli import main, progress;"
        "kill = lambda _, trainer, *rest: trainer.current_epoch and os.kill(os.getpid(), 9);"
        "progress.Progress.on_train_batch_end = kill;"
        "main.run('train t.csv --out run --no-report --model.rounds 2 --model.steps 3'.split())"
    )
    assert subprocess.run([sys.executable, "-c", kill]).returncode == -signal.SIGKILL
    assert Path("run/last.ckpt").exists() and cli("train", "--resume", "run").code == 0
    assert cli("train", "t.csv", "--out", "whole").code == 0
    assert Path("run/predictions.csv").read_text() == Path("whole/predictions.csv").read_text()


def test_resuming_without_one_of_the_files_is_refused(cli, table, monkeypatch):
    Path("data").mkdir()
    table.drop(columns="age").to_csv("data/a.csv", index=False)
    table[["id", "age"]].to_csv("data/b.csv", index=False)
    interrupted(cli, monkeypatch, "data")
    Path("data/b.csv").unlink()
    assert "has changed" in cli("train", "--resume", "run").err


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_a_checkpoint_that_is_not_the_runs_own_is_refused(cli, monkeypatch):
    interrupted(cli, monkeypatch)
    last, config = Path("run/last.ckpt"), Path("run/config.yaml")
    content, raw = torch.load(last, weights_only=True), last.read_bytes()

    def refusal():
        result = cli("train", "--resume", "run")
        assert result.code == 2 and not Path("sprung").exists()
        return result.err

    for other, message in (
        (content | {"loops": Trap()}, "damaged"),
        (content | {"matchad": None}, "no training checkpoint of matchad"),
        (content | {"matchad": {"version": 3}}, "newer matchad"),
        (content | {"matchad": content["matchad"] | {"inputs": []}}, "other data"),
        (content | {"matchad": content["matchad"] | {"processes": 2}}, "other settings"),
    ):
        torch.save(other, last)
        assert message in refusal()
    last.write_bytes(raw[:-100])
    assert "damaged" in refusal()
    last.write_bytes(raw)
    config.write_text(config.read_text().replace("folds: 5", "folds: 3"))
    assert "other settings" in refusal()


def test_an_unfinished_checkpoint_cannot_predict(cli, monkeypatch):
    interrupted(cli, monkeypatch)
    assert "unfinished training" in cli("predict", "run/last.ckpt", "t.csv").err


def test_a_run_with_a_checkpoint_of_version_1_trains_again(cli, monkeypatch):
    interrupted(cli, monkeypatch)
    torch.save({"matchad": {"version": 1}, "state_dict": {}}, "run/last.ckpt")
    assert cli("train", "--resume", "run").code == cli("train", "t.csv", "--out", "whole").code == 0
    assert Path("run/predictions.csv").read_text() == Path("whole/predictions.csv").read_text()


def test_windows_gets_its_own_quotes(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    line = resume_line("train", PureWindowsPath("my runs/version_0"))
    assert line.endswith('--resume "my runs\\version_0"')


def test_a_model_with_changed_bytes_or_objects_is_refused(cli):
    assert cli("train", "t.csv", "--out", "run").code == 0
    raw = bytearray(Path("run/model.ckpt").read_bytes())
    largest = max(zipfile.ZipFile("run/model.ckpt").infolist(), key=lambda own: own.file_size)
    raw[largest.header_offset + 1000] ^= 1
    Path("flipped.ckpt").write_bytes(raw)
    content = torch.load("run/model.ckpt", weights_only=True)
    torch.save(content | {"extra": Trap()}, "trap.ckpt")
    content["model"]["postprocessor"]["calibration"]["inverse_temperature"] = float("nan")
    torch.save(content, "nan.ckpt")
    for name, message in ("flipped", "damaged"), ("trap", "damaged"), ("nan", "not numbers"):
        result = cli("predict", f"{name}.ckpt", "t.csv")
        assert result.code == 2 and message in result.err
    assert not Path("sprung").exists() and not Path("predictions.csv").exists()


def test_no_command_opens_a_socket(cli, monkeypatch):
    opened = []
    monkeypatch.setattr(socket.socket, "__init__", lambda *arguments, **_: opened.append(arguments))
    comparison = [
        "--methods",
        "knn",
        "--draws",
        1,
        "--budgets",
        30,
        "--jobs",
        1,
        "--feature-sets",
        "all",
    ]
    assert cli("train", "t.csv", "--out", "run", report=True).code == 0
    assert cli("evaluate", "t.csv", *comparison).code == cli("predict", "run", "t.csv").code == 0
    assert not opened


def test_git_ignores_a_run_wherever_it_is(cli):
    subprocess.run(["git", "init", "--quiet"], check=True)
    assert cli("train", "t.csv", "--out", "results/first").code == 0
    assert subprocess.check_output(["git", "status", "--short"]) == b"?? t.csv\n"
