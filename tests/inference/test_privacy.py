"""A saved model, a report and a log give away no subject."""

import gzip
from pathlib import Path

import numpy as np
import pytest
import torch

from matchad import MatchAD
from matchad.cohort.simulate.table import simulate_table
from matchad.prior.forest import fit_forest
from matchad.prior.pooled import random_fourier_features
from matchad.settings import METHODS

BRIEF = {"rounds": 1, "steps": 5, "folds": 2}


def tensors(value):
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors(item)


@pytest.mark.parametrize("method", METHODS)
def test_no_shared_file_holds_a_subjects_id_or_row(cli, method):
    table = simulate_table(211, seed=0, labelled=0.5).drop(columns=["sex", "apoe"])
    table["remark"] = "private-" + table["id"]
    table["clinic"] = ["north", "south"] * 105 + ["private-clinic"]
    table.drop(columns="age").to_csv("cohort.csv", index=False)
    table[["id", "age"]][1:].to_csv("ages.csv", index=False)
    options = ["--method", method, *["--model.pretrain_epochs", 2] * (method == "paper")]
    assert cli("train", "cohort.csv", "ages.csv", "--out", "run", *options, report=True).code == 0

    per_subject = {"predictions", "displacement", "reasons", "step_1", "step_2"}
    for path in (path for path in Path("run").rglob("*.*") if path.stem not in per_subject):
        assert b"sim0-" not in path.read_bytes() and b"private-" not in path.read_bytes(), path
    model = MatchAD.load("run/model.ckpt").model_
    prepared = model.preprocessor(model.schema.transform(table).frame).x
    z = model.embed(table)
    for name in "model.ckpt", "last.ckpt":
        for tensor in tensors(torch.load(f"run/{name}", weights_only=True)):
            assert 211 not in tensor.shape
            assert tensor.untyped_storage().nbytes() == tensor.nbytes  # no hidden remainder
    *_, imputer, scaler, _ = model.preprocessor.steps
    donors = scaler(imputer.donors.double())
    assert torch.cdist(donors, prepared).min() > 0.5
    assert torch.cdist(model.landmarks.embedding.double(), z).min() > 0.01


def test_an_adapted_model_holds_no_id_or_row_of_its_cohort(staged):
    x, y = staged(211, seed=1)
    lone = np.flatnonzero(y == 2)[0]
    given = np.where((np.arange(211) < 23) & (y < 2) | (np.arange(211) == lone), y, -1)
    stored = MatchAD(settings=BRIEF).fit(*staged(200))
    local = stored.adapt(x, given, [f"private-{i}" for i in range(211)])
    local.save("local.ckpt")

    assert b"private-" not in Path("local.ckpt").read_bytes()
    rows = local.model_.preprocessor(x).x.double()
    for tensor in tensors(torch.load("local.ckpt", weights_only=True)):
        assert not {211, (given >= 0).sum()} & set(tensor.shape)
        if tensor.shape[-1:] == rows.shape[1:] and tensor.numel():
            vectors = tensor.reshape(-1, rows.shape[1])
            assert errors(rows, vectors).min() > 0.1
            assert errors(torch.tensor(x.to_numpy()), vectors).min() > 1


