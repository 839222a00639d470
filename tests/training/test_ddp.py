"""Training as several processes."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

from matchad.cohort.simulate.table import simulate_table

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")


@on_linux
@pytest.mark.slow
def test_two_processes_reach_the_kappa_of_one(cli):
    simulate_table(1600, seed=0, labelled=1).assign(site=np.arange(1600) % 3).to_csv(
        "t.csv", index=False
    )
    options = ["t.csv", "--keep-labels", "200", "--no-report", "--model.rounds", "2"]
    options += ["--trainer.accelerator", "cpu"]
    assert cli("train", *options, full=True).code == 0
    command = [sys.executable, "-m", "matchad", "train", *options, "--trainer.devices", "2"]
    done = subprocess.run(
        command, env=os.environ | LOOPBACK, check=True, capture_output=True, timeout=240
    )

    one, two = sorted(Path("lightning_logs").iterdir())
    assert done.stdout.count(b"Read t.csv") == 1 and not done.stderr
    assert len({own.name.split(".")[-2] for own in two.glob("events.*")}) == 1  # the process id
    scores = [json.loads((run / "metrics.json").read_text()) for run in (one, two)]
    for name in "masked", "out_of_fold", "sites_held_out":
        assert scores[1][name]["kappa"] == pytest.approx(scores[0][name]["kappa"], abs=0.02)
    assert scores[1]["masked"]["kappa"] > 0.35
    alone, shared = (pd.read_csv(run / "predictions.csv") for run in (one, two))
    assert len(shared) == 1600 and not alone.equals(shared)  # the second process drew batches too


@on_linux
@pytest.mark.slow
@pytest.mark.parametrize(("stopped", "code"), [("first", 143), ("second", 1)])
def test_stopping_one_process_ends_both(table, stopped, code):
    table.to_csv("t.csv", index=False)
    options = "t.csv --out run --model.rounds 9999 --trainer.devices 2 --trainer.accelerator cpu"
    command = [sys.executable, "-m", "matchad", "train", *options.split()]
    first = subprocess.Popen(command, env=os.environ | LOOPBACK, stderr=subprocess.PIPE, text=True)
    try:
        while first.poll() is None and not Path("run/last.ckpt").exists():
            time.sleep(0.1)
        (second,) = psutil.Process(first.pid).children()
        (first if stopped == "first" else second).send_signal(signal.SIGTERM)
        said = first.communicate(timeout=60)[1]  # it returns once neither holds the pipe
    finally:
        first.kill()
    assert first.returncode == code and "--resume run" in said and "Traceback" not in said


def test_torchrun_and_the_options_must_agree(cli, monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "none")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "torchrun started 2 processes" in cli("train").err
