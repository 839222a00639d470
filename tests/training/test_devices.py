"""Training keeps CUDA's rules about devices, and a run stays on the kind that it began on."""

from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from fake_gpu import FakeGenerator, FakeGPU, fake_trainer
from pytorch_lightning import Callback
from pytorch_lightning.strategies import SingleDeviceStrategy

from matchad import MatchAD, module_for
from matchad.cli.progress import Progress
from matchad.cohort.simulate.table import simulate_table
from matchad.crossfit.distributed import DistributedContext
from matchad.crossfit.outputs import propagate_members
from matchad.nn.graph import KNNGraph, Propagation
from matchad.settings import METHODS
from matchad.training.fit import fit

FAMILIES = ["matchad", "paper", "dssl"]


@pytest.fixture
def fake_gpu(monkeypatch):
    @contextmanager
    def block():
        with monkeypatch.context() as patch, FakeGPU() as device:
            patch.setattr("matchad.training.trainer.Trainer", fake_trainer)
            patch.setattr(torch, "Generator", FakeGenerator)
            yield device

    return block


def options(method):
    return ["--method", method, *["--model.pretrain_epochs", 1] * (method == "paper")]


def interrupt(self, trainer, *_):
    if trainer.current_epoch == 1:
        raise KeyboardInterrupt


def test_the_fake_gpu_refuses_what_cuda_refuses(fake_gpu):
    with fake_gpu():
        there = torch.ones(2, device="cuda")
        for fault in (
            lambda: there * 2 + torch.ones(2),
            lambda: there.exp().numpy(),
            lambda: torch.ones(2)[there.long()],
            lambda: there.uniform_(generator=torch.Generator()),
        ):
            with pytest.raises(AssertionError):
                fault()
        assert (there.cpu() + torch.ones(2)).numpy().sum() == 4


@pytest.mark.parametrize("method", METHODS)
def test_train_keeps_the_rules(cli, table, fake_gpu, monkeypatch, method):
    table.assign(site=np.arange(200) % 3).to_csv("t.csv", index=False)
    monkeypatch.setattr("matchad.crossfit.data._MAX_MONITORED", 60)
    with fake_gpu() as device:
        result = cli("train", "t.csv", *options(method), report=method in FAMILIES)
    assert result.code == 0 and "on the GPU" in result.out and device.calls > 1000


def test_train_on_visits_keeps_the_rules(cli, fake_gpu):
    assert cli("simulate", "--visits", "--subjects", 80, "--labelled", 0.7).code == 0
    with fake_gpu():
        result = cli("train", "simulated", report=True)
    assert result.code == 0 and "on the GPU" in result.out and "Held-out forecasts" in result.out


@pytest.mark.parametrize("method", METHODS)
def test_a_step_reads_nothing_back(data_for, fake_gpu, method):
    reads = []

    class Count(Callback):
        def on_train_batch_start(self, *_):
            reads.append(-device.reads)

        def on_before_optimizer_step(self, *_):
            reads[-1] += device.reads

    with fake_gpu() as device:
        fit(data_for(method, rounds=1, steps=3), callbacks=[Count()])
    assert set(reads) == {0}


@pytest.mark.parametrize("n", [60, 520])
@pytest.mark.parametrize("symmetric", [True, False])
def test_a_gpu_propagates_all_members_at_once_and_as_a_cpu_does(fake_gpu, generator, n, symmetric):
    z = torch.randn(4, n, 3, generator=generator).double()
    z[:, :20] += 100
    y0 = torch.rand(4, n, 3, generator=generator)
    train_mask = torch.arange(n) == torch.tensor([[0], [30], [1], [31]])
    layers = {"knn": KNNGraph(5, symmetric), "propagation": Propagation(0.5)}
    propagate = partial(propagate_members, **layers, context=DistributedContext())
    expected = propagate(z, y0, train_mask=train_mask)
    with fake_gpu() as device:
        propagate(z[:1].to("cuda"), y0[:1].to("cuda"), train_mask=train_mask[:1].to("cuda"))
        calls_for_one = device.calls
        found = propagate(z.to("cuda"), y0.to("cuda"), train_mask=train_mask.to("cuda"))
        proba = found.uncalibrated_proba.cpu()
    assert device.calls < 2.1 * calls_for_one
    torch.testing.assert_close(proba, expected.uncalibrated_proba)
    assert found.reached.equal(expected.reached) and not found.reached.all()


