"""FreeSurfer's tables, BIDS participants, and plain tables that share an id."""

from pathlib import Path

import pandas as pd
import pytest

from matchad.cohort.read import read_cohort
from matchad.features.derive import find_ratios
from matchad.settings import DataSettings

PARTICIPANTS = """
    participant_id\tage\tsex\tdiagnosis
    sub-02\t89+\tF\tAD
    sub-01\t71,5\tM\tCN
    sub-04\tn/a\tF\tMCI
"""
ASEG = """
    Measure:volume\tLeft-Hippocampus\t5th-Ventricle\tEstimatedTotalIntraCranialVol
    01\t3500.1\t0.0\t1500000.123
    02\t2600.0\t1.5\t1400000.0
    03\t3300.0\t0.0\t0.0
"""
APARC = """
    lh.aparc.thickness\tlh_entorhinal_thickness\teTIV
    01\t3.41\t1500000.0
    02\t0.0\t1400000.0
"""


def values(column):
    return [None if pd.isna(value) else value for value in column]


@pytest.mark.parametrize("delimiter", ["\t", ",", " ", ";"])
def test_freesurfer_tables_join_bids_participants(prepare, delimiter):
    stats = {"aseg.txt": ASEG.replace("\t", delimiter), "lh.txt": APARC.replace("\t", delimiter)}
    result = prepare(stats | {"participants.tsv": PARTICIPANTS})
    assert {name: values(column) for name, column in result.table.reset_index().items()} == {
        "id": ["sub-02", "sub-01", "sub-04", "03"],
        "label": ["AD", "CN", "MCI", None],
        "age": [89, 71.5, None, None],
        "sex": ["F", "M", "F", None],
        "Left-Hippocampus": [2600, 3500.1, None, 3300],
        "5th-Ventricle": [1.5, 0, None, 0],
        "eTIV": [1400000, 1500000.123, None, None],
        "lh_entorhinal_thickness": [None, 3.41, None, None],
    }
    assert "both: 2; only in it: 1; not in it: 1" in result.out


def test_releases_share_their_names_and_a_head_size_of_zero_is_not_used(prepare):
    files = {
        "labels.csv": "id,label\na,CN\nb,AD",
        "v8.txt": "Measure:volume,Hippocampus,SegmentedTotalIntraCranialVol,eTIV,"
        "lhCerebralWhiteMatterVol,Left-Thalamus\na,3500,0,1500000,210000,7000",
        "v5.txt": "Measure:volume,Hippocampus,IntraCranialVol,lhCorticalWhiteMatterVol,"
        "Left-Thalamus-Proper\nb,2800,1400000,200000,6000",
    }
    table = prepare(files).table
    assert table["lhCerebralWhiteMatterVol"].tolist() == [210000, 200000]
    assert table["Left-Thalamus"].tolist() == [7000, 6000]
    frame = read_cohort(DataSettings(data="prepared.csv")).features.frame
    assert frame.shape[1] == 4
    (ratio,) = find_ratios(frame)
    assert ratio(frame) == pytest.approx([0.002333, 0.002], abs=1e-6)


def test_transposed_and_bare_names_give_the_same_columns(prepare):
    files = {
        "labels.csv": "id,label\na,CN\nb,AD",
        "lh.txt": "lh.aparc.thickness\ta\tb\nlh_entorhinal_thickness\t3.4\t2.5\n"
        "lh_insula_thickness\t3\t2.9",
        "rh.txt": "rh.aparc.thickness\tentorhinal\na\t3.3\nb\t2.4",
    }
    assert prepare(files).table.loc["b"].to_dict() == {
        "label": "AD",
        "lh_entorhinal_thickness": 2.5,
        "lh_insula_thickness": 2.9,
        "rh_entorhinal_thickness": 2.4,
    }


@pytest.mark.parametrize("scan", ["{p}_t{t}.long.{p}", "sub-{p}_ses-{t}"])
def test_repeat_scans_are_one_subject(prepare, scan):
    rows = [f"{scan.format(p=p, t=t)},{3000 + t}" for p in "ab" for t in (1, 2)]
    files = {
        "labels.csv": "id,label\na,CN\nb,AD",
        "aseg.csv": "\n".join(["Measure:volume,Left-Amygdala", *rows]),
    }
    table = prepare(files).table
    assert table.index.is_unique
    assert table[["subject", "label"]].values.tolist() == [["a", "CN"]] * 2 + [["b", "AD"]] * 2


