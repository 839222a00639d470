"""Codes such as -4, 999 and UNK are missing values, in training and in new rows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from matchad import InputError, MatchAD
from matchad.cohort.arrays import cohort_of

RNG = np.random.default_rng(0)
BRIEF = {"rounds": 1, "steps": 2, "folds": 2}


def n_missing(values, **options):
    x = pd.DataFrame({"a": values, "b": np.random.default_rng(1).normal(size=len(values))})
    y = np.random.default_rng(2).integers(2, size=len(x))
    return cohort_of(x, y, **options).features.frame["a"].isna().sum()


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (RNG.normal(100, 10, 200), [-4, -4, 999]),
        (RNG.normal(0, 1, 200), [-9, -99]),
        (RNG.integers(0, 31, 200), [-4, 88, 95, 96, 97, 98]),
        (RNG.integers(0, 2, 200), [8, 9]),
        (RNG.integers(55, 95, 200), [-1, 999]),
        (RNG.normal(3500, 500, 200), [999, 999, 8888]),
        (RNG.normal(1000, 300, 200).round() + 0.5, [999] * 40),
        (RNG.integers(1, 7, 200), [9] * 8),
    ],
)
def test_a_usual_code_that_stands_apart_is_missing(values, codes):
    column = np.r_[values, codes]
    assert n_missing(column) == len(codes)
    assert n_missing(column, missing="none") == 0


@pytest.mark.parametrize(
    "values",
    [
        np.resize(np.arange(90, 100), 200),
        np.resize(np.arange(60, 100), 200),
        np.resize([0, 1, 2, 3, 7], 200),
        np.resize([0, 1, 2, 0, 1, 2, 0, 7, 8, 9], 200),
        np.r_[np.resize(np.arange(60, 81), 197), 95, 95, 95],
        np.resize([-1, 0, 1], 200),
        np.resize([-1, 1], 200),
        np.resize(np.arange(-9, 10), 200),
        np.resize(np.arange(10), 200),
        np.r_[RNG.normal(1000, 300, 199), 999],
        np.r_[RNG.integers(55, 93, 199), 99],
    ],
)
def test_the_same_numbers_among_their_like_are_values(values):
    assert n_missing(values) == 0


def test_which_stage_has_a_code_is_not_learned(cli, staged):
    x, y = staged(400, effect=0)
    x.loc[y == 1, "f4"] = -4
    x.loc[y == 2, "f5"] = 999
    x.assign(label=y).to_csv("t.csv", index=False)
    result = cli("train", "t.csv", "--out", "run")
    assert f"Missing codes masked: {(y > 0).sum()} (f4 {(y == 1).sum()}, f5" in result.out
    assert json.loads(Path("run/metrics.json").read_text())["out_of_fold"]["kappa"] < 0.1


@pytest.mark.parametrize(
    ("labels", "options", "stages"),
    [
        ([0, 1, 2, 9], {}, [0, 1, 2]),
        ([0, 1, 2, 9], {"missing": "none"}, [0, 1, 2, 9]),
        ([1, 2, 3, 4, 5, 6, 7], {}, [1, 2, 3, 4, 5, 6, 7]),
        (["CN", "AD", "UNK", "NASK", "NI"], {}, ["CN", "AD"]),
        (["NI", "MCI", "other"], {}, ["NI", "MCI", "other"]),
        (["CN", "AD", "lost"], {"missing": "lost"}, ["CN", "AD"]),
        ([0, 1, 2], {"missing": [0]}, [0, 1, 2]),
    ],
)
def test_a_code_is_no_stage(staged, labels, options, stages):
    x, _ = staged(70)
    assert cohort_of(x, (labels * 35)[:70], **options).stages.names == stages


def test_words_are_missing_among_numbers_and_categories(prepare, staged):
    x, y = staged(40)
    table = x.astype(str).assign(label=y, sex=["F", "M", "F", "ASKU"] * 10)
    table.loc[:2, "f0"] = ["UNK", "nask", "NI"]
    result = prepare({"t.csv": table.to_csv(index=False)})
    assert result.table[["f0", "sex"]].isna().sum().tolist() == [3, 10]
    assert "Missing codes masked: 13" in result.out


def test_named_codes_hold_through_prepare_train_and_predict(cli, staged):
    x, y = staged(80)
    coded = x.assign(label=y, smoker=np.arange(80) % 2)
    coded.loc[:5, ["f0", "f1", "smoker"]] = [-0.5, 0, 9]
    coded.to_csv("t.csv", index=False)
    empty = coded.copy().astype({"smoker": float})
    empty.loc[:5, ["f0", "f1", "smoker"]] = np.nan
    empty.to_csv("empty.csv", index=False)
    assert cli("prepare", "t.csv", "--missing", "-0.5,F1=0").code == 0
    assert cli("train", "cohort.csv", "--out", "run").code == 0
    assert "Missing codes masked: 18" in cli("predict", "run", "t.csv", "--out", "a.csv").out
    cli("predict", "run", "empty.csv", "--out", "b.csv")
    assert Path("a.csv").read_text() == Path("b.csv").read_text()
    assert "no column 'f11'" in cli("prepare", "t.csv", "--missing", "f11=0").err


@pytest.mark.parametrize("code", [-4, 999, "UNK"])
def test_a_code_that_training_never_saw_is_missing_in_one_new_row(staged, code):
    x, y = staged(100)
    model = MatchAD(settings=BRIEF).fit(x, y)
    row = x[:1]
    expected = model.predict_table(row.assign(f0=np.nan))
    pd.testing.assert_frame_equal(model.predict_table(row.assign(f0=code)), expected)


def test_a_whole_column_of_a_new_code_is_refused(staged):
    x, y = staged(100)
    model = MatchAD(settings=BRIEF).fit(x, y)
    with pytest.raises(InputError, match=r"'f0' has '-4'.*missing code"):
        model.predict(x.assign(f0=-4))
    assert model.predict_table(x.assign(f0=-4), any_units=True).equals(
        model.predict_table(x.assign(f0=np.nan))
    )


def test_a_numeric_code_among_words_is_missing():
    assert n_missing(["never", "former", "current"] * 60 + ["-4"] * 10 + ["999"] * 10) == 20


def test_nine_is_no_stage_above_seven():
    x = np.random.default_rng(0).normal(size=(160, 3))
    assert cohort_of(x, np.resize([1, 2, 3, 4, 5, 6, 7, 9], 160)).stages.names == [*range(1, 8)]
