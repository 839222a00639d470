"""Columns that would give the diagnosis away."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

from matchad import InputError, MatchAD
from matchad.cohort.arrays import cohort_of
from matchad.cohort.leakage import _kappa
from matchad.cohort.simulate.table import simulate_table


@pytest.fixture
def labelled():
    return simulate_table(200, seed=0, labelled=1)


def test_text_that_splits_a_boundary_is_left_out_and_a_number_is_named(prepare, labelled):
    ill = (labelled["label"] != "normal") ^ (np.arange(200) < 8)
    table = labelled.assign(
        Group=np.where(ill, "patient", "volunteer"), TSH=np.linspace(1, 2, 200) - 5 * ill
    )
    result = prepare({"t.csv": table.to_csv(index=False)})
    assert set(table) - set(result.table) == {"id", "Group"}
    assert "'Group' alone splits 'normal' from 'mci' (kappa 0.92)" in result.out
    assert "'TSH' alone splits" in result.out and result.out.count("alone splits") == 2
    assert "Group" in prepare({"t.csv": table.to_csv(index=False)}, "--keep", "Group").table


RECODINGS = {
    "a number": lambda y: y,
    "in another order": lambda y: np.array([20, 5, 10])[y],
    "a finer scale": lambda y: np.where(y == 2, 1 + np.arange(len(y)) % 2, y / 2),
    "the middle stage": lambda y: 1 * (y == 1),
    "with mistakes": lambda y: np.where(np.arange(len(y)) % 50, y, 2 - y),
    "many codes": lambda y: 3 * np.random.default_rng(0).integers(8, size=len(y)) + (y + 1) % 3,
}


@pytest.mark.parametrize("recode", RECODINGS.values(), ids=RECODINGS)
def test_a_recoded_label_is_left_out_unless_kept(staged, recode):
    x, y = staged(400)
    x["group"] = recode(y)
    assert "group" not in cohort_of(x, y).schema.columns
    assert "group" in cohort_of(x, y, keep=["group"]).schema.columns


@pytest.mark.parametrize("codes", [["a", "b", "c"], [3, 1, 2]])
def test_a_recoding_is_found_from_sixteen_labels(staged, codes):
    x, y = staged(200)
    y[16:] = -1
    x["group"] = pd.Series(np.array(codes)[y]).where(y >= 0)
    assert "group" not in cohort_of(x, y).schema.columns


def test_strong_true_markers_stay(staged):
    x, y = staged(400)
    rng = np.random.default_rng(1)
    x["assay"] = 8 * y + rng.normal(size=400)
    x["recall"] = (9 - 4 * y + rng.normal(0, 0.8, 400)).round().clip(0, 10)
    x["amyloid_positive"] = 1 * ((y > 0) ^ (rng.random(400) < 0.08))
    x["volume"] = (4000 - 900 * y + rng.normal(0, 200, 400)).round()
    x["time_to_complete"] = x["assay"] + rng.normal(size=400)
    assert cohort_of(x, y).schema.columns == list(x)


def test_a_sign_that_matches_two_labels_by_chance_stays(staged):
    x, y = staged(200)
    y = np.r_[np.zeros(20, int), 1, 1, np.full(178, -1)]
    signs = 1 * (np.random.default_rng(0).random((200, 30)) < 0.2)
    signs[:22, 0] = y[:22]
    x = x.join(pd.DataFrame(signs).add_prefix("sign"))
    assert "sign0" in cohort_of(x, y).schema.columns


@pytest.mark.parametrize("name", ["scan_no", "SampleNumber", "accession", "k"])
def test_a_serial_number_that_follows_recruitment_is_left_out(staged, name):
    x, y = staged(300)
    rng = np.random.default_rng(0)
    numbers = rng.choice(1500, 300, replace=name != "k")  # without a usual name, none repeats
    x[name] = 1000 + np.sort(numbers)[y.argsort().argsort()]
    assert name not in cohort_of(x, y).schema.columns


@pytest.mark.parametrize(
    "name",
    [
        "years_to_dementia",
        "MonthsUntilConversion",
        "age at onset",
        "next_mmse",
        "died",
        "f1_24m",
        "f1_y2",
        "f1_fu",
        "last_f1",
        "AD_within_3y",
        "years_to_alzheimers",
        "dementia_onset_age",
        "autopsy_braak",
    ],
)
def test_the_future_is_left_out_unless_kept(staged, prepare, name):
    x, y = staged(100)
    x = x.rename(columns={"f0": name})
    files = {"t.csv": x.assign(label=y).to_csv(index=False)}
    assert name not in prepare(files).table and name not in cohort_of(x, y).schema.columns
    assert name in prepare(files, "--keep", name).table


def test_names_that_only_sound_like_the_future_or_a_diagnosis_stay(staged):
    names = [
        *["mother_age_at_death", "father_age_at_onset", "final_education_years", "will_to_live"],
        *["ravlt_later", "time_to_last_word", "hypertension_dx", "walk_6m", "mri_T1", "mri_T2"],
    ]
    x, y = staged(100)
    assert cohort_of(x.set_axis(names, axis=1), y).schema.columns == names


@pytest.mark.parametrize("name", ["air_time{}", "walk_{}m", "vitamin_d{}", "trial_{}"])
def test_numbered_tasks_are_no_later_visits(staged, name):
    x, y = staged(100)
    names = [name.format(i + 1) for i in range(10)]
    assert cohort_of(x.set_axis(names, axis=1), y).schema.columns == names


def test_a_test_result_that_mostly_agrees_with_the_diagnosis_stays(staged):
    x, y = staged(300, shares=(0.5, 0.5, 0))
    x["amyloid"] = np.where((y == 1) ^ (np.arange(300) % 14 == 0), "positive", "negative")
    assert "amyloid" in cohort_of(x, y).schema.columns


def test_large_whole_numbers_that_vary_as_measurements_do_are_features(prepare, staged):
    x, y = staged(60)
    x["clusterin"] = np.random.default_rng(0).integers(2 * 10**7, 6 * 10**7, 60)
    assert "clusterin" in prepare({"t.csv": x.assign(label=y).to_csv(index=False)}).table


@pytest.mark.parametrize("ordered", [True, False])
def test_the_cross_validated_kappa_equals_a_plain_search(ordered):
    rng = np.random.default_rng(0)
    codes, fold = rng.integers(8, size=200), np.arange(200) % 5
    above, guess = codes + rng.normal(0, 2, 200) < 3, np.zeros(200, bool)
    for k in range(5):
        seen = fold != k
        rules = [*(codes > cut for cut in range(8)), *(codes <= cut for cut in range(8))]
        best = max(rules, key=lambda rule: cohen_kappa_score(above[seen], rule[seen]))
        vote = np.array([above[seen & (codes == code)].mean() > 0.5 for code in codes])
        guess[~seen] = (best if ordered else vote)[~seen]
    assert _kappa(codes, above, np.ones(200), fold, ordered) == pytest.approx(
        cohen_kappa_score(above, guess)
    )


@pytest.mark.parametrize(
    ("name", "start"),
    [
        *(
            (name, 5)
            for name in [
                "record_id",
                "SubjID",
                "eid",
                "MRN",
                "DOB",
                "STUDYDATE",
                "DX_bl",
                "NACCDIED",
                "converted",
            ]
        ),
        ("n", 1),
        ("enrolled", 1001),
        ("born", 19_400_101),
    ],
)
def test_ids_dates_and_the_future_are_never_features(prepare, labelled, name, start):
    table = labelled.assign(**{name: start + np.arange(200) * (1 if start in (1, 1001) else 7)})
    assert name not in prepare({"t.csv": table.to_csv(index=False)}).table


def test_a_short_nacc_name_is_an_ordinary_column_elsewhere(prepare, labelled):
    assert (
        "CORT"
        in prepare({"t.csv": labelled.assign(CORT=labelled["age"]).to_csv(index=False)}).table
    )


@pytest.mark.parametrize(
    "ids",
    [
        lambda person, visit: {"id": person},
        lambda person, visit: {"id": person + visit, "Subject ID": person},
        lambda person, visit: {"id": person + visit, "study_id": person},
        lambda person, visit: {"ID": person + "_MR" + visit},
    ],
)
def test_repeat_visits_stay_together_with_no_option(cli, ids):
    rng, person = np.random.default_rng(0), np.arange(40).repeat(5)
    x = rng.normal(size=(40, 20))[person] + rng.normal(0, 0.01, (200, 20))
    keys = ids(
        pd.Series(person).astype(str).radd("p") + "x", pd.Series(np.arange(200) % 5).astype(str)
    )
    pd.DataFrame(x).add_prefix("x").assign(**keys, label=person % 2).to_csv("t.csv", index=False)
    result = cli("train", "t.csv", "--keep-labels", 0.6, "--out", "run")
    assert "200 rows of 40 subjects" in result.out
    assert json.loads(Path("run/metrics.json").read_text())["out_of_fold"]["kappa"] < 0.4
    assert (pd.read_csv("run/predictions.csv")["given"].isna().groupby(person).nunique() == 1).all()


@pytest.mark.parametrize("kind", ["numbers", "text"])
def test_which_stage_skips_a_test_is_not_learned(kind):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400)
    x = pd.DataFrame(rng.normal(size=(400, 10))).add_prefix("x")
    if kind == "text":
        x["coin"] = pd.Series(rng.choice(["heads", "tails"], 400)).where(y == 0)
    else:
        x.iloc[y == 1, :4] = np.nan
    ours, exposed = (
        MatchAD(settings={"hot_deck": on, "steps": 10}).fit(x, y).metrics_["out_of_fold"]["kappa"]
        for on in (True, False)
    )
    assert -0.25 < ours < 0.1 and exposed > 0.6


def test_the_estimator_never_learns_from_the_label_itself(labelled):
    x = labelled.drop(columns="id")
    with pytest.raises(InputError, match="X holds the label"):
        MatchAD().fit(x, x["label"])
    model = MatchAD(settings={"steps": 2}).fit(x, x["label"].to_numpy())
    assert "label" not in model.model_.schema.columns
