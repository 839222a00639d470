import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.linear_model import Perceptron, Ridge
from sklearn.naive_bayes import CategoricalNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import LabelSpreading
from statsmodels.stats.contingency_tables import mcnemar as their_mcnemar
from statsmodels.stats.multitest import multipletests

import matchad
from matchad.cohort.arrays import cohort_of
from matchad.evaluation import trials
from matchad.evaluation.baselines import BASELINES, Baseline
from matchad.evaluation.groups import feature_sets
from matchad.evaluation.plan import make_plan
from matchad.evaluation.protocols import draw_splits
from matchad.scoring.significance import holm, mcnemar
from matchad.settings import EvaluateSettings

QUICK = {"model": {"rounds": 1, "steps": 2, "pretrain_epochs": 1}, "jobs": 1}
PROTOCOLS = ["graph", "unseen", "sites"]


@pytest.fixture
def visits():
    """120 people with two visits each at six sites; a fifth of the rows is unlabelled."""
    rng = np.random.default_rng(0)
    people = np.repeat(np.arange(120), 2)
    y = rng.integers(3, size=120)[people]
    x = pd.DataFrame(rng.normal(size=(240, 4)) + y[:, None], columns=["MMSE", "age", "tau", "u"])
    x = x.mask(rng.random(x.shape) < 0.05).assign(sex=np.array(["F", "M"])[people % 2])
    y = np.where(rng.random(240) < 0.2, -1, y)
    return {"X": x, "y": y, "groups": people, "sites": people % 6}


@pytest.fixture(autouse=True)
def small_forests(monkeypatch):
    for baseline in BASELINES.values():
        if "n_estimators" in baseline.estimator.get_params():
            monkeypatch.setattr(baseline.estimator, "n_estimators", 10)


@pytest.mark.parametrize("counts", [(30, 10, 4, 9), (5, 0, 0, 5), (0, 7, 7, 0), (1, 60, 31, 2)])
def test_mcnemar_equals_statsmodels(counts):
    ours, theirs = (np.repeat(right, counts).astype(bool) for right in ([1, 1, 0, 0], [1, 0, 1, 0]))
    expected = counts[1], counts[2], their_mcnemar(np.reshape(counts, (2, 2))).pvalue
    subjects = np.arange(len(ours))
    assert mcnemar(subjects, ours, theirs) == pytest.approx(expected, rel=1e-9)
    again = (np.tile(values, 10) for values in (subjects, ours, theirs))
    assert mcnemar(*again) == pytest.approx(expected, rel=1e-9)


def test_holm_equals_statsmodels():
    p = np.random.default_rng(0).random(17) ** 4
    assert holm(p) == pytest.approx(multipletests(p, method="holm")[1])


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_no_budget_holds_a_test_subject_and_each_is_tested_once(visits, protocol):
    cohort = cohort_of(**visits)
    splits = draw_splits(cohort, EvaluateSettings(), protocol)
    assert (sum(split.test for split in splits) == (visits["y"] >= 0)).all()
    for split in splits:
        tested = np.isin(visits["groups"], visits["groups"][split.test])
        few, more, every = (split.labels(budget) >= 0 for budget in (6, 0.5, 1))
        assert not every[tested].any() and more[few].all() and every[more].all()
        assert len(set(visits["groups"][few])) == 6 and set(visits["y"][few]) == {0, 1, 2}
        assert split.training[tested].any() == (protocol == "graph")
        shared = set(visits["sites"][split.test]) & set(visits["sites"][split.training])
        assert bool(shared) == (protocol != "sites")


def test_shuffled_labels_score_near_zero_for_every_method_under_every_protocol():
    rng = np.random.default_rng(0)
    y = rng.choice(3, 600, p=[0.6, 0.25, 0.15])
    x = np.where(rng.random((600, 5)) < 0.05, np.nan, rng.normal(size=(600, 5)) + 2 * y[:, None])
    options = {"protocols": PROTOCOLS, "budgets": 1, "folds": 2, "shuffle_labels": True}
    options["methods"] = ["paper", "baselines", "ablations", "networks"]
    scores = matchad.evaluate(x, y, sites=np.arange(600) % 4, **options, **QUICK).scores
    assert scores.groupby("protocol").size().tolist() == [31] * 3
    assert scores["kappa"].abs().max() < 0.1 and abs(scores["kappa"].mean()) < 0.02


def auroc_within_draws(rows, stage):
    draws = [(own["label"] == stage, own[f"p_{stage}"]) for _, own in rows.groupby("draw")]
    pairs = [truth.sum() * (~truth).sum() for truth, _ in draws]
    return np.average([metrics.roc_auc_score(*draw) for draw in draws], weights=pairs)


