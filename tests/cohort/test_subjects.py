"""One subject's rows stay together, however the table marks them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from matchad import InputError, read_cohort
from matchad.cohort.arrays import cohort_of
from matchad.settings import DataSettings

PERSON = np.tile(np.arange(100), 3)
VISIT = np.arange(3).repeat(100)


def visits(noise, n_columns=10):
    """Three visits of 100 people, whose stages have nothing to do with their features."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, n_columns))[PERSON] + rng.normal(0, noise, (300, n_columns))
    return pd.DataFrame(x).add_prefix("f").assign(label=rng.integers(3, size=100)[PERSON])


def read(table, **settings):
    table.to_csv("t.csv", index=False)
    return read_cohort(DataSettings(data="t.csv", **settings))


def from_python(table):
    return cohort_of(table.drop(columns="label"), table["label"])


def test_noise_scores_nothing_when_the_subject_column_has_an_unknown_name(cli):
    visits(0.2).assign(PATNO=3000 + 7 * PERSON, visit=VISIT).to_csv("t.csv", index=False)
    assert "300 rows of 100 subjects" in cli("train", "t.csv", "--out", "run").out
    assert json.loads(Path("run/metrics.json").read_text())["out_of_fold"]["kappa"] < 0.2


@pytest.mark.parametrize("reader", [read, from_python])
@pytest.mark.parametrize(
    ("noise", "columns"),
    [
        (5, {"projid": 3000 + 7 * PERSON, "wave": VISIT}),
        (5, {"who": [f"STUDY-{i}x" for i in PERSON], "visit": VISIT}),
        (0.7, {"nummer": 1 + PERSON}),
        (0.7, {"specimen": [f"{300 + i}_{v}" for i, v in zip(PERSON, VISIT, strict=True)]}),
        (
            0.7,
            {
                "file": [
                    f"sub-{i:03}_ses-{v}_T1w.nii.gz" for i, v in zip(PERSON, VISIT, strict=True)
                ]
            },
        ),
        (0.7, {"tag": [f"V{v}_P{i:03}" for i, v in zip(PERSON, VISIT, strict=True)]}),
        (
            0.7,
            {"tag": [f"P{i}_201{v}-0{1 + i % 9}-1{v}" for i, v in zip(PERSON, VISIT, strict=True)]},
        ),
        (
            5,
            {
                "subject": [
                    ["ab", "AB", "AB-"][v] + f"{i:03}" for i, v in zip(PERSON, VISIT, strict=True)
                ]
            },
        ),
        (0.7, {"tube": [f"M{i}{'abc'[v]}" for i, v in zip(PERSON, VISIT, strict=True)]}),
    ],
    ids=[
        "number by wave",
        "text by visit",
        "alike rows",
        "stem",
        "file",
        "visit first",
        "dated",
        "spellings",
        "stem and letter",
    ],
)
def test_a_key_is_found_by_how_it_repeats(reader, noise, columns):
    cohort = reader(visits(noise).assign(**columns))
    assert adjusted_rand_score(cohort.meta.subjects, PERSON) == 1
    assert next(iter(columns)) not in cohort.schema.columns