def test_training_on_screened_features_keeps_the_rules(cli, table, fake_gpu):
    table.to_csv("t.csv", index=False)
    with fake_gpu():
        result = cli("train", "t.csv", "--model.max_inputs", 5, "--adjust", "age", report=True)
    assert result.code == 0 and "on the GPU" in result.out
    assert "of the 5 features with the largest" in next(Path().rglob("report.html")).read_text()


def test_evaluate_keeps_the_rules(cli, table, fake_gpu):
    table.to_csv("t.csv", index=False)
    arguments = "t.csv --methods ablations --protocols graph,unseen --budgets 1 --draws 1 --jobs 1"
    with fake_gpu() as device:
        result = cli("evaluate", *arguments.split(), "--sweep", "k=3", "--model.steps", 1)
    assert result.code == 0 and "failed" not in result.out and device.calls > 1000


@pytest.mark.parametrize("method", FAMILIES)
def test_a_module_can_be_built_where_the_gpu_is_the_default_device(data_for, fake_gpu, method):
    data = data_for(method)
    with fake_gpu(), SingleDeviceStrategy("cuda:0").tensor_init_context():
        assert all(weight.is_cuda for weight in module_for(data).parameters())


@pytest.mark.parametrize("begins_on_gpu", [True, False])
def test_a_run_resumes_on_its_own_kind_of_device_alone(
    cli, table, fake_gpu, monkeypatch, begins_on_gpu
):
    def train(on_gpu, *arguments):
        if not on_gpu:
            return cli("train", *arguments, "--trainer.accelerator", "cpu")
        with fake_gpu():
            return cli("train", *arguments)

    table.to_csv("t.csv", index=False)
    assert train(begins_on_gpu, "t.csv", "--out", "whole").code == 0
    with monkeypatch.context() as patch:
        patch.setattr(Progress, "on_train_batch_start", interrupt)
        assert train(begins_on_gpu, "t.csv", "--out", "run").code == 130
    refused = train(not begins_on_gpu, "--resume", "run")
    assert refused.code == 2 and "draws other random numbers" in refused.err
    assert train(begins_on_gpu, "--resume", "run").code == 0
    assert Path("run/predictions.csv").read_text() == Path("whole/predictions.csv").read_text()


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (torch.OutOfMemoryError("CUDA out of memory. Tried to\nallocate"), "GPU ran out of memory"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"), "GPU ran out of memory"),
        (lambda: torch.empty(2**60, dtype=torch.uint8), "The memory ran out"),
        (lambda: np.empty(2**60, dtype=np.uint8), "The memory ran out"),
    ],
)
def test_running_out_of_memory_is_one_line(cli, table, monkeypatch, error, message):
    def fail(*_):
        raise error() if callable(error) else error

    table.to_csv("t.csv", index=False)
    monkeypatch.setattr(Progress, "on_train_batch_start", fail)
    result = cli("train", "t.csv")
    assert result.code == 1 and message in result.err and result.err.count("\n") == 1


@pytest.mark.gpu
@pytest.mark.parametrize("method", FAMILIES)
def test_a_gpu_learns_as_the_cpu_does_and_repeats_itself(method):
    table = simulate_table(1000, seed=0, labelled=0.5)
    x = table.drop(columns=["id", "label"])
    settings = {"pretrain_epochs": 10} if method == "paper" else {}
    cpu, gpu, again = (
        MatchAD(method, settings=settings, accelerator=where).fit(x, table["label"])
        for where in ("cpu", "gpu", "gpu")
    )
    assert abs(cpu.metrics_["out_of_fold"]["kappa"] - gpu.metrics_["out_of_fold"]["kappa"]) < 0.1
    np.testing.assert_array_equal(gpu.label_distributions_, again.label_distributions_)
    assert not torch.are_deterministic_algorithms_enabled()
    gpu.save("model.ckpt")
    np.testing.assert_array_equal(MatchAD.load("model.ckpt").predict(x), gpu.predict(x))


@pytest.mark.gpu
def test_a_run_begun_on_the_cpu_stays_there_beside_a_gpu(cli, table, monkeypatch):
    table.to_csv("t.csv", index=False)
    with monkeypatch.context() as patch:
        patch.setattr(Progress, "on_train_batch_start", interrupt)
        cli("train", "t.csv", "--out", "run", "--trainer.accelerator", "cpu")
    assert "on the CPU" in cli("train", "--resume", "run", "--trainer.accelerator", "auto").out