def test_under_five_subjects_there_are_no_landmarks(quick):
    x = np.random.default_rng(0).normal(size=(20, 3))
    model = MatchAD(**quick).fit(x, np.arange(20) % 2, groups=np.arange(20) // 5)
    assert (
        len(model.model_.landmarks.embedding)
        == len(model.model_.preprocessor.steps[-3].donors)
        == 0
    )
    np.testing.assert_allclose(model.predict_proba([[0, np.nan, 1]]).sum(), 1)


def rows_and_landmarks(model, x):
    """The rows of ``x`` and the imputer's landmarks, as the networks take them."""
    *_, imputer, scaler, _ = model.preprocessor.steps
    rows = model.preprocessor(model.schema.transform(x).frame).x
    return rows, scaler(imputer.donors.double())


def errors(rows, guesses):
    """For each row, the root mean squared error of the best guess."""
    return torch.cdist(rows, guesses.double()).amin(1) / rows.shape[1] ** 0.5


def invert_kernel(model, stage, n_rows, n_steps=600):
    """Fit the rows whose random features, summed, give the kernel model's weights."""
    prior = model.classifier.prior
    weights = model.supervised_steps[0].weights[0]
    target = prior.kernel.weights[:, stage, None]
    pitch = prior.frequencies.abs().sum(0)
    start = torch.randn(n_rows, len(weights), generator=torch.Generator().manual_seed(0))
    guesses = (0.3 * start).requires_grad_()
    optimizer = torch.optim.Adam([guesses])
    for progress in np.arange(n_steps) / n_steps:
        optimizer.param_groups[0]["lr"] = 0.1 * (1 - progress)
        is_slow = (pitch <= pitch.quantile(min(0.98, 0.3 + progress))).repeat(2)
        basis = random_fourier_features(guesses * weights, prior.frequencies).T[is_slow]
        fitted = basis @ torch.linalg.lstsq(basis.detach(), target[is_slow]).solution
        optimizer.zero_grad()
        ((fitted - target[is_slow]).square().sum() / target.square().sum()).backward()
        optimizer.step()
    return guesses.detach()


@pytest.fixture
def grown_on(monkeypatch):
    """The rows that each saved forest was grown on."""
    seen = []

    def spy(x, *arguments, **options):
        seen.append(x.cpu())
        return fit_forest(x, *arguments, **options)

    monkeypatch.setattr("matchad.prior.condensed.fit_forest", spy)
    return seen


def test_the_kernel_model_gives_back_no_labelled_row(staged):
    x, y = staged(600)
    given = np.where(np.arange(600) < 40, y, -1)
    model = MatchAD(settings=BRIEF).fit(x, given).model_
    rows, landmarks = rows_and_landmarks(model, x[given == 2])
    found = errors(rows, invert_kernel(model, 2, len(rows)))
    assert found.mean() > errors(rows, landmarks).mean() and found.min() > 0.3


def test_the_saved_forest_was_grown_on_no_subjects_row(staged, grown_on):
    x, y = staged(100)
    model = MatchAD(settings=BRIEF).fit(x, y).model_
    rows, _ = rows_and_landmarks(model, x)
    (swapped,) = grown_on
    unweighted = swapped / model.supervised_steps[0].weights[0]
    n_shared_values = torch.isclose(rows[:, None], unweighted.double(), atol=1e-4).sum(2)
    assert n_shared_values.sum(1).min() >= 10  # every value is there
    assert n_shared_values.amax(1).float().mean() < 4.5  # but no row holds half of a subject's


@pytest.mark.parametrize("seed", range(3))
def test_no_stored_part_describes_the_only_subject_of_a_stage(staged, grown_on, seed):
    x, y = staged(60, seed, shares=(0.5, 0.5, 0))
    y[0] = 2
    x.iloc[0] += 15 * np.random.default_rng(seed).choice([-1, 1], 10)
    model = MatchAD(settings=BRIEF).fit(x, y).model_
    row, landmarks = rows_and_landmarks(model, x[:1])
    slopes = model.classifier.prior.linear.weights.T * model.supervised_steps[0].weights
    direction = torch.nn.functional.normalize(slopes.double())
    guesses = {
        "kernel": invert_kernel(model, 2, 1, 200),
        "stage means": model.domain.stage_means,
        "linear weights": direction @ row.T * direction,  # at the length that suits it best
        "case mix": model.case_mix.stage_offsets,
    }
    floor = 0.9 * errors(row, landmarks).item()
    assert {name for name, guess in guesses.items() if errors(row, guess) < floor} == set()
    # The forest knows the subject as a landmark, and in no other way.
    unweighted = grown_on[0] / model.supervised_steps[0].weights
    assert (errors(unweighted.double(), landmarks) < 1e-3).sum() == 1


def test_a_column_that_two_subjects_have_leaves_no_trace(staged):
    x, y = staged(15)
    x.loc[:1, "viral_load"] = [12345.6, 23456.7]
    assert "viral_load" not in MatchAD(settings=BRIEF).fit(x, y).model_.schema.columns


def test_no_column_statistic_is_one_subjects_value(staged):
    x, y = staged(41)
    x += np.random.default_rng(0).random(x.shape)
    x.loc[6:, "f9"] = np.nan
    x["dose"] = np.r_[77.7, np.zeros(40)]
    MatchAD(settings=BRIEF).fit(x, y).save("model.ckpt")
    content = torch.load("model.ckpt", weights_only=True)["model"]
    stored = torch.cat([values.double().flatten() for values in tensors(content["preprocessor"])])
    own = torch.tensor(x.to_numpy()).flatten()
    assert not torch.isclose(stored[:, None], own[own > 0], rtol=1e-9).any()
    assert "dose" not in content["schema"]["columns"]


@pytest.mark.parametrize("n", [19, 20])
def test_a_model_of_a_tiny_cohort_says_that_it_must_not_be_shared(cli, staged, n):
    x, y = staged(n)
    x.assign(label=y).to_csv("t.csv", index=False)
    outputs = [cli("train", "t.csv", "--out", "run").out, cli("predict", "run", "t.csv").out]
    outputs.append(" ".join(MatchAD.load("run").notes_))
    assert ["Do not share this model" in output for output in outputs] == [n < 20] * 3


def test_a_model_of_format_1_says_so_even_when_saved_again():
    stored = Path(__file__).parents[1] / "models/1/matchad.ckpt.gz"
    Path("old.ckpt").write_bytes(gzip.decompress(stored.read_bytes()))
    with pytest.warns(UserWarning, match="Do not share"):
        MatchAD.load("old.ckpt").save("new.ckpt")
    assert "Do not share" in MatchAD.load("new.ckpt").notes_[0]