def test_plain_tables_join_by_subject_and_visit_whatever_their_ids_are_called(prepare):
    files = {
        "a.csv": "Subject ID,Visit,CDR,age\n007,1,0,70\n007,2,0.5,72\n7,1,1,80",
        "b.csv": "ID;visit;volume\n7;1;2,5\n007;2;3,1\n007;1;3,3",
        "c.csv": "patient_id,educ\n007,12\n7,16",
    }
    table = prepare(files, "--label", "CDR").table
    assert table.reset_index().values.tolist() == [
        ["007_1", 0, "007", 1, 0, 70, 3.3, 12],
        ["007_2", 0.5, "007", 2, 2, 72, 3.1, 12],
        ["7_1", 1, "7", 1, 0, 80, 2.5, 16],
    ]


def test_tables_with_the_same_columns_stack_and_earlier_outputs_are_ignored(prepare):
    files = {
        "north.csv": "id,label,age\na,CN,70",
        "south.csv": "Age,ID,label\n80,b,AD",
        "predictions.csv": "id,given,stage,confidence,p_AD\na,CN,CN,0.9,0.1",
        "notes.txt": "",
    }
    assert prepare(files).table.to_dict("index") == {
        "a": {"label": "CN", "age": 70},
        "b": {"label": "AD", "age": 80},
    }


LABELS = "id,label,age\n007,CN,70\n008,AD,80"


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (
            "id,mmse\n7,29\n8,20",
            "No id of b.csv ('id' has 7, 8) matches one of a.csv ('id' has 007, 008)",
        ),
        ("id,mmse\n007,29\n8,20", "a.csv has the id '008' and b.csv has '8'"),
        ("name,mmse\n007,29", "b.csv has no id column"),
        (
            LABELS.replace("CN", "MCI"),
            "line 2 of a.csv and line 2 of b.csv, so these look like two releases",
        ),
        ("id,age,mmse\n008,81,20", "'age' has '80' for '008', but '81' on line 2 of b.csv"),
        ("id,mmse\n9,1\n008,20\n\n007,declined", "'mmse' has 'declined' on line 5 of b.csv"),
    ],
)
def test_what_is_ambiguous_names_the_file_and_the_cause(prepare, other, message):
    result = prepare({"a.csv": LABELS, "b.csv": other})
    assert result.code == 2 and message in result.err


def test_repeats_on_both_sides_need_a_visit(prepare):
    result = prepare({"a.csv": "id,label\na,CN\na,MCI", "b.csv": "id,mmse\na,29\na,25"})
    assert "Ids repeat in both a.csv and b.csv (first on line 3 of b.csv)" in result.err


@pytest.mark.parametrize(
    ("counter", "ids", "options"),
    [("ID", ("subject", "participant_id"), []), ("", ("Code", "Code"), ["--id", "Code"])],
)
def test_a_row_counter_never_pairs_people(prepare, counter, ids, options):
    files = {
        "a.csv": f"{counter},{ids[0]},label,date\n1,x,CN,2020-01-01\n2,y,AD,2020-01-01\n3,z,AD,",
        "b.csv": f"{counter},{ids[1]},hippo,date\n1,y,2.5,2020-02-02\n2,x,3.5,\n3,w,3,",
    }
    table = prepare(files, *options).table
    assert [values(table[name]) for name in ("label", "hippo")] == [
        ["CN", "AD", "AD", None],
        [3.5, 2.5, None, 3],
    ]


def test_visits_pair_under_different_names_or_are_declined(prepare):
    labels = {"a.csv": "id,visit,label\nx,1,CN\nx,2,MCI"}
    assert values(prepare(labels | {"b.csv": "id,session,hippo\nx,2,3"}).table["hippo"]) == [
        None,
        3,
    ]
    assert (
        "No visit of b.csv ('visit' has m12)"
        in prepare(labels | {"b.csv": "id,visit,hippo\nx,m12,3"}).err
    )


def test_sessions_keep_their_subject_and_label_when_a_table_lacks_some(prepare):
    scans = ["sub-a_ses-1", "sub-a_ses-2", "sub-b_ses-1", "sub-b_ses-2"]
    files = {
        "participants.tsv": """
            participant_id\tsession_id\tdiagnosis
            sub-a\tses-1\tCN
            sub-a\tses-2\tMCI
            sub-b\tses-1\tAD
            sub-c\tses-1\tCN
        """,
        "aseg.txt": "Measure:volume\tLeft-Amygdala\n"
        + "\n".join(f"{s}\t{i + 1}" for i, s in enumerate(scans)),
        "wmparc.txt": "Measure:volume\twm-lh-insula\nsub-b_ses-2\t9",
        "lh.txt": "lh.aparc.thickness\tlh_insula_thickness\nsub-a_ses-1\t3",
        "lh_dkt.txt": "lh.aparc.DKTatlas.thickness\tlh_insula_thickness\nsub-a_ses-1\t2.9",
    }
    table = prepare(files).table
    assert table.index.tolist() == [*scans[:3], "sub-c", scans[3]]
    assert values(table["label"]) == ["CN", "MCI", "AD", "CN", None]
    assert table["subject"].tolist() == ["sub-a", "sub-a", "sub-b", "sub-c", "sub-b"]
    assert values(table["Left-Amygdala"]) == [1, 2, 3, None, 4]
    assert table.filter(like="insula").count().tolist() == [1, 1, 1]