def test_sites_that_differ_in_stage_shares_leave_a_constant_answer_at_chance():
    rng, site = np.random.default_rng(0), np.arange(300) % 3
    site[:2], y = 3, 1 * (rng.random(300) < 0.2 + 0.3 * site)
    x = pd.DataFrame({"u": rng.normal(size=300), "falls": np.r_[17, np.arange(299) % 2]})
    options = {"methods": "majority", "protocols": "sites", "budgets": 1, "subgroups": "site,falls"}
    result = matchad.evaluate(x, y, sites=site, **options, **QUICK)
    row = result.scores.set_index("method").loc["majority"]
    assert (row["auroc"], row["kappa_mean"]) == (0.5, 0)
    assert set(result.subgroups["subgroup"]) == {"0", "1", "2", "(small groups)"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"jobs": 0}, "jobs cannot be 0"),
        ({"classifiers": [Perceptron()]}, "Give the classifiers by name"),
        ({"classifiers": {"class": Perceptron}}, "'class' is not an instance"),
        ({"classifiers": {"regressor": Ridge()}}, "'regressor' is not an instance"),
    ],
)
def test_bad_arguments_are_named(visits, options, message):
    with pytest.raises(matchad.InputError, match=message):
        matchad.evaluate(**visits, **options)


def test_tables_agree_with_the_predictions(visits):
    methods = ["logistic_regression", "self_training_svm", "majority"]
    result = matchad.evaluate(**visits, methods=methods, budgets=[30, 1], folds=2, **QUICK)
    scores = result.scores.set_index(["features", "budget", "method"])
    for key, rows in result.predictions.groupby(["features", "budget", "method"], observed=True):
        both = rows["label"].astype(int), rows["stage"].astype(int)
        expected = {
            "kappa": metrics.cohen_kappa_score(*both),
            "weighted_f1": metrics.f1_score(*both, average="weighted"),
            "macro_precision": metrics.precision_score(*both, average="macro", zero_division=0),
            "macro_specificity": np.mean(
                [metrics.recall_score(both[0] != i, both[1] != i) for i in range(3)]
            ),
            "auroc": np.mean([auroc_within_draws(rows, i) for i in range(3)]),
        }
        assert scores.loc[key, list(expected)].to_dict() == pytest.approx(expected, abs=1e-5)
    assert scores.loc["all"]["kappa"].drop("majority", level="method").min() > 0.4
    assert set(result.scores["features"]) == {"all", "cognition", "demographics", "csf", "other"}
    sizes = result.subgroups.query("method == 'majority'").groupby("column")["n"].sum()
    assert sizes.to_dict() == dict.fromkeys(["age", "sex", "site"], (visits["y"] >= 0).sum())
    against = result.comparisons.query("method == 'majority'")
    assert (against["p_holm"] < 0.001).all() and (against["kappa_lead_low"] > 0).all()


@pytest.mark.parametrize("protocol", ["unseen", "sites"])
def test_an_unseen_subject_shapes_no_other_subjects_answer(visits, protocol):
    options = {"methods": ["paper", "knn", "label_spreading"], "protocols": protocol, **QUICK}
    options |= {"budgets": 1, "draws": 1, "feature_sets": "all"}
    first = matchad.evaluate(**visits, **options).predictions
    changed = first["id"].iloc[0]
    visits["X"].iloc[int(changed) - 1, :4] = 50
    second = matchad.evaluate(**visits, **options).predictions
    same = first["subject"] != first["subject"].iloc[0]
    assert first["p_0"][same].to_numpy() == pytest.approx(second["p_0"][same], abs=1e-9)
    assert not first["p_0"].equals(second["p_0"])


def test_alpha_and_k_are_swept_without_training_again(visits, monkeypatch):
    fits, train = [], trials.run_trainer
    monkeypatch.setattr(trials, "run_trainer", lambda m, data: fits.append(data) or train(m, data))
    options = {"methods": "no_graph", "budgets": 1, "draws": 1, "feature_sets": "all", **QUICK}
    result = matchad.evaluate(**visits, sweep=["alpha=0,0.1,0.9", "k", "steps=2,3"], **options)
    assert [data.settings.model.steps for data in fits] == [2, 2, 3]
    p = result.predictions.groupby(["method", "setting", "value"])["p_0"].agg(list)
    assert p["matchad", "alpha", "0.0"] == pytest.approx(p["no_graph", "", ""])
    assert p["matchad", "alpha", "0.1"] == p["matchad", "k", "15"] == p["matchad", "", ""]
    assert len({tuple(p["matchad", "k", k]) for k in ("5", "10", "15", "20", "25", "30")}) == 6


