"""The files here are typed from NACC's published layouts. They describe nobody."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from matchad import MatchAD
from matchad.cohort.read import read_cohort
from matchad.settings import DataSettings

OLD = """
    NACCID,NACCADC,NACCVNUM,VISITMO,VISITDAY,VISITYR,SEX,HISPANIC,NACCAGE,EDUC,NACCUDSD,NORMCOG,CDRSUM,NACCMMSE
    NACC000001,289,2,1,10,2011,1,0,71,16,3,0,1.5,27
    NACC000001,289,1,1,10,2010,1,0,70,16,1,1,0,29
    NACC000002,354,1,6,1,2012,2,9,88,99,4,0,9,96
    NACC000003,354,1,3,15,2015,2,1,65,9,8,0,0.5,-4
    NACC000004,289,1,7,4,2016,1,0,80,12,2,0,0.5,28
"""
NEW = """
    NACCID,NACCADC,NACCVNUM,VISITDATE,NACCSEX,NACCHISP,NACCAGE,EDUC,NACCUDSD,NORMCOG,CDRSUM,NACCMMSE
    NACC000001,289,2,2011-01-10,1,0,71,16,3,0,1.5,27
    NACC000001,289,1,2010-01-10,1,0,70,16,1,1,0,29
    NACC000002,354,1,2012-06-01,2,9,88,99,4,0,9,96
    NACC000003,354,1,2015-03-15,2,1,65,9,8,0,0.5,-4
    NACC000004,289,1,2016-07-04,1,0,80,12,2,0,0.5,28
"""
MRI = """
    NACCADC,NACCID,MRIMO,MRIDY,MRIYR,NACCMVOL,MRIFIELD,NACCICV,HIPPOVOL,LATVENT,LENTM,CSFVOL
    289,NACC000001,1,11,2010,0,2,8888.888,88.8888,888.8888,88.8888,8888.8888
    289,NACC000001,12,1,2010,1,2,1400.5,6.1,95.25,8.8888,310
    354,NACC000002,6,1,2014,1,2,9999.999,4.9,88.9,3.1,350
    354,NACC000003,3,88,2015,1,1,1300,99.9999,20,3.4,290
"""
CSF = """
    NACCADC,NACCID,CSFABETA,CSFPTAU,CSFTTAU,CSFLPMO,CSFLPDY,CSFLPYR,CSFABMD,CSFPTMD,CSFTTMD
    289,NACC000001,500,40,300,1,12,2010,1,1,1
    289,NACC000001,888,-4,999,2,1,2011,2,-4,2
    354,NACC000003,700,50,250,3,15,2017,1,1,1
