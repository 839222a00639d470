"""Visits have an order and a time, however a table writes them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from matchad import InputError, MatchAD, read_cohort
from matchad.cohort.arrays import cohort_of
from matchad.cohort.visits.codes import read_code
from matchad.settings import DataSettings

PERSON = np.arange(90) // 3
YEARS = np.tile([2, 0, 0.5], 30)  # the file is not in order
START = pd.Series(pd.Timestamp("2011-01-15") + pd.to_timedelta(37 * PERSON, "D"))
DATES = START + pd.to_timedelta((365.25 * YEARS).round(), "D")


def table(**columns):
    rng = np.random.default_rng(0)
    features = pd.DataFrame(rng.normal(size=(90, 3))).add_prefix("f").round(3)
    stage = np.array(["CN", "MCI", "AD"])[rng.integers(3, size=90)]
    return features.assign(subject=[f"P{i}" for i in PERSON], label=stage, **columns)


def read(cells, **settings):
    cells.to_csv("t.csv", index=False)
    return read_cohort(DataSettings(data="t.csv", **settings))


def by_visit(*names):
    """Names for the visits at 0, 0.5 and 2 years."""
    return np.tile([names[2], names[0], names[1]], 30)


TIMED = {
    "visit_date": DATES.dt.strftime("%Y-%m-%d"),
    "Exam Date": DATES.dt.strftime("%d/%m/%Y"),
    "date": DATES.dt.strftime("%m/%d/%y %H:%M"),
    "scan_date": DATES.dt.strftime("%Y%m%d"),
    "pet_date": DATES.dt.strftime("%d%m%Y").astype(int),
    "mri_date": (DATES - pd.Timestamp("1899-12-30")).dt.days,
    "days_since_baseline": (365.25 * YEARS).round(),
    "MR Delay": (365.25 * YEARS).round(),
    "Month": 12 * YEARS,
    "time (weeks)": 52 * YEARS,
    "year": 2010 + PERSON % 4 + YEARS,
    "time": YEARS,
    "visit": by_visit("bl", "m06", "m24"),
    "session_id": by_visit("ses-M000", "ses-M006", "ses-M024"),
    "session": DATES.dt.strftime("ses-%Y%m%d"),
    "timepoint": by_visit("Baseline", "6 months", "2-year follow-up"),
    "event_name": by_visit("baseline_arm_1", "month_6_arm_1", "year_2_arm_1"),
}


@pytest.mark.parametrize("name", TIMED)
def test_a_usual_column_gives_years_and_is_no_feature(name):
    cohort = read(table(**{name: TIMED[name]}))
    np.testing.assert_allclose(cohort.meta.visits.years, YEARS, atol=0.01)
    assert cohort.meta.visits.order.tolist() == [2, 0, 1] * 30
    assert cohort.schema.columns == ["f0", "f1", "f2"]
    assert not any("201" in visit for visit in cohort.meta.visits.names)


@pytest.mark.parametrize("per_year", [365.25, 52.18, 12, 1])
def test_age_tells_the_unit_and_stays_a_feature(per_year):
    age = np.floor(70 + PERSON / 7 + YEARS)
    cohort = read(table(t=YEARS * per_year, age=age), time="t")
    np.testing.assert_allclose(cohort.meta.visits.years, YEARS, atol=0.01)
    assert "age" in cohort.schema.columns and "t" not in cohort.schema.columns


@pytest.mark.parametrize("settings", [{}, {"time": "Age"}])
def test_age_can_be_the_time(settings):
    cohort = read(table(Age=70 + PERSON / 7 + YEARS), **settings)
    np.testing.assert_allclose(cohort.meta.visits.years, YEARS, atol=1e-5)
    assert "Age" in cohort.schema.columns


def test_a_unit_that_cannot_be_told_is_asked_for():
    cells = table(time=12 * YEARS)
    with pytest.raises(InputError, match=r"'time' cannot be told.*--time-unit"):
        read(cells, time="time")
    found = read(cells)
    assert found.meta.visits.years is None and found.meta.visits.order.tolist() == [2, 0, 1] * 30
    assert "--time-unit" in " ".join(found.account.sentences)
    np.testing.assert_allclose(read(cells, time_unit="months").meta.visits.years, YEARS)
    with pytest.raises(InputError, match="over 120 years"):
        read(table(years=365 * YEARS), time="years")


def test_dates_whose_day_and_month_could_be_swapped_are_never_guessed():
    cells = table(date=by_visit("01/02/2010", "01/08/2010", "01/02/2012"))
    for settings in {"time": "date"}, {"visits": "first"}:
        with pytest.raises(InputError, match="could be swapped"):
            read(cells, **settings)
    notes = " ".join((found := read(cells)).account.sentences)
    assert found.meta.visits.years is None and "day-first" in notes and "2010" not in notes
    years = read(cells, time_unit="day-first").meta.visits.years
    np.testing.assert_allclose(years, YEARS, atol=0.01)


def test_a_visit_without_a_date_takes_the_time_of_its_code():
    dates = TIMED["visit_date"].mask(np.arange(90) % 7 == 0)
    cohort = read(table(visit_date=dates, visit=TIMED["visit"]))
    np.testing.assert_allclose(cohort.meta.visits.years, YEARS, atol=0.01)


@pytest.mark.parametrize("wrong", ["1900-01-01", "9999-09-09", "2001-01-15"])
def test_a_placeholder_or_a_mistyped_date_yields_to_the_visit_code(wrong):
    dates = TIMED["visit_date"].mask(np.arange(90) == 0, wrong)
    cohort = read(table(visit_date=dates, visit=TIMED["visit"]))
    np.testing.assert_allclose(cohort.meta.visits.years, YEARS, atol=0.01)


def test_a_date_in_three_columns_is_one_date():
    parts = {f"visit_{part}": getattr(DATES.dt, part) for part in ("day", "month", "year")}
    cohort = read(table(**parts))
    np.testing.assert_allclose(cohort.meta.visits.years, YEARS, atol=0.01)
    assert cohort.schema.columns == ["f0", "f1", "f2"]


def test_a_dated_table_joins_the_nearest_visit(prepare):
    files = {
        "a.csv": "subject,label,visit_date\nA,CN,2018-01-20\nA,AD,2020-01-20\nB,CN,2018-03-20",
        "b.csv": "subject,tau,lp_date\nA,300,29/01/2020\nB,200,20/03/2019",
    }
    rows = prepare(files).table[["time", "tau"]].round(1).fillna(-1)
    assert rows.values.tolist() == [[0, -1], [2, 300], [0, -1], [1, 200]]


def test_prepare_writes_the_first_visits_alone(prepare):
    files = {"t.csv": table(visit=TIMED["visit"]).to_csv(index=False)}
    assert len(prepare(files, "--visits", "first").table) == 30


def test_an_age_that_moves_on_leaves_decimal_commas_alone(prepare):
    cells = table(years=YEARS, age=pd.Series(70 + PERSON).where(YEARS == 0), volume="3.279")
    rows = prepare({"t.csv": cells.to_csv(index=False, sep=";", decimal=",")}).table
    assert (rows["volume"] == 3279).all() and rows["age"].iloc[2] == 70.5


def test_other_dates_and_durations_are_no_times():
    cells = table(birth_date=START.dt.strftime("%Y-%m-%d"), years=12 + PERSON % 5)
    cohort = read(cells)
    assert cohort.meta.visits.years is None and "years" in cohort.schema.columns
    single = read(table(time=YEARS + PERSON).assign(subject=range(90)))
    assert single.meta.visits is None and "time" in single.schema.columns


@pytest.mark.parametrize(
    "names",
    [
        ["1", "2", "10"],
        ["V1", "V2", "V10"],
        ["screening", "baseline", "follow-up"],
        ["ses-M24", "ses-M108", "ses-M120"],
        ["bl", "fu1", "final"],
        ["Initial", "Annual 1", "Annual 2"],
        ["pre", "post", "post 2"],
        ["2019-12-31", "2020-01-13", "2021-01-01"],
    ],
    ids=lambda names: names[1],
)
def test_the_first_visit_is_the_earliest_wherever_it_stands(names):
    cohort = read(table(visit=by_visit(*names)), visits="first")
    assert cohort.features.frame["f0"].tolist() == table()["f0"][1::3].tolist()


def test_the_ending_of_an_id_orders_the_visits():
    ids = [f"OAS2_{i:04}_MR{n}" for i, n in zip(PERSON, by_visit(1, 2, 10), strict=True)]
    visits = read(table().drop(columns="subject").assign(id=ids)).meta.visits
    assert visits.order.tolist() == [2, 0, 1] * 30
    assert (visits.subject_names[0], visits.names[0]) == ("OAS2_0000", "MR10")


@pytest.mark.parametrize(
    "spellings",
    [
        ["ses-M048", "ses-M48", "m48", "Month 48", "year_4_arm_1", "Year 4 (Arm 1: Clinic)"],
        ["bl", "ses-M000", "Baseline", "baseline_arm_1", "m0"],
        ["ses-01", "1", "V1", "visit_1", "1.0"],
    ],
)
def test_spellings_of_one_visit_share_a_key(spellings):
    (key,) = {read_code(name).key for name in spellings}
    assert key not in {read_code(name).key for name in ["m48b", "fu1", "screening", "v1a", "48"]}


@pytest.mark.parametrize("times", [YEARS + 3, DATES, DATES.astype(str), DATES - START])
def test_the_estimator_takes_years_or_dates(times):
    cells = table()
    cohort = cohort_of(cells[["f0", "f1"]], cells["label"], groups=PERSON, times=times)
    np.testing.assert_allclose(cohort.meta.visits.years, YEARS, atol=0.01)


def test_the_estimator_finds_a_time_among_the_columns():
    cells = table(months=12 * YEARS)
    model = MatchAD(settings={"rounds": 1, "steps": 2}).fit(
        cells.drop(columns="label"), cells["label"]
    )
    assert model.model_.schema.columns == ["f0", "f1", "f2"]


def test_a_trait_that_is_typed_once_holds_and_age_moves_on():
    is_first = YEARS == 0
    once = {"sex": np.array(["F", "M"])[PERSON % 2], "age": 70 + PERSON, "mmse": 30 - PERSON % 9}
    once = {name: pd.Series(values).where(is_first) for name, values in once.items()}
    frame = read(table(years=YEARS, **once)).features.frame
    assert frame["sex"].tolist() == np.array(["female", "male"])[PERSON % 2].tolist()
    assert frame["age"].tolist() == (70 + PERSON + YEARS).tolist()
    assert frame["mmse"].notna().tolist() == is_first.tolist()


@pytest.mark.parametrize("subject", ["subject", "id"])
def test_every_file_of_rows_names_the_subject_and_the_visit(cli, subject):
    cells = table(visit=TIMED["visit"], visit_date=TIMED["visit_date"])
    cells.rename(columns={"subject": subject}).to_csv("t.csv", index=False)
    assert cli("train", "t.csv", "--out", "run", report=True).code == 0
    assert cli("predict", "run", "t.csv", "--out", "new.csv", "--explain", "why.csv").code == 0
    options = ["--budgets", 12, "--draws", 1, "--methods", "logistic_regression", "--jobs", 1]
    assert cli("evaluate", "t.csv", *options, "--out", "compared", report=True).code == 0
    visits = set(zip(cells["subject"], cells["visit"], strict=True))
    names = [
        "run/predictions",
        "run/reasons",
        "run/displacement",
        "new",
        "why",
        "compared/predictions",
    ]
    for name in names:
        rows = pd.read_csv(f"{name}.csv")
        assert set(zip(rows["subject"], rows["visit"], strict=True)) <= visits, name
    assert pd.read_csv("new.csv")["id"].is_unique == (subject == "subject")
    assert "to_visit" in pd.read_csv("run/plans/step_1.csv")
    for path in Path("run").rglob("*.*"):
        assert cells["visit_date"][0].encode() not in path.read_bytes()


@pytest.mark.parametrize("name", ["visit_date", "Month", "visit", "session"])
def test_prepare_writes_the_time_and_trains_the_same(cli, name):
    table(**{name: TIMED[name]}).to_csv("t.csv", index=False)
    assert cli("prepare", "t.csv", "--out", "ready.csv").code == 0
    np.testing.assert_allclose(pd.read_csv("ready.csv")["time"], YEARS, atol=0.01)
    for data, out in ("t.csv", "direct"), ("ready.csv", "prepared"):
        assert cli("train", data, "--out", out).code == 0
        assert (
            cli(
                "predict", "prepared" if out == "prepared" else out, "t.csv", "--out", f"{out}.csv"
            ).code
            == 0
        )
    assert (
        Path("direct/predictions.csv").read_text() == Path("prepared/predictions.csv").read_text()
    )
    assert Path("direct.csv").read_text() == Path("prepared.csv").read_text()
    assert "time" not in json.loads(Path("prepared/run.json").read_text())["features"]
