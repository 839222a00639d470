"""The networks of a wide table take its weightiest features."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from matchad import MatchAD, MatchADModule, conclude, module_for
from matchad.cohort.arrays import cohort_of
from matchad.features.supervised import apply_steps
from matchad.settings import FitSettings
from matchad.settings.model import MatchADSettings
from matchad.training.datamodule import CohortDataModule
from matchad.training.trainer import run_trainer


@pytest.fixture
def wide(staged):
    """The stage raises the last four of 51 features. Half of the rows are labelled."""
    x, y = staged(160, effect=2.0)
    rng = np.random.default_rng(1)
    noise = pd.DataFrame(rng.normal(size=(160, 40))).add_prefix("noise")
    age = rng.normal(70, 8, 160)
    x = noise.assign(age=age).join(x.iloc[:, ::-1].add(age, axis=0))
    return x, np.where(np.arange(160) < 80, y, -1)


def data_of(wide, adjust=(), **model):
    model = {"rounds": 1, "steps": 2} | model
    settings = FitSettings(model=model, adjust=adjust, trainer={"accelerator": "cpu"})
    return CohortDataModule(cohort_of(*wide), settings)


@pytest.mark.parametrize("adjust", [(), ("age",)])
@pytest.mark.parametrize("n_inputs", [4, 50])
def test_the_inputs_are_the_weightiest_columns_of_all_features(wide, adjust, n_inputs):
    data = data_of(wide, adjust, max_inputs=n_inputs).training_data
    selected = data.screening.selected
    assert all({47, 48, 49, 50} <= set(member.tolist()) for member in selected)
    everything = apply_steps(data.supervised_steps, data.preprocessed.x.expand(6, -1, -1))
    found = data.inputs(torch.arange(160).expand(6, -1))
    torch.testing.assert_close(found, everything.take_along_dim(selected[:, None], dim=2))


def test_a_folds_labels_do_not_choose_its_members_features(wide):
    x, y = wide
    data = data_of(wide, max_inputs=12)
    changed = np.where(data.folds.fold == 0, (y + 1) % 3, y)
    folds = type(data.folds).of(changed, data.folds.fold)
    other = CohortDataModule(cohort_of(x, changed), data.settings, folds)
    before, after = (each.training_data.screening.selected for each in (data, other))
    assert before[0].equal(after[0]) and not before[1:].equal(after[1:])


def test_a_saved_model_embeds_as_training_did_and_its_prior_reads_every_feature(wide):
    data = data_of(wide, ("age",), max_inputs=12)
    module = module_for(data)
    run_trainer(module, data)
    result = conclude(module)
    assert any("the 12 weightiest of 51 features" in note.sentence() for note in result.notes)
    estimator = MatchAD()
    estimator._adopt(result.model)
    estimator.save("model.ckpt")
    loaded = MatchAD.load("model.ckpt")
    np.testing.assert_allclose(loaded.transform(wide[0]), result.embeddings[-1], atol=1e-4)
    assert len(loaded.model_.classifier.prior.linear.weights) == 51
    assert MatchADModule.load_from_checkpoint("model.ckpt").n_inputs == 12


@pytest.mark.parametrize("model", [{"pretrain_epochs": 1}, {"feature_weights": False}])
def test_without_weights_or_with_pretraining_the_networks_take_all_features(wide, model):
    data = data_of(wide, max_inputs=12, **model)
    module = module_for(data)
    run_trainer(module, data)
    assert module.n_inputs == 51 and data.training_data.screening is None


def test_a_wide_model_of_format_1_keeps_all_of_its_inputs(monkeypatch):
    stored = Path(__file__).parents[1] / "models/1/matchad.ckpt.gz"
    Path("model.ckpt").write_bytes(gzip.decompress(stored.read_bytes()))
    n_features = MatchADModule.load_from_checkpoint("model.ckpt").n_inputs
    narrow = MatchADSettings(max_inputs=2)
    monkeypatch.setattr("matchad.inference.migrations.MatchADSettings", lambda: narrow)
    assert MatchAD.load("model.ckpt").settings["max_inputs"] == n_features > 2
