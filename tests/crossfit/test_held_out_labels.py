"""No score comes from a label that shaped the model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from matchad import MatchAD
from matchad.cohort.cohort import build_cohort
from matchad.cohort.simulate.table import simulate_table
from matchad.cohort.table import Table
from matchad.crossfit.postprocess import cross_fit_postprocessor
from matchad.settings import FitSettings
from matchad.training.datamodule import CohortDataModule
from matchad.training.devices import repeatable
from matchad.training.fit import fit, module_for
from matchad.training.trainer import run_trainer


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
    grouped, leaky = (
        MatchAD(**quick).fit(x, y, groups).metrics_ for groups in (person, np.arange(1000))
    )
    assert abs(grouped["out_of_fold"]["kappa"]) < 0.2  # chance has a standard deviation near 0.08
    assert leaky["out_of_fold"]["kappa"] > 0.5


def test_changing_masked_labels_changes_no_prediction(xy, quick):
    data = CohortDataModule(build_cohort(Table.of(*xy)), settings_of(quick, keep_labels=0.5))
    labels = data.cohort.labels
    masked = data.folds.held_out(labels)["masked"]
    changed = replace(data.cohort, labels=np.where(masked, (labels + 1) % 3, labels))
    before = fit(data)
    after = fit(CohortDataModule(changed, data.settings, data.folds))
    pd.testing.assert_frame_equal(
        before.predictions.table(), after.predictions.table(), check_exact=True
    )
    assert before.scores["masked"] != after.scores["masked"]


def uncalibrated_proba(data):
    with repeatable(data.settings.trainer):
        run_trainer(module := module_for(data), data)
        return module.transduction.outputs.uncalibrated_proba


def with_fold_relabelled(folds, fold):
    return replace(folds, labels=np.where(folds.fold == fold, (folds.labels + 1) % 3, folds.labels))


def test_a_subjects_own_label_never_reaches_their_raw_probabilities(xy, quick):
    data = CohortDataModule(build_cohort(Table.of(*xy)), settings_of(quick))
    relabelled = CohortDataModule(data.cohort, data.settings, with_fold_relabelled(data.folds, 2))
    before = uncalibrated_proba(data)
    after = uncalibrated_proba(relabelled)
    assert torch.equal(before[2], after[2])
    for member in 0, -1:  # the labels do train every other model
        assert not torch.allclose(before[member], after[member])


def test_a_folds_calibration_decision_and_sets_are_fitted_without_its_labels(xy, quick):
    data = CohortDataModule(build_cohort(Table.of(*xy)), settings_of(quick))
    own = data.folds.fold == 2
    proba = uncalibrated_proba(data)
    changed = replace(data.training_data, folds=with_fold_relabelled(data.folds, 2))
    before, after = (
        cross_fit_postprocessor(proba, training_data, data.settings.model).predictions
        for training_data in (data.training_data, changed)
    )
    for first, second in zip(before, after, strict=True):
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