def test_sessions_join_however_many_digits_they_have(prepare):
    files = {
        "a.tsv": "participant_id\tsession_id\tlabel\nsub-1\tses-M000\tCN\nsub-1\tses-M048\tAD",
        "b.tsv": "participant_id\tsession_id\tvolume\nsub-1\tses-M48\t2\nsub-1\tses-M00\t3",
    }
    assert prepare(files).table[["time", "volume"]].values.tolist() == [[0, 3], [4, 2]]


def test_tables_without_a_visit_column_join_and_stack_by_their_time(prepare):
    files = {
        "a.csv": "subject,month,label\nA,0,CN\nB,0,CN",
        "b.csv": "subject,month,label\nA,12,AD\nB,12,CN",
        "c.csv": "subject,month,volume\nB,12,4\nA,12,3\nB,0,2\nA,0,1",
    }
    assert prepare(files).table["volume"].tolist() == [1, 2, 3, 4]


def test_a_dropped_column_may_differ_between_tables(prepare):
    files = {"a.csv": "id,label,sex\na,CN,M\nb,AD,M", "b.csv": "id,sex,mmse\na,1,29\nb,1,20"}
    assert "--drop" in prepare(files).err
    assert prepare(files, "--drop", "sex").table.columns.tolist() == ["label", "mmse"]


def test_freesurfers_row_numbers_are_not_joined_as_ids(prepare):
    files = {
        "a.txt": "Measure:volume\tLeft-Hippocampus\n0\t3500\n1\t2600",
        "l.csv": "id,label\n1,CN\n2,AD",
    }
    assert "--subjects" in prepare(files).err


def test_a_table_of_two_releases_has_one_thalamus_and_no_false_zeros(prepare):
    files = {
        "a.txt": "Measure:volume\tLeft-Thalamus-Proper\tLeft-Thalamus\tLeft-Putamen\t"
        "5th-Ventricle\n"
        "a\t7000\t0.0\t0.0\t0.0\nb\t0.0\t6500\t4000\t2",
        "l.csv": "id,label\na,CN\nb,AD",
    }
    table = prepare(files).table.drop(columns="label").fillna(-1)
    assert table.to_dict("list") == {
        "Left-Thalamus": [7000, 6500],
        "Left-Putamen": [-1, 4000],
        "5th-Ventricle": [0, 2],
    }


@pytest.mark.parametrize(
    "layout",
    [
        "Measure:volume\tCA1-body\tWhole_hippocampus\na\t{}1\t{}2\nb\t{}3\t{}4",
        "Measure:volume\ta\tb\nCA1-body\t{}1\t{}3\nWhole_hippocampus\t{}2\t{}4",
    ],
    ids=["plain", "transposed"],
)
def test_subfields_take_their_side_from_the_files_name(prepare, layout):
    files = {"lh.hipp.txt": layout.format(*"1111"), "hipp_right.txt": layout.format(*"2222")}
    table = prepare(files | {"l.csv": "id,label\na,CN\nb,AD"}).table
    assert table.loc["b"].to_dict() == {
        "label": "AD",
        "lh_CA1-body": 13,
        "lh_Whole_hippocampus": 14,
        "rh_CA1-body": 23,
        "rh_Whole_hippocampus": 24,
    }


def test_a_transposed_table_of_another_atlas_is_read(prepare):
    files = {
        "t.txt": "lh.aparc.a2009s.thickness\ta\tb\nG_cuneus\t2.1\t2.2\nS_central\t1.8\t1.9",
        "l.csv": "id,label\na,CN\nb,AD",
    }
    assert prepare(files).table["lh_S_central_thickness"].tolist() == [1.8, 1.9]


def test_a_bids_folders_phenotype_tables_are_joined(cli):
    Path("bids/phenotype").mkdir(parents=True)
    Path("bids/participants.tsv").write_text("participant_id\tage\nsub-1\t70\nsub-2\t80")
    Path("bids/phenotype/clinic.tsv").write_text("participant_id\tdx\nsub-2\tAD\nsub-1\tCN")
    assert cli("prepare", "bids").code == 0
    assert pd.read_csv("cohort.csv")[["label", "age"]].values.tolist() == [["AD", 80], ["CN", 70]]
