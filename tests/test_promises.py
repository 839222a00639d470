"""No score from a label that shaped the model; no subject in a saved model."""

import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from matchad import MatchAD
from matchad.cohort.cohort import build_cohort
from matchad.cohort.simulate.table import simulate_table
from matchad.cohort.table import Table
from matchad.settings import METHODS, FitSettings
from matchad.training.datamodule import CohortDataModule
from matchad.training.fit import fit
from matchad.training.verdicts import judge


def settings_of(quick, **more):
    return FitSettings(method=quick["method"], model=quick["settings"], **more)


@pytest.mark.parametrize(("method", "model"), [("matchad", {}), ("paper", {"pretrain_epochs": 5})])
def test_shuffled_labels_give_kappa_near_zero(method, model):
    table = simulate_table(800, seed=0, labelled=1)
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(800, 150))).add_prefix("noise")
    x = table.drop(columns=["id", "label"]).join(noise)
    cohort = build_cohort(Table.of(x, table["label"].sample(frac=1, random_state=0)))
    result = fit(CohortDataModule(cohort, FitSettings(method=method, model=model, keep_labels=0.5)))
    assert abs(result.scores["out_of_fold"].kappa) < 0.1
    assert abs(result.scores["masked"].kappa) < 0.1


@pytest.mark.parametrize("quick", ["matchad", "paper"], indirect=True)
def test_visits_of_one_person_cannot_vouch_for_each_other(quick):
    rng = np.random.default_rng(0)
    person = np.arange(200).repeat(5)
    x = rng.normal(size=(200, 20))[person] + rng.normal(0, 0.01, (1000, 20))
    y = rng.integers(2, size=200)[person]
    grouped, leaky = (MatchAD(**quick).fit(x, y, groups).metrics_ for groups in (person, None))
    assert abs(grouped["out_of_fold"]["kappa"]) < 0.2  # chance has a standard deviation near 0.08
    assert leaky["out_of_fold"]["kappa"] > 0.5


def test_changing_masked_labels_changes_no_prediction(xy, quick):
    data = CohortDataModule(build_cohort(Table.of(*xy)), settings_of(quick, keep_labels=0.5))
    changed, labels = copy.copy(data), data.cohort.labels
    changed.cohort = replace(
        data.cohort, labels=np.where(data.held_out["masked"], (labels + 1) % 3, labels)
    )
    before, after = fit(data), fit(changed)
    pd.testing.assert_frame_equal(
        before.predictions.table(), after.predictions.table(), check_exact=True
    )
    assert before.scores["masked"] != after.scores["masked"]


def test_a_subjects_own_label_never_reaches_their_raw_probabilities(xy, quick):
    data = CohortDataModule(build_cohort(Table.of(*xy)), settings_of(quick))
    own, labels = data.folds == 2, data.labels
    relabelled = replace(data.cohort, labels=np.where(own, (labels + 1) % 3, labels))
    before = fit(data).staging.raw
    after = fit(CohortDataModule(relabelled, data.settings, data.folds)).staging.raw
    assert torch.equal(before[2], after[2])
    for member in 0, -1:  # the labels do train every other model
        assert not torch.allclose(before[member], after[member])


def test_a_folds_calibration_decision_and_sets_are_fitted_without_its_labels(xy, quick):
    data = CohortDataModule(build_cohort(Table.of(*xy)), settings_of(quick))
    own, raw = data.folds == 2, fit(data).staging.raw
    before = judge(raw, data, data.settings.model).verdict
    data.labels = np.where(own, (data.labels + 1) % 3, data.labels)
    after = judge(raw, data, data.settings.model).verdict
    for first, second in zip(vars(before).values(), vars(after).values(), strict=True):
        assert torch.equal(first[own], second[own])
    assert not torch.equal(before.sets[~own], after.sets[~own])


def test_one_subject_alone_gets_the_same_answer_as_in_a_batch(xy, quick):
    model = MatchAD(**quick).fit(*xy)
    new = simulate_table(25, seed=5, labelled=0)
    alone = pd.concat([model.predict_table(new.iloc[[i]]) for i in range(25)])
    pd.testing.assert_frame_equal(alone, model.predict_table(new), atol=1e-9, rtol=0)


def test_the_seed_decides_the_output(xy, quick):
    first, again, other = (MatchAD(**quick, random_state=s).fit(*xy) for s in (1, 1, 2))
    pd.testing.assert_frame_equal(first.predictions_, again.predictions_, check_exact=True)
    np.testing.assert_array_equal(first.predict_proba(xy[0]), again.predict_proba(xy[0]))
    assert not np.allclose(first.label_distributions_, other.label_distributions_)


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
    prepared = model.pipeline(model.schema.conform(table).frame).x
    z = model.weights.read(model.network, prepared, 3)[0]
    for name in "model.ckpt", "last.ckpt":
        for tensor in tensors(torch.load(f"run/{name}", weights_only=True)):
            assert 211 not in tensor.shape
            assert tensor.untyped_storage().nbytes() == tensor.nbytes  # no hidden remainder
    donors = model.pipeline.after(model.pipeline.donors.double())
    assert torch.cdist(donors, prepared).min() > 0.5
    assert torch.cdist(model.landmarks.embedding.double(), z).min() > 0.01


def test_under_five_subjects_there_are_no_landmarks(quick):
    x = np.random.default_rng(0).normal(size=(20, 3))
    model = MatchAD(**quick).fit(x, np.arange(20) % 2, groups=np.arange(20) // 5)
    assert len(model.model_.landmarks.embedding) == len(model.model_.pipeline.donors) == 0
    np.testing.assert_allclose(model.predict_proba([[0, np.nan, 1]]).sum(), 1)
