import logging
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from matchad import InputError, MatchAD
from matchad.cohort.simulate.table import simulate_table

FEW_STEPS = {"rounds": 1, "steps": 5}
TRUTH = np.arange(60) % 3
X = np.random.default_rng(0).normal(size=(60, 4)) + 8 * TRUTH[:, None]


def assert_valid(probabilities):
    assert np.isfinite(probabilities).all() and (probabilities >= 0).all()
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-6)


@pytest.mark.parametrize(
    ("names", "blank"),
    [
        ([0, 1, 2], -1),
        ([0.0, 0.5, 1.0], np.nan),
        (["CN", "MCI", "AD"], None),
        (["CN", "MCI", "AD"], -1),
    ],
)
def test_classes_are_sorted_and_stages_are_ordered(names, blank):
    y = [names[stage] if i < 30 else blank for i, stage in enumerate(TRUTH)]
    model, expected = MatchAD(settings=FEW_STEPS).fit(X, y), np.array(names)[TRUTH]
    assert (model.stages_.tolist(), model.classes_.tolist()) == (names, sorted(names))
    assert model.transduction_.dtype == expected.dtype
    for stage in (
        model.transduction_,
        model.predict(X),
        model.classes_[model.predict_proba(X).argmax(1)],
        model.classes_[model.label_distributions_.argmax(1)],
    ):
        np.testing.assert_array_equal(stage, expected)
    assert model.score(X, y) == 1
    assert model.score(X[:4], [names[0], names[0], blank, blank]) == 0.5


def test_unordered_classes_have_no_severity():
    model = MatchAD(settings=FEW_STEPS).fit(X, np.array(["FTD", "DLB", "AD"])[TRUTH])
    assert model.predictions_["severity"].isna().all()
    assert model.metrics_["out_of_fold"]["quadratic_kappa"] is None
    assert model.metrics_["out_of_fold"]["kappa"] > 0.9
    assert "unordered" in " ".join(model.notes_)


def test_it_works_in_a_pipeline_under_cross_validation():
    model = MatchAD(settings=FEW_STEPS)
    assert clone(model).get_params() == model.get_params()
    assert cross_val_score(make_pipeline(StandardScaler(), model), X, TRUTH, cv=2).min() > 0.9
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_a_saved_or_pickled_model_predicts_the_same(xy, quick):
    x, y = xy
    model = MatchAD(**quick).fit(x, y)
    model.save("model.ckpt")
    for copy in MatchAD.load("model.ckpt"), pickle.loads(pickle.dumps(model)):
        pd.testing.assert_frame_equal(
            copy.predict_table(x), model.predict_table(x), check_exact=True
        )
        assert copy.feature_names_in_.tolist() == x.columns.tolist()


def test_columns_match_by_name_and_an_array_by_position(xy):
    x, y = xy
    x.insert(0, "constant", 1)
    model = MatchAD(settings=FEW_STEPS).fit(x, y)
    shuffled = x.iloc[:, :0:-1].rename(columns=str.upper).assign(extra="text")
    for same in shuffled, x.to_numpy():
        np.testing.assert_allclose(model.predict_proba(same), model.predict_proba(x))
    with pytest.raises(InputError, match="features"):
        model.predict(x.to_numpy()[:, 1:])


def test_rows_go_together_by_position_whatever_their_index(xy):
    x, y = xy
    expected = MatchAD(settings=FEW_STEPS).fit(x, y)
    model = MatchAD(settings=FEW_STEPS).fit(x.set_axis([7, 3] * 100), y.set_axis(y.index[::-1]))
    np.testing.assert_array_equal(model.label_distributions_, expected.label_distributions_)
    np.testing.assert_array_equal(model.predict(x.set_axis([0] * 200)), expected.predict(x))


def test_fit_is_silent_and_leaves_no_trace(tmp_path, monkeypatch):
    code = "from matchad import MatchAD; MatchAD().fit([[0], [1], [2], [3]], [0, -1, -1, 1])"
    (tmp_path / "temp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temp"))
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("", "")
    assert [path for path in Path().rglob("*") if path.is_file()] == []


def test_fit_changes_no_global_state_and_no_input(xy):
    x, y = xy

    def state():
        level = logging.getLogger("pytorch_lightning").level
        return torch.get_rng_state().tolist(), level, x.to_csv(), y.tolist()

    before = state()
    MatchAD(settings=FEW_STEPS).fit(x, y)
    assert state() == before


