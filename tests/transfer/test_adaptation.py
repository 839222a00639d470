import gzip
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score

from matchad import MatchAD
from matchad.analysis.shapley import explain
from matchad.cohort.arrays import new_visits
from matchad.errors import InputError
from matchad.inference.forecasts import forecast
from matchad.inference.model_file import load_model, model_entries, save_model
from matchad.transfer import adaptation
from matchad.transfer.adaptation import adapt

SETTINGS = {"rounds": 2, "steps": 5}


@pytest.fixture(scope="module")
def stored(staged):
    x, y = staged(400)
    return MatchAD(settings=SETTINGS).fit(x.assign(sex=np.arange(400) % 2), y).model_


@pytest.fixture(scope="module")
def cohort(staged):
    def draw(n=400, **options):
        x, y = staged(n, seed=1, **options)
        return x.assign(sex=np.arange(n) % 2), y

    return draw


def first(y, count):
    return np.where(np.arange(len(y)) < count, y, -1)


def adapted(model, x, labels, **options):
    return adapt(model, x, labels, subjects=np.arange(len(x)), **options)


def kappa(model, x, y, start=20):
    return cohen_kappa_score(y[start:], model.predict(x, check_units=False).stage[start:])


def codes(result):
    return {note.code: note for note in result.notes}


def test_an_offset_along_the_stages_is_removed(stored, cohort):
    x, y = cohort()
    shifted = x + 20 * (x.columns != "sex")
    result = adapted(stored, shifted, first(y, 20))

    assert kappa(stored, shifted, y) < 0.1
    assert kappa(result.model, shifted, y) > kappa(stored, x, y) - 0.06
    assert result.after.log_loss < result.before.log_loss
    assert codes(result)["aligned"].count == 10
    assert all(note.sentence() for note in result.notes)
    # The cohort is now the usual one, and the stored model's is not.
    assert result.model.check_shifts(shifted, refuse=True) == []
    assert result.predictions.flags[["outlier", "unlike_labelled"]].to_numpy().mean() < 0.05
    with pytest.raises(InputError, match="Shifted"):
        result.model.check_shifts(x, refuse=True)
    sets = result.predictions.sets.numpy()
    assert min(sets[y == stage, stage].mean() for stage in range(3)) > 0.8


def test_no_offset_is_reported_for_many_columns_that_differ_by_chance():
    y = np.arange(160) % 2
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(160, 400))).add_prefix("f")
    x.iloc[:, :5] += y[:, None]
    model = MatchAD(settings={"rounds": 1, "steps": 1}).fit(x[:120], y[:120]).model_
    local = x[120:].assign(f9=x["f9"] + 2)
    assert codes(adapted(model, local, first(y[120:], 20)))["aligned"].count == 1


def test_a_sicker_cohort_is_not_centred(stored, cohort):
    x, y = cohort(shares=(0.05, 0.15, 0.8))
    result = adapted(stored, x, first(y, 20))

    assert "aligned" not in codes(result)
    assert result.model.postprocessor.class_prior[2] == pytest.approx(0.8, abs=0.1)
    assert kappa(result.model, x, y) > kappa(stored, x, y) - 0.03


def test_labels_of_one_stage_leave_the_others_predictable(stored, cohort):
    x, y = cohort()
    controls = np.where((y == 0) & ((y == 0).cumsum() <= 20), 0, -1)
    result = adapted(stored, x + 15 * (x.columns != "sex"), controls)

    stage = result.predictions.stage.numpy()
    assert cohen_kappa_score(y, stage) > kappa(stored, x, y) - 0.1
    assert "few_local_labels" in codes(result)


def test_enough_labels_overrule_a_reversed_model(stored, cohort):
    x, y = cohort(600, effect=-1.0)
    result = adapted(stored, x, first(y, 150))

    peer = LogisticRegression(max_iter=1000).fit(x[:150] - 100, y[:150]).predict(x[150:] - 100)
    assert result.before.kappa < 0.05
    assert kappa(result.model, x, y, 150) > cohen_kappa_score(y[150:], peer) - 0.05


def test_a_label_does_not_shape_its_own_prediction(stored, cohort, monkeypatch):
    def by_subject(labels, subjects, n_folds, rng):
        return np.where(labels < 0, -1, subjects % n_folds)

    monkeypatch.setattr(adaptation, "subject_folds", by_subject)
    x, y = cohort(100)
    labels = first(y, 30)
    in_fold = (labels >= 0) & (np.arange(100) % 5 == 0)
    one, other = (
        adapted(stored, x, given).predictions
        for given in (labels, np.where(in_fold, 2 - labels, labels))
    )

    assert torch.equal(one.probabilities[in_fold], other.probabilities[in_fold])
    assert torch.equal(one.sets[in_fold], other.sets[in_fold])
    assert not torch.allclose(one.probabilities[~in_fold], other.probabilities[~in_fold])


def test_shuffled_labels_score_at_chance(stored, cohort):
    x, y = cohort(200)
    result = adapted(stored, x, np.random.default_rng(0).permutation(y))

    assert abs(result.after.kappa) < 0.12
    assert "chance_level" in codes(result)