@pytest.mark.parametrize("reader", [read, from_python])
@pytest.mark.parametrize("name", ["proband", "RID"])
def test_a_key_is_found_with_many_visits_or_with_gaps(reader, name):
    table = visits(5)
    many = reader(table.assign(**{name: np.arange(300) // 25}, visit=np.arange(300) % 25))
    assert many.meta.subjects.max() == 11
    key = pd.Series(PERSON).map("P{}".format).mask(PERSON % 7 == 0)
    gaps = reader(visits(0.1).assign(**{name: key}, visit=VISIT))
    assert adjusted_rand_score(gaps.meta.subjects, PERSON) > 0.97


@pytest.mark.parametrize("reader", [read, from_python])
@pytest.mark.parametrize(("noise", "columns"), [(5, {"visit": VISIT}), (0.7, {})])
def test_a_subject_that_is_typed_once_holds_for_the_rows_below(reader, noise, columns):
    order = PERSON.argsort(stable=True)
    table = visits(noise).assign(
        subject=pd.Series(PERSON).map("P{}".format).where(VISIT == 0), **columns
    )
    assert adjusted_rand_score(reader(table.iloc[order]).meta.subjects, PERSON[order]) == 1


def test_an_index_of_subjects_groups_the_rows():
    table = visits(5).set_axis(pd.Index(PERSON, name="subject"))
    assert adjusted_rand_score(from_python(table).meta.subjects, PERSON) == 1


@pytest.mark.parametrize("name", ["scan_date", "converted", "DX_bl", "scan_id"])
def test_the_estimator_leaves_out_by_name_what_the_command_does(staged, name):
    x, y = staged(100)
    assert name not in cohort_of(x.rename(columns={"f9": name}), y).schema.columns
    assert name in cohort_of(x.rename(columns={"f9": name}), y, keep=[name]).schema.columns


@pytest.mark.parametrize("n_copies", [2, 3])
def test_copies_of_a_questionnaire_are_one_subject(n_copies):
    items = pd.DataFrame(np.random.default_rng(0).integers(4, size=(120, 15))).add_prefix("item")
    table = pd.concat([items.assign(label=np.arange(120) % 3)] * n_copies)
    assert read(table).meta.subjects.tolist() == [*range(120)] * n_copies


@pytest.mark.parametrize("mark", ",.")
def test_a_key_with_thousands_separators_is_found(mark):
    keys = [f"{3000 + 7 * i:,}".replace(",", mark) for i in PERSON]
    cohort = read(visits(5).assign(PATNO=keys, visit=VISIT))
    assert adjusted_rand_score(cohort.meta.subjects, PERSON) == 1


@pytest.mark.parametrize("reader", [read, from_python])
def test_near_identical_rows_are_one_subject(reader):
    assert adjusted_rand_score(reader(visits(0.1)).meta.subjects, PERSON) > 0.97


def test_a_few_rescans_among_single_visits_are_found():
    table = visits(0.01)[:110]
    assert adjusted_rand_score(read(table).meta.subjects, PERSON[:110]) == 1


def test_a_named_subject_column_settles_it():
    assert read(visits(0.1).assign(n=range(300)), subject="n").meta.subjects.max() == 299


def test_too_many_near_identical_rows_to_pair_are_refused(monkeypatch):
    monkeypatch.setattr("matchad.cohort.repeats._MAX_ROWS", 200)
    with pytest.raises(InputError, match="--subject"):
        read(visits(0.1))


def test_measurements_that_repeat_are_no_subjects():
    rng = np.random.default_rng(0)
    age = rng.integers(20, 90, 400)
    table = pd.DataFrame(age[:, None] / 10 + rng.normal(size=(400, 8))).add_prefix("f")
    table = table.assign(age=age, score=rng.integers(30, size=400), visit=np.arange(400) % 2)
    cohort = read(table.assign(label=age // 50))
    assert cohort.meta.subjects.max() == 399 and {"age", "score"} < set(cohort.schema.columns)


@pytest.mark.parametrize("ids", [{}, {"id": range(200)}, {"subject": np.arange(200) // 2 * 2}])
def test_copies_are_one_subject_whatever_their_ids(ids):
    rows = np.tile(np.arange(100), 2)
    subjects = read(visits(0, 2).iloc[rows].assign(**ids)).meta.subjects
    assert (subjects[:100] == subjects[100:]).all() and subjects.max() >= 49


@pytest.mark.parametrize("n_levels", [2, 3, 7])
def test_rows_that_match_by_chance_are_not_copies(n_levels):
    codes = np.random.default_rng(0).integers(n_levels, size=(600, 5))
    table = pd.DataFrame(codes).add_prefix("item").rename(columns={"item0": "label"})
    assert table.duplicated().any() and read(table).meta.subjects.max() == 599


@pytest.mark.parametrize("reader", [read, from_python])
@pytest.mark.parametrize("name", ["centre", "Scanner", "scanner_id", "batch", "Study Site"])
def test_a_site_is_neither_a_feature_nor_a_subject(staged, reader, name):
    x, y = staged(200)
    cohort = reader(x.assign(label=y, **{name: np.arange(200) % 12}))
    assert len(cohort.meta.sites.categories) == 12 and cohort.meta.subjects.max() == 199
    assert cohort.schema.columns == list(x)


def test_a_second_site_column_is_left_out_and_a_kept_one_serves_new_rows(cli, staged):
    x, y = staged(100)
    table = x.assign(label=y, scanner=["GE", "Siemens"] * 50, centre=np.arange(100) % 5)
    assert read(table).schema.columns == list(x)
    assert cli("train", "t.csv", "--keep", "scanner,centre", "--out", "run").code == 0
    assert cli("predict", "run", "t.csv").code == 0
