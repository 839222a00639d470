"""A saved model, a report and a log give away no subject."""

from pathlib import Path

import numpy as np
import pytest
import torch

from matchad import MatchAD
from matchad.cohort.simulate.table import simulate_table
from matchad.settings import METHODS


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


def test_under_five_subjects_there_are_no_landmarks(quick):
    x = np.random.default_rng(0).normal(size=(20, 3))
    model = MatchAD(**quick).fit(x, np.arange(20) % 2, groups=np.arange(20) // 5)
    assert (
        len(model.model_.landmarks.embedding)
        == len(model.model_.preprocessor.steps[-3].donors)
        == 0
    )
    np.testing.assert_allclose(model.predict_proba([[0, np.nan, 1]]).sum(), 1)