def test_other_units_other_codes_and_empty_columns(stored, cohort):
    x, y = cohort()
    local = x.assign(f0=1000 * x.f0, f9=np.nan, sex=x.sex + 1)
    result = adapted(stored, local, first(y, 20))

    assert codes(result)["rescaled"].columns == ("f0",)
    assert codes(result)["coded_otherwise"].columns == ("sex",)
    assert result.model.check_shifts(local, refuse=True) == []
    stage = result.model.predict(local).stage
    assert cohen_kappa_score(y, stage) > kappa(stored, x, y) - 0.06
    with pytest.raises(InputError, match="other units"):
        result.model.predict(local.assign(f0=x.f0))


def test_the_result_is_an_ordinary_model(quick, staged):
    x, y = staged(120, effect=2)
    model = MatchAD(**quick).fit(x, y).model_
    new, truth = staged(80, seed=1, effect=2)
    once = adapted(model, new + 30, first(truth, 15)).model
    twice = adapted(once, new - 30, first(truth, 15)).model
    save_model(twice, Path("model.ckpt"))
    loaded = load_model(Path("model.ckpt"))

    assert torch.equal(*(each.predict(new - 30).probabilities for each in (twice, loaded)))
    assert kappa(loaded, new - 30, truth) > kappa(model, new, truth) - 0.15
    assert loaded.embed(new - 30).shape == model.embed(new).shape
    assert explain(loaded, new[:10] - 30).abs().mean().idxmax() in ("f0", "f1", "f2", "f3")


def test_unordered_classes():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=500)
    x = pd.DataFrame(rng.normal(size=(500, 6)) + 2 * (y[:, None] == np.arange(6) % 3))
    x = x.add_prefix("f")
    names = np.array(["alpha", "beta", "gamma"])
    model = MatchAD(settings=SETTINGS).fit(x[:250], names[y[:250]]).model_
    y = model.stages.encode(pd.Series(names[y]))
    new = x[250:] + np.array([4, 0, 0, 4, 0, 0])
    result = adapted(model, new, first(y[250:], 20))

    assert not model.stages.ordered
    assert kappa(model, new, y[250:]) < 0.4 < kappa(model, x[250:], y[250:])
    assert kappa(result.model, new, y[250:]) > kappa(model, x[250:], y[250:]) - 0.05


@pytest.mark.parametrize("method", ["matchad", "paper", "dssl"])
def test_a_model_of_format_1(method):
    folder = Path(__file__).parents[1] / "models" / "1"
    Path("old.ckpt").write_bytes(gzip.decompress((folder / f"{method}.ckpt.gz").read_bytes()))
    model = load_model(Path("old.ckpt"))
    table = pd.read_csv(folder / "new.csv")
    own = model.predict(table).stage.numpy()
    result = adapted(model, table, first(own, 12))

    assert (result.model.predict(table).stage.numpy() == own).mean() > 0.6
    assert "do_not_share" in codes(result)


def test_visits_still_inform_each_other_and_forecast(followed):
    x, y, people, years = followed(120)
    model = MatchAD(settings=SETTINGS).fit(x, y, groups=people, times=years).model_
    x, y, people, years = followed(100, seed=1)
    visits = new_visits(x, x, people, years, model.reading)
    labels = np.where((people < 40) & (years < 1.5), y, -1)
    result = adapt(model, x + 2, labels, subjects=people, visits=visits)

    later = (people < 40) & (labels < 0)
    informed = result.predictions.probabilities.numpy()[later, y[later]]
    alone = result.model.predict(x + 2).probabilities.numpy()[later, y[later]]
    assert np.log(informed).mean() > np.log(alone).mean() + 0.1
    assert result.after.log_loss < result.before.log_loss

    def ahead(model, table):
        horizon = np.array([[2.0]])
        options = {"visits": visits, "labels": labels, "years": horizon, "check_units": False}
        return forecast(model, table, **options).p_2.to_numpy()

    assert np.abs(ahead(result.model, x + 2) - ahead(model, x)).mean() < 0.1
    assert np.abs(ahead(model, x + 2) - ahead(model, x)).mean() > 0.15


def test_a_column_of_few_subjects_leaves_no_trace(stored, cohort):
    x, y = cohort(60)
    one, other = (
        model_entries(adapted(stored, x.assign(f0=x.f0[:3] + shift), first(y, 20)).model)
        for shift in (0, 5)
    )

    with torch._tensor_str.printoptions(threshold=10**6, precision=6):
        for part in ("preprocessor", "case_mix", "domain", "schema"):
            assert repr(one["model"][part]) == repr(other["model"][part])


def test_a_small_cohort_is_not_shareable(stored, cohort):
    x, y = cohort(25)

    assert adapted(stored, x, first(y, 5)).model.shareable
    assert not adapted(stored, x[:8], first(y[:8], 5)).model.shareable
    assert not adapted(replace(stored, shareable=False), x, first(y, 5)).model.shareable


def test_too_few_diagnoses_are_refused(stored, cohort):
    x, y = cohort(50)
    with pytest.raises(InputError, match="5 subjects or more, and the cohort has 4"):
        adapted(stored, x, first(y, 4))