AWKWARD = {
    "a stage with one label": (X, np.r_[[0, 1] * 5, 2, [-1] * 49]),
    "one label a stage": (X, np.r_[0, 1, [-1] * 58]),
    "constant and empty columns": (np.c_[X, np.ones(60), np.full(60, np.nan)], TRUTH),
    "duplicate rows": (X[TRUTH], np.arange(60) % 2),
    "fewer subjects than k": (X[:4], [0, 1, -1, 0]),
    "two subjects": (X[:2, :1], [0, 1]),
    "huge and tiny values": (X * [1e90, 1e-90, 1, 1] * np.r_[1e6, np.ones(59)][:, None], TRUTH),
    "every row mostly missing": (np.where(np.eye(4)[np.arange(60) % 4], X, np.nan), TRUTH),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_tables_train(case, quick):
    x, y = AWKWARD[case]
    model = MatchAD(**quick).fit(x, y)
    assert_valid(model.label_distributions_)
    assert_valid(model.predict_proba(np.r_[x, np.full_like(x[:1], np.nan)]))


def test_a_stage_with_few_labels_or_none_is_named():
    model = MatchAD(stages=[0, 1, 2, 3], settings=FEW_STEPS).fit(*AWKWARD["a stage with one label"])
    assert "Stage 2 has only 1 labelled subject to learn from" in " ".join(model.notes_)
    assert "Stage 3 is never predicted." in model.notes_


@pytest.mark.parametrize("method", ["matchad", "paper"])
def test_a_part_of_the_graph_without_labels_is_flagged(method):
    x = np.array([0, 0.1, 0.2, 100, 100.1, 100.2])[:, None]
    model = MatchAD(method, settings={"k": 2}).fit(x, [0, 1, -1, -1, -1, -1])
    assert_valid(model.label_distributions_)
    assert model.predictions_["flag"].str.contains("unreached").tolist() == [False] * 3 + [True] * 3


@pytest.mark.parametrize("quick", ["matchad", "paper"], indirect=True)
def test_a_new_subject_among_the_unreached_is_flagged(quick):
    x = np.repeat([[0.0], [1], [3]], 40, axis=0) + np.linspace(0, 0.2, 120)[:, None]
    model = MatchAD(**quick).fit(x, np.repeat([0, 1, -1], 40))
    assert model.predict_table([[0.1], [1.1], [3.17]])["flag"].tolist() == [
        "",
        "",
        "unlike_labelled;unreached",
    ]


def test_a_distant_subject_is_flagged(quick):
    model = MatchAD(**quick).fit([[0], [1]], [0, 1])
    assert_valid(model.predict_proba([[8888.888], [1e99]]))
    flags = model.predict_table([[8888.888], [0.5]])["flag"]
    assert flags.str.contains("outlier").tolist() == [True, False]


def test_gaps_and_new_categories_are_flagged(xy):
    x, y = xy
    x.iloc[0, 4:] = np.nan
    model = MatchAD(settings=FEW_STEPS).fit(x, y)
    assert model.predictions_["flag"][0].startswith("mostly_missing;lacks:")
    new = x[:3].assign(sex=["male", "other", " M "])
    assert model.predict_table(new)["flag"].tolist()[1:] == ["rare_category", ""]


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({}, TRUTH[:5], "60 rows, but y has 5"),
        ({}, X[:, 0], "60 different labels"),
        ({"method": "papr"}, TRUTH, "one of matchad, paper"),
        ({"settings": {"alpah": 0.3}}, TRUTH, "Did you mean 'model.alpha'"),
        ({"stages": [0, 1]}, TRUTH, "'2' on row 2, which is not one of the stages"),
    ],
)
def test_bad_input_is_named(options, y, message):
    with pytest.raises(InputError, match=message):
        MatchAD(**options).fit(X, y)


def test_sites_add_scores_with_whole_sites_held_out():
    rng = np.random.default_rng(0)
    site = np.arange(200) // 10
    x = rng.normal(size=(20, 10))[site] + rng.normal(0, 0.1, (200, 10))
    model = MatchAD(settings={"rounds": 1, "steps": 1})
    scores = model.fit(x, site % 2, groups=np.arange(200), sites=site).metrics_
    assert "partly reflect the sites" in " ".join(model.notes_)
    assert scores["out_of_fold"]["kappa"] > 0.9 and scores["sites_held_out"]["kappa"] < 0.4


def test_transform_gives_an_embedding_that_parts_the_stages(xy):
    model = MatchAD(random_state=4, settings={"hidden": (16, 5)}).fit(*xy)
    new = simulate_table(300, seed=1, labelled=1)
    z = model.transform(new)
    assert z.shape == (300, 5)
    assert cross_val_score(LogisticRegression(), z, new["label"] == "normal").mean() > 0.7
    model.save("model.ckpt")
    loaded = MatchAD.load("model.ckpt").set_output(transform="pandas")
    np.testing.assert_array_equal(loaded.transform(new), z)
    assert loaded.random_state == 4


def test_a_grid_search_reaches_single_settings(xy):
    x, y = xy
    given = {"rounds": 1, "steps": 1}
    model = MatchAD(settings=given)
    assert (model.get_params()["settings__alpha"], model.get_params()["settings__steps"]) == (
        0.1,
        1,
    )
    search = GridSearchCV(model, {"settings__alpha": [0.0, 0.99]}, scoring="neg_log_loss", cv=2)
    search.fit(x[y != ""], y[y != ""])
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert search.best_estimator_.settings == given | {
        "alpha": search.best_params_["settings__alpha"]
    }
    assert given == {"rounds": 1, "steps": 1}