def test_any_classifier_joins_and_one_that_fails_stops_no_other(visits):
    spreading = make_pipeline(StandardScaler(), LabelSpreading(kernel="knn"))
    own = {"perceptron": Perceptron(), "spreading": spreading, "broken": CategoricalNB()}
    options = {"methods": [], "budgets": 1, "draws": 2, "feature_sets": "all", **QUICK}
    result = matchad.evaluate(**visits, classifiers=own, **options)
    kappa = result.scores.set_index("method")["kappa"]
    assert list(kappa.index) == ["matchad", "perceptron", "spreading"]
    assert kappa[["perceptron", "spreading"]].min() > 0.2 and Baseline.of(spreading).unlabelled
    assert result.failures["method"].tolist() == ["broken"] * 2
    assert "Negative values" in result.failures["error"][0]


def test_every_baseline_runs_on_one_label_a_stage(visits):
    options = {"methods": "baselines", "budgets": 3, "draws": 1, "feature_sets": "all", **QUICK}
    result = matchad.evaluate(visits["X"], visits["y"], **options)
    assert set(result.failures["method"]) <= {"shrinkage_lda"}  # it needs a spread within stages
    assert result.predictions.filter(like="p_").sum(axis=1).to_numpy() == pytest.approx(1)


def test_feature_sets():
    blocks = {"CDRSB": "staging", "MMSE": "cognition", "A+B": "csf", "Left-Hippocampus": "mri"}
    assert feature_sets(["mri+csf+FAQ*", "a+b", "scans = without cd*+MMSE+csf"], blocks) == {
        "mri+csf+FAQ*": ["A+B", "Left-Hippocampus"],
        "a+b": ["A+B"],
        "scans": ["Left-Hippocampus"],
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budgets": 2}, "too few for 3 stages"),
        ({"budgets": "1%"}, "too few for 3 stages"),
        ({"budgets": 500}, "more than the"),
        ({"methods": "randomforest"}, "Did you mean 'random_forest'"),
        ({"methods": "site"}, "--site"),
        ({"protocols": "sites"}, "--site"),
        ({"sweep": "alpha=2"}, "alpha cannot be '2'"),
        ({"sweep": "alfa"}, "Did you mean 'alpha'"),
        ({"sweep": "steps"}, "Give the values"),
        ({"feature_sets": "mri"}, "No block or feature"),
        ({"feature_sets": "without *"}, "leaves no feature"),
        ({"feature_sets": "CD*"}, "matches no feature"),
        ({"feature_sets": "without CD*+MM*"}, "No block or feature"),
        ({"feature_sets": "a=age,a=sex"}, "same name"),
        ({"model": {"threshold": 0.5}}, "belongs to none"),
        ({"subgroups": "race"}, "no column 'race'"),
    ],
)
def test_what_cannot_run_is_refused_while_planning(visits, options, message):
    with pytest.raises(matchad.InputError, match=message):
        make_plan(cohort_of(visits["X"], visits["y"]), EvaluateSettings(**options))


def test_each_baseline_that_reads_the_features_learns():
    rng = np.random.default_rng(0)
    y = np.arange(300) % 3
    x = rng.normal(size=(300, 5)) + 2 * y[:, None]
    scores = matchad.evaluate(x, y, methods="baselines", budgets=1, draws=1, **QUICK).scores
    kappa = scores.set_index("method")["kappa"].drop(["majority", "missingness"])
    assert len(kappa) == 15 and kappa.min() > 0.75


@pytest.mark.parametrize(("asked", "used"), [("auto", "cpu"), ("gpu", "gpu")])
def test_the_fits_take_a_gpu_only_when_asked_and_then_one_at_a_time(
    visits, monkeypatch, asked, used
):
    seen = []

    def run_trial(trial):
        seen.append(trial.method.settings.trainer.accelerator)
        raise ZeroDivisionError

    monkeypatch.setattr("matchad.evaluation.plan.accelerator", lambda _: "cuda")
    monkeypatch.setattr("matchad.evaluation.runner.run_trial", run_trial)
    options = {"methods": "matchad", "budgets": 1, "draws": 2, "feature_sets": "all"}
    with pytest.raises(matchad.InputError, match="ZeroDivisionError"):
        # A worker process would not have the replaced function.
        matchad.evaluate(
            **visits, **options, trainer={"accelerator": asked}, jobs=2 if asked == "gpu" else 1
        )
    assert seen == [used, used]
