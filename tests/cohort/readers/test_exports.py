"""REDCap's exports and wide tables give what the same visits give as a clean, long table."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from matchad import read_cohort
from matchad.cohort.names import match
from matchad.settings import DataSettings


@pytest.fixture
def long():
    rng = np.random.default_rng(0)
    person = np.arange(120) // 3
    stage = rng.integers(3, size=120)
    visits = pd.DataFrame(
        {
            "subject": (101 + person).astype(str),
            "visit": np.tile(["bl", "m12", "m24"], 40),
            "diagnosis": np.array(["CN", "MCI", "AD"])[stage],
            "sex": np.array(["F", "M"])[person % 2],
            "smoker": person % 3 // 2,
            "mmse": 29 - 2 * stage - rng.integers(5, size=120),
            "hippocampus": (3500 - 300 * stage + rng.normal(0, 300, 120)).round(),
        }
    )
    return visits[np.arange(120) % 15 != 14]


def read(*tables, **settings):
    names = [f"t{i}.csv" for i in range(len(tables))]
    for name, cells in zip(names, tables, strict=True):
        cells.to_csv(name, index=False)
    return read_cohort(DataSettings(data=names, **settings))


def assert_same(cohort, clean):
    pd.testing.assert_frame_equal(
        cohort.features.frame.reset_index(drop=True),
        clean.features.frame.reset_index(drop=True),
        check_like=True,
    )
    assert cohort.labels.tolist() == clean.labels.tolist()
    assert cohort.meta.subjects.tolist() == clean.meta.subjects.tolist()


def redcap(long):
    """An enrolment event with the traits, three visits, and a repeating form of medications."""
    events = {"bl": "baseline_arm_1", "m12": "year_1_arm_1", "m24": "year_2_arm_1"}
    rows = long.rename(columns={"subject": "study_no", "visit": "redcap_event_name"})
    rows = rows.replace({"redcap_event_name": events})
    people = rows.drop_duplicates("study_no")[["study_no", "sex", "smoker"]]
    forms = [
        people.assign(
            redcap_event_name="enrollment_arm_1", dob="1950-01-02", demographics_complete=2
        ),
        rows.drop(columns=["sex", "smoker"]).assign(clinic_complete=rows.index % 3),
        *(
            people[["study_no"]].assign(
                redcap_event_name="baseline_arm_1",
                redcap_repeat_instrument="medication",
                redcap_repeat_instance=instance,
                dose=people.index * instance,
            )
            for instance in (1, 2)
        ),
    ]
    export = pd.concat(forms).sort_values("study_no", kind="stable").convert_dtypes()
    first = ["study_no", "redcap_event_name", "redcap_repeat_instrument", "redcap_repeat_instance"]
    return export[[*first, *export.columns.difference(first, sort=False)]]


def labelled(export):
    events = export["redcap_event_name"].str.removesuffix("_arm_1").str.replace("_", " ")
    status = {0: "Incomplete", 1: "Unverified", 2: "Complete"}
    names = {
        "study_no": "Study number",
        "redcap_event_name": "Event Name",
        "redcap_repeat_instrument": "Repeat Instrument",
        "redcap_repeat_instance": "Repeat Instance",
        "demographics_complete": "Complete?",
        "clinic_complete": "Complete?",
    }
    return export.assign(
        redcap_event_name=events.str.title() + " (Arm 1: Clinic)",
        **{name: export[name].map(status) for name in export if name.endswith("_complete")},
    ).rename(columns=names)


def resaved(export):
    statuses = {name: float for name in export if name.endswith("_complete")}
    return (
        export.astype(statuses)
        .replace("", " ")
        .rename(columns=dict(zip(statuses, map(str.upper, statuses), strict=True)))
    )


@pytest.mark.parametrize(
    "form", [lambda export: export, labelled, resaved], ids=["raw", "labelled", "resaved"]
)
def test_a_redcap_export_is_its_visits(long, form):
    cohort = read(form(redcap(long)))
    assert_same(cohort, clean := read(long))
    assert cohort.meta.visits.years.tolist() == clean.meta.visits.years.tolist()
    assert "Rows of repeating forms, set aside: 80 (medication 80)." in cohort.account.sentences


def test_two_exports_join_by_event(long):
    export = redcap(long)
    scans = export.dropna(subset="hippocampus")[["study_no", "redcap_event_name", "hippocampus"]]
    assert_same(read(export.drop(columns="hippocampus"), scans[::-1]), read(long))


def test_the_instances_of_a_repeating_form_with_the_diagnosis_are_visits(long):
    rows = long.drop(columns="visit").rename(columns={"subject": "record_id"})
    visits = rows.drop(columns=["sex", "smoker"]).assign(
        redcap_repeat_instrument="clinic_visit",
        redcap_repeat_instance=rows.groupby("record_id").cumcount() + 1,
    )
    people = rows.drop_duplicates("record_id")[["record_id", "sex", "smoker"]]
    export = pd.concat([people, visits]).sort_values("record_id", kind="stable")
    cohort = read(export)
    assert_same(cohort, read(long))
    assert cohort.meta.visits.names[:4].tolist() == ["1", "2", "3", "1"]


def test_an_access_group_is_the_site_and_a_measurement_is_not_carried_on(long):
    export = redcap(long)
    export["redcap_data_access_group"] = np.where(export["study_no"] < "120", "north", "south")
    export["hippocampus"] = export["hippocampus"].where(export["redcap_event_name"] < "c")
    is_last = export["redcap_event_name"] == "year_2_arm_1"
    cohort = read(
        export.assign(in_care=pd.Series(np.arange(len(export)) % 2, export.index).where(is_last))
    )
    assert cohort.features.frame["in_care"].count() == is_last.sum()
    assert list(cohort.meta.sites.categories) == ["north", "south"]
    assert cohort.features.frame["hippocampus"].count() == 40


def wide(long, name):
    cells = long.pivot(index=["subject", "sex", "smoker"], columns="visit")
    number = {"bl": 1, "m12": 2, "m24": 3}
    names = [name.format(measure=m, visit=v, n=number[v], k=number[v] - 1) for m, v in cells]
    return cells.set_axis(names, axis="columns").reset_index()


NAMES = [
    "{measure}_v{n}",
    "{measure}.{n}",
    "{measure}{n}",
    "{measure}_{visit}",
    "{measure} (Year {k})",
    "{measure}_T{k}",
    "V{n}_{measure}",
    "{visit}.{measure}",
    "{measure}V{n}",
    "w{n}{measure}",
]


@pytest.mark.parametrize("name", NAMES)
def test_a_wide_table_is_its_visits(long, name):
    assert_same(read(wide(long, name)), read(long))


def test_one_visits_label_or_a_baseline_without_an_ending_reshapes_too(long):
    cells = wide(long, "{measure}_{visit}")
    clean = read(long)
    assert_same(read(cells, label="diagnosis_bl"), clean)
    assert_same(read(cells.rename(columns=lambda name: name.removesuffix("_bl"))), clean)
    scans = long[["subject", "visit", "hippocampus"]]
    assert_same(read(cells.filter(regex="^(?!hippo)"), scans), clean)


def test_repeated_names_as_r_numbers_them_are_visits(long):
    cells = wide(long.rename(columns={"mmse": "abeta42"}), "{measure}.{k}")
    cells = cells.rename(columns=lambda name: name.removesuffix(".0"))
    assert_same(read(cells), read(long.rename(columns={"mmse": "abeta42"})))


def test_trials_beside_visits_stay_columns_and_ids_name_the_visit(long):
    trials = {f"ravlt_t{i}": np.arange(40) * i % 13 for i in range(1, 6)}
    cohort = read(wide(long, "{measure}_v{n}").assign(**trials).rename(columns={"subject": "id"}))
    assert len(cohort) == len(long) and set(trials) < set(cohort.schema.columns)
    assert cohort.meta.ids[1] == "101_v2"


def test_statas_monthly_dates_are_times(long):
    months = 690 + long["visit"].map({"bl": 0, "m12": 12, "m24": 24})
    dated = long.drop(columns="visit").assign(visit_date=months.astype(float))
    pyreadstat.write_dta(dated, "t.dta", variable_format={"visit_date": "%tm"})
    years = read_cohort(DataSettings(data="t.dta")).meta.visits.years
    np.testing.assert_allclose(years, (months - 690) / 12, atol=0.01)


def test_later_visits_never_predict_a_single_label(long):
    cells = wide(long, "{measure}_v{n}").drop(columns=["diagnosis_v1", "diagnosis_v3"])
    columns = read(cells, label="diagnosis_v2").schema.columns
    assert columns == ["sex", "smoker", "mmse_v1", "mmse_v2", "hippocampus_v1", "hippocampus_v2"]


def test_numbered_items_and_second_diagnoses_are_no_visits(long):
    rng = np.random.default_rng(0)
    items = {f"item_{i}": rng.integers(4, size=40) for i in range(1, 10)}
    cells = wide(long, "{measure}_{n}").assign(
        **items, abeta42=rng.random(40), apoe4=rng.integers(3, size=40)
    )
    assert {*items, "abeta42", "apoe4", "mmse"} < set(read(cells).schema.columns)
    first = long[long["visit"] == "bl"].drop(columns="visit")
    two = first.rename(columns={"diagnosis": "dx1"}).assign(dx2="depression", sbp1=120, sbp2=130)
    assert len(read(two, label="dx1")) == 40


@pytest.mark.parametrize(
    "form", [redcap, lambda long: wide(long, "{measure}_{visit}")], ids=["redcap", "wide"]
)
def test_they_train_prepare_and_predict_as_the_clean_table_does(cli, long, form):
    long.to_csv("clean.csv", index=False)
    long.drop(columns="diagnosis").to_csv("clean_new.csv", index=False)
    form(long).to_csv("own.csv", index=False)
    form(long).filter(regex="^(?!diagnosis)").to_csv("new.csv", index=False)
    assert cli("prepare", "own.csv", "--out", "ready.csv").code == 0
    for name in "clean", "own", "ready":
        assert cli("train", f"{name}.csv", "--out", name).code == 0
        new = "clean_new.csv" if name == "clean" else "new.csv"
        assert cli("predict", name, new, "--out", f"{name}/new.csv").code == 0
    assert Path("own/predictions.csv").read_text() == Path("ready/predictions.csv").read_text()
    for file in "predictions.csv", "new.csv":
        clean, own, ready = (
            pd.read_csv(f"{n}/{file}").filter(like="p_") for n in ("clean", "own", "ready")
        )
        pd.testing.assert_frame_equal(own, clean)
        pd.testing.assert_frame_equal(ready, clean)


def test_value_labels_of_no_known_order_take_that_of_their_codes(long):
    codes = long["diagnosis"].map({"CN": 1, "MCI": 2, "AD": 3})
    labels = {"diagnosis": {1: "well", 2: "frail", 3: "ill"}}
    long.assign(diagnosis=codes).to_stata("t.dta", write_index=False, value_labels=labels)
    stages = read_cohort(DataSettings(data="t.dta")).stages
    assert (stages.names, stages.ordered) == (["well", "frail", "ill"], True)


def test_a_model_with_a_garbled_name_still_finds_its_column():
    assert match(["AÎ²42"], ["Aβ42", "tau"]) == {"AÎ²42": "Aβ42"}