"""


@pytest.fixture
def prepare(prepare):
    """One row a person, unless a test asks otherwise."""
    return lambda files, *options: prepare(files, "--visits", "first", *options)


def values(column):
    return [None if pd.isna(value) else value for value in column]


@pytest.mark.parametrize("visits", [OLD, NEW, NEW.replace("2015-03-15", "2015-03-15 00:00:00")])
def test_a_visit_file_alone_gives_first_visits_in_either_layout(prepare, visits):
    result = prepare({"anything.csv": visits})
    assert Path("prepared.csv").read_text().splitlines() == [
        "id,label,subject,site,NACCAGE,SEX,EDUC,HISPANIC",
        "NACC000001,normal,NACC000001,289,70,1,16,0",
        "NACC000002,dementia,NACC000002,354,88,2,,",
        "NACC000003,,NACC000003,354,65,2,9,1",
        "NACC000004,impaired,NACC000004,289,80,1,12,0",
    ]
    assert "NACCUDSD 8, unlabelled: 1" in result.out and "Missing codes masked: 2" in result.out


def test_missing_codes_belong_to_their_column(prepare):
    file = """
        NACCID,NACCUDSD,NACCAGE,EDUC,TRAILA,NACCMMSE,TRAILB,DELSEV,ANIMALS
        NACC000001,1,88,9,96,96,996,8,78
    """
    result = prepare({"visits.csv": file}, "--features", "demographics,cognition")
    names = ["NACCAGE", "EDUC", "TRAILA", "NACCMMSE", "TRAILB", "DELSEV", "ANIMALS"]
    assert values(result.table.iloc[0][names]) == [88, 9, 96, None, None, 0, None]
    assert "outside their range masked: 1 (ANIMALS 1)" in result.out


def test_scans_and_samples_join_the_nearest_visit(prepare):
    result = prepare({"a.csv": OLD, "b.csv": MRI, "c.csv": CSF})
    table = result.table
    assert table.index.tolist() == ["NACC000001", "NACC000002", "NACC000003"]
    assert values(table["label"]) == ["mci", None, None]
    assert values(table["NACCAGE"]) == [71, 90, 65]  # the second is scanned two years on
    assert values(table["SEX"]) == [1, 2, 2]
    assert values(table["NACCICV"]) == [1400.5, None, 1300]
    assert values(table["HIPPOVOL"]) == [6.1, 4.9, None]
    assert values(table["LATVENT"]) == [95.25, 88.9, 20]
    assert values(table["LENTM"]) == [None, 3.1, 3.4]
    assert values(table.loc["NACC000001", ["CSFABETA", "CSFPTAU", "CSFTTAU"]]) == [888, None, 999]
    assert table["CSFABETA"][1:].isna().all()
    assert not {"MRIFIELD", "MRIYR", "NORMCOG", "CDRSUM", "NACCMMSE"} & set(table)
    for line in "without volumes, dropped: 1", "without a scan, dropped: 1", "days, unlabelled: 1":
        assert line in result.out


@pytest.mark.parametrize(
    ("scanned", "label"),
    [
        ("7,2,2010", "normal"),
        ("7,3,2010", "mci"),
        ("7,2,2009", "normal"),
        ("7,1,2009", None),
        ("88,88,8888", None),
    ],
)
def test_the_window_is_183_days_and_a_tie_goes_to_the_earlier_visit(prepare, scanned, label):
    visits = "NACCID,VISITDATE,NACCUDSD\nNACC000001,2010-01-01,1\nNACC000001,2010-12-31,3"
    scans = f"NACCID,MRIMO,MRIDY,MRIYR,HIPPOVOL\nNACC000001,{scanned},6"
    assert values(prepare({"v.csv": visits, "m.csv": scans}).table["label"]) == [label]


def test_all_visits_share_their_subject(prepare):
    table = prepare({"a.csv": OLD}, "--visits", "all").table
    assert table["label"][:2].to_dict() == {"NACC000001_1": "normal", "NACC000001_2": "mci"}
    assert table["subject"].nunique() == 4


@pytest.mark.parametrize("mark", ["_", ""])
def test_scan_files_are_read_with_or_without_underscores_and_never_pooled(prepare, mark):
    scans = "NACCID,SCANDT,LH_ENTORHINAL_AVGTH,LEFT_HIPPOCAMPUS,FREESURFER_VERSION\n".replace(
        "_", mark
    )
    scans += "".join(f"NACC00000{i},07/14/2016,3.{i},350{i},7\n" for i in range(1, 5))
    result = prepare({"a.csv": NEW, "b.csv": MRI, "c.csv": scans})
    assert values(
        result.table.loc["NACC000004", ["label", "LH_ENTORHINAL_AVGTH", "LEFT_HIPPOCAMPUS"]]
    ) == ["impaired", 3.4, 3504]
    assert "HIPPOVOL" not in result.table and "only c.csv is used" in result.out


def test_staging_is_opt_in_and_a_leak_cannot_be_kept(prepare):
    result = prepare({"a.csv": OLD}, "--features", "staging,csf")
    assert "no column of csf" in result.out
    assert values(result.table["CDRSUM"]) == [0, 9, 0.5, 0.5] and "nearly restate" in result.out
    assert "cannot restore NORMCOG" in prepare({"a.csv": OLD}, "--keep", "NORMCOG").err


def test_an_empty_column_is_reported_and_the_others_stay_aligned(cli):
    Path("t.csv").write_text(
        "NACCID,NACCUDSD,NACCAGE,CSFABETA,HIPPOVOL\nA,1,70,,6\nB,3,71,,5\nC,4,72,,4"
    )
    assert "constant or empty: CSFABETA" in cli("train", "t.csv", "--out", "run").out
    frame = read_cohort(DataSettings(data="t.csv")).features.frame
    assert frame.to_dict("list") == {"NACCAGE": [70, 71, 72], "HIPPOVOL": [6, 5, 4]}
    assert MatchAD.load("run").model_.schema.columns == ["NACCAGE", "HIPPOVOL"]
    assert cli("predict", "run", "t.csv").code == 0


def test_csf_is_scaled_within_its_assay_by_the_training_statistics(cli):
    def write(name, levels, methods):
        rows = range(len(levels))
        columns = {
            "NACCID": [f"NACC{i:06d}" for i in rows],
            "NACCUDSD": [1 + 3 * (i % 2) for i in rows],
            "CSFABETA": levels,
        }
        pd.DataFrame(columns | {"CSFABMD": methods}).to_csv(name, index=False)

    elisa = np.array([900, 400, 800, 450, 1000, 500])
    write("train.csv", [*elisa, *elisa / 4], [1] * 6 + [2] * 6)
    scaled = read_cohort(DataSettings(data="train.csv")).features.frame["CSFABETA"]
    np.testing.assert_allclose(scaled, np.tile(elisa / np.exp(np.log(elisa).mean()), 2))

    write("new.csv", [440, 110, 440, 440], [1, 2, 2, 8])
    assert (
        cli("train", "train.csv", "--out", "run").code == cli("predict", "run", "new.csv").code == 0
    )
    new = pd.read_csv("predictions.csv", keep_default_na=False)
    assert new["stage"][:3].tolist() == ["dementia", "dementia", "normal"]
    assert new["confidence"][0] == new["confidence"][1] and "rare_category" in new["flag"][3]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"nacc72.csv": OLD, "nacc74.csv": NEW}, "nacc74.csv are two releases of one table"),
        ({"a.csv": OLD, "b.csv": CSF.replace("NACC0", "X0")}, "No NACCID of the CSF samples"),
        ({"a.csv": OLD, "b.csv": "NACCID,HIPPOVOL\nNACC000001,6"}, "b.csv has no dates to join on"),
        ({"mri.csv": MRI}, "needs NACC's visit file"),
        ({"a.csv": OLD, "b.csv": MRI.replace("NACC0", "X0")}, "No NACCID of the scans"),
        ({"a.csv": OLD.replace(",16,3,", ",16,5,")}, "'NACCUDSD' has '5' on line 2 of a.csv"),
        ({"a.csv": OLD.replace(",88,", ",old,")}, "'NACCAGE' has 'old' on line 4 of a.csv"),
        ({"a.csv": "NACCID,VISITDATE,NACCUDSD\nA,01/02/2010,1"}, "day and month could be swapped"),
        (
            {"a.csv": NEW.replace("2012-06-01", "June")},
            "'June' on line 4 of a.csv, which is not a date",
        ),
        ({"a.csv": "NACCID,NACCUDSD,NACCAGE\n" + "A,1,850\n" * 20}, "other units or codes"),
    ],
)
def test_what_is_ambiguous_is_refused(prepare, files, message):
    result = prepare(files)
    assert result.code == 2 and message in result.err


def test_an_added_label_column_does_not_switch_the_reader_off(prepare):
    table = prepare({"a.csv": "NACCID,NACCUDSD,EDUC,CDRSUM,label\nA,1,99,0,x"}).table
    assert table.columns.tolist() == ["label", "subject", "EDUC"]
    assert values(table.iloc[0]) == ["normal", "A", None]


def test_new_people_need_no_csf_file_but_do_need_their_scans(cli):
    cli("simulate", "--format", "nacc", "--subjects", 60, "--out", "data")
    assert cli("train", "data", "--out", "run").code == 0
    csf, mri, _ = sorted(Path("data").iterdir())
    csf.write_text(csf.read_text().splitlines()[0])
    assert "taken as missing: CSFABETA" in cli("predict", "run", "data").out
    mri.unlink()
    assert "Add the study's tables" in cli("predict", "run", "data").err
