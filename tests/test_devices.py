"""Devices and processes. The meta device stands in for a GPU: it mixes with no other device, and
has no values to read back."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch

from matchad import MatchAD
from matchad.cohort.arrays import cohort_of
from matchad.cohort.simulate.table import simulate_table
from matchad.settings import METHODS, FitSettings
from matchad.training.datamodule import Batch, CohortDataModule
from matchad.training.fit import module_for

FAMILIES = ["matchad", "paper", "dssl"]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")


def ready(xy, method):
    data = CohortDataModule(cohort_of(*xy), FitSettings(method=method))
    data.setup("fit")
    module = module_for(data)
    module.configure_model()
    module.on_train_epoch_start()
    return module, data.batches(module.parts.pretrain_epochs)[0]


def terms(module, batch):
    return module.joint_terms(batch) if hasattr(module, "joint_terms") else module.terms(batch, 0)


@pytest.mark.parametrize("method", METHODS)
def test_a_step_makes_no_tensor_on_the_default_device(xy, method):
    module, batch = ready(xy, method)
    with torch.device("meta"):
        found = terms(module, batch)
    assert all(term.device.type == "cpu" for term in found.values())


def on_meta(fields):
    moved = {name: own.to("meta") for name, own in vars(fields).items() if torch.is_tensor(own)}
    return replace(fields, **moved)


@pytest.mark.parametrize("method", METHODS)
def test_a_step_reads_nothing_back_from_its_device(xy, method):
    module, batch = ready(xy, method)
    data = module.to("meta").data
    data.prepared, data.views = on_meta(data.prepared), on_meta(data.views)
    if hasattr(module, "augment"):
        module.augment, module.items = on_meta(module.augment), module.items.to("meta")
    for _ in range(2):  # LaSSL's second step uses its first
        found = terms(module, Batch(batch.rows.to("meta"), batch.labelled))
        sum(term.sum() for term in found.values()).backward()
    assert all(term.is_meta for term in found.values())


@pytest.mark.parametrize("method", FAMILIES)
def test_setting_up_makes_no_tensor_on_the_default_device(xy, method):
    data = CohortDataModule(cohort_of(*xy), FitSettings(method=method))
    with torch.device("meta"):
        data.setup("fit")
        batch = data.batches(0)[0]
    assert data.inputs(batch.rows).isfinite().all() and data.views.seeds.isfinite().all()


def test_a_run_begun_on_a_gpu_resumes_and_predicts_on_a_cpu(cli, table, monkeypatch):
    table.to_csv("t.csv", index=False)
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:0")
        assert cli("train", "t.csv", "--out", "run").code == 0
    assert b"cuda:0" in Path("run/last.ckpt").read_bytes()
    assert cli("predict", "run", "t.csv").code == 0
    before = Path("run/predictions.csv").read_text()
    Path("run/metrics.json").unlink()
    assert cli("train", "--resume", "run", full=True).code == 0
    assert Path("run/predictions.csv").read_text() == before


@pytest.mark.skipif(not torch.cuda.is_available(), reason="takes a GPU")
@pytest.mark.parametrize("method", FAMILIES)
def test_a_gpu_learns_as_the_cpu_does(method):
    table = simulate_table(1000, seed=0, labelled=0.5)
    x, y = table.drop(columns=["id", "label"]), table["label"]
    cpu, gpu = (MatchAD(method, accelerator=where).fit(x, y) for where in ("cpu", "gpu"))
    assert abs(cpu.metrics_["out_of_fold"]["kappa"] - gpu.metrics_["out_of_fold"]["kappa"]) < 0.1
    gpu.save("model.ckpt")
    np.testing.assert_array_equal(MatchAD.load("model.ckpt").predict(x), gpu.predict(x))


@on_linux
def test_two_processes_reach_the_kappa_of_one(cli):
    simulate_table(1600, seed=0, labelled=1).assign(site=np.arange(1600) % 3).to_csv(
        "t.csv", index=False
    )
    options = ["t.csv", "--keep-labels", "200", "--no-report", "--model.rounds", "2"]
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
