"""Forecasts of a later stage."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from matchad import InputError, MatchAD
from matchad.forecast.regression import Design, fit_regression
from matchad.forecast.summaries import Observations, summarise
from matchad.nn.visit_graph import History

BRIEF = {"rounds": 1, "steps": 5}
STAGES = ["p_0", "p_1", "p_2"]


@pytest.fixture(scope="module")
def model(followed):
    x, y, people, years = followed(400)
    return MatchAD(settings=BRIEF).fit(x, y, people, times=years)


def test_the_regression_is_scikit_learns():
    rng = np.random.default_rng(0)
    x, y, weight = rng.normal(size=(200, 4)), rng.integers(3, size=200), rng.random(200)
    design = Design(x, x[:, :0])
    theirs = LogisticRegression(fit_intercept=False, tol=1e-8).fit(x, y, weight).predict_proba(x)
    np.testing.assert_allclose(fit_regression(design, y, weight, 3)(design), theirs, atol=2e-3)


def test_nothing_after_the_starting_visit_changes_a_summary_by_a_bit():
    def draw(seed):
        rng = np.random.default_rng(seed)
        seen = (
            rng.normal(size=(60, 4)),
            rng.random((60, 4)) < 0.4,
            rng.dirichlet([1] * 3, 60),
            rng.random(60),
        )
        return *seen, order + rng.random(60), rng.integers(-1, 3, 60)

    people, order = np.divmod(np.arange(60), 12)
    starts = np.flatnonzero(order == 5)
    first, other = draw(0), draw(1)
    changed = [np.where(order <= 5, a.T, b.T).T for a, b in zip(first, other, strict=True)]
    before, after = (
        summarise(Observations(*parts[:4]), History(people, order, *parts[4:]), starts)
        for parts in (first, changed)
    )
    assert all(map(np.array_equal, before, after))
    x, is_missing, *_, labels = first
    latest = (
        pd.DataFrame(np.where(is_missing, np.nan, x))
        .groupby(people)
        .ffill()
        .fillna(pd.DataFrame(x))
    )
    np.testing.assert_array_equal(before.x, latest.iloc[starts])
    last = pd.Series(labels).where(labels >= 0).groupby(people).ffill().fillna(-1)
    np.testing.assert_array_equal(before.stage, last.iloc[starts])


@pytest.mark.parametrize("diagnosed", [True, False])
def test_forecasts_of_new_people_are_calibrated_and_beat_the_stages_shares(
    followed, model, diagnosed
):
    x, y, people, years = followed(1500, seed=1)
    visit = np.arange(len(y)) % 5
    past, now, later = visit <= 1, visit == 1, visit == 4
    table = model.forecast(
        x[past],
        y[past] if diagnosed else None,
        people[past],
        times=years[past],
        years=years[later] - years[now],
    )
    truth = np.eye(3)[y[later]]
    error = np.square(table[STAGES].to_numpy() - truth).mean() / truth.var(0).mean()
    assert error < (0.7 if diagnosed else 0.9)
    np.testing.assert_allclose(table[STAGES].mean(), truth.mean(0), atol=0.05)
    assert table["p_worse"].mean() == pytest.approx((y[later] > y[now]).mean(), abs=0.05)
    assert (table["p_worse"] <= table["p_1"] + table["p_2"] + 1e-12).all()
    assert not diagnosed or (table["p_worse"][y[now] == 2] == 0).all()


def test_a_forecast_has_a_row_a_subject_and_depends_on_nobody_else(followed, model):
    x, y, people, years = followed(6, seed=1)
    rows = np.random.default_rng(0).permutation(30)[:20]
    names = np.array(list("fedcba"))[people]
    table = model.forecast(x.iloc[rows], y[rows], names[rows], times=years[rows], years=2)
    assert table.index.tolist() == list(dict.fromkeys(names[rows]))
    for name in table.index:
        own = np.sort(rows[names[rows] == name])
        alone = model.forecast(x.iloc[own], y[own], names[own], times=years[own], years=2)
        pd.testing.assert_frame_equal(alone, table.loc[[name]], atol=1e-9, rtol=0)


def test_the_command_writes_each_horizon_and_flags_one_beyond_the_follow_up(followed, model, cli):
    x, y, people, years = followed(8, seed=1)
    model.save("model.ckpt")
    x.assign(subject=people, years=years, label=y).to_csv("new.csv", index=False)
    done = cli("forecast", "model.ckpt", "new.csv", "--years", "1,3,12")
    assert "Death and dropping out" in done.out
    table = pd.read_csv("forecast.csv")
    assert table[["subject", "years"]].values.tolist() == [
        [i, t] for i in range(8) for t in (1, 3, 12)
    ]
    assert (
        table["flag"].fillna("").str.contains("beyond_follow_up").tolist()
        == [False, False, True] * 8
    )
    expected = model.forecast(x, y, people, times=years, years=3)
    np.testing.assert_allclose(
        table.loc[1::3, [*STAGES, "p_worse"]], expected[[*STAGES, "p_worse"]], atol=1e-6
    )
    assert (table.groupby("subject")["p_2"].diff().dropna() > 0).all()

    assert "Replaced" in cli("forecast", "model.ckpt", "new.csv").out
    assert "no earlier output" in cli("forecast", "model.ckpt", "new.csv", "--out", "new.csv").err
    assert "between 0 and" in cli("forecast", "model.ckpt", "new.csv", "--years=-1").err
    x.assign(subject=people).to_csv("untimed.csv", index=False)
    assert "--time" in cli("forecast", "model.ckpt", "untimed.csv").err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda given: given | {"times": None}, "pass times"),
        (lambda given: given | {"groups": np.arange(300)}, "repeat visits"),
        (lambda given: given | {"y": np.where(given["groups"] < 15, given["y"], -1)}, "had 15"),
        (lambda given: given | {"y": np.array(list("bca"))[given["y"]]}, "ordered stages"),
    ],
)
def test_a_cohort_that_allows_no_forecast_says_why(followed, change, message):
    x, y, people, years = followed(60)
    MatchAD(settings=BRIEF).fit(x, **change({"y": y, "groups": people, "times": years})).save(
        "m.ckpt"
    )
    with pytest.raises(InputError, match=message):
        MatchAD.load("m.ckpt").forecast(x, years=1)


@pytest.mark.parametrize("is_noise", [True, False])
def test_training_scores_forecasts_by_subject_against_a_markov_model(followed, cli, is_noise):
    x, y, people, years = followed(200)
    if is_noise:  # each person can be recognised, and that says nothing of anyone else
        x = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 30))[people]).add_prefix("f")
    x.assign(subject=people, years=years, label=y).to_csv("t.csv", index=False)
    assert "Held-out forecasts" in cli("train", "t.csv", "--out", "run").out
    scores = json.loads(Path("run/metrics.json").read_text())["forecast"]
    skill = scores["without_diagnoses"]["skill"]
    assert skill < 0.03 if is_noise else skill > 0.15
    assert scores["with_diagnoses"]["calibration_error"] < 0.06
    assert scores["with_diagnoses"]["n"] == 200 * 10


@pytest.mark.parametrize("n_diagnoses", [1, 5])
def test_todays_diagnosis_decides_the_present_and_counts_later(followed, n_diagnoses):
    x, y, people, years = followed(200)
    given = np.where(np.arange(1000) % 5 >= 5 - n_diagnoses, y, -1)
    model = MatchAD(settings=BRIEF).fit(x, given, people, times=years)
    same_scan = x.iloc[[0, 0, 0]].reset_index(drop=True)
    now, later = (model.forecast(same_scan, [0, 1, 2], years=t)[STAGES].to_numpy() for t in (0, 2))
    np.testing.assert_allclose(now, np.eye(3))
    assert (np.diff(later @ [0, 1, 2]) > 0.2).all()


def test_missing_dates_keep_the_rows_order_and_a_person_alone_gets_the_same(followed, cli):
    x, y, people, years = followed(60)
    dates = pd.Series(pd.Timestamp("2010-01-20") + pd.to_timedelta(365 * years, "D")).dt.date
    table = x.assign(subject=people, visit_date=dates, age=70 + 2 * years, label=y)
    table.to_csv("t.csv", index=False)
    assert cli("train", "t.csv", "--out", "run").code == 0
    new = table[:15].assign(label=[0, 0, 0, 0, 1] * 3)
    new.loc[[2, 6, 7, 8, 9, *range(10, 15)], "visit_date"] = None
    new.to_csv("new.csv", index=False)
    assert cli("forecast", "run", "new.csv", "--years", 1).code == 0
    together = pd.read_csv("forecast.csv")
    assert together["last_diagnosis"].tolist() == [1, 1, 1]
    for person, rows in new.groupby("subject"):
        rows.to_csv("one.csv", index=False)
        assert cli("forecast", "run", "one.csv", "--years", 1).code == 0
        assert pd.read_csv("forecast.csv")["p_2"].item() == pytest.approx(together["p_2"][person])
