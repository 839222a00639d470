"""The files here are typed from ADNI's published layouts. They describe nobody."""

from pathlib import Path

import pandas as pd
import pytest

MERGE = """
    RID,PTID,VISCODE,SITE,EXAMDATE,DX_bl,AGE,PTGENDER,PTMARRY,APOE4,ABETA,PTAU,CDRSB,RAVLT_learning,Hippocampus,DX,EXAMDATE_bl,Hippocampus_bl,Years_bl
    7,011_S_0007,m24,11,2012-01-01,LMCI,70.5,Male,Unknown,1,,,5,-4,5900,Dementia,2010-01-01,6500,2
    7,011_S_0007,bl,11,2010-01-01,LMCI,70.5,Male,Unknown,1,>1700,<8,0,-1,6500,CN,2010-01-01,6500,0
    7,011_S_0007,m06,11,2010-07-02,LMCI,70.5,Male,Unknown,1,950.5,21,1,3,,,2010-01-01,6500,0.5
"""
DXSUM = """
    PHASE,RID,VISCODE,VISCODE2,EXAMDATE,DIAGNOSIS,DXDDUE
    ADNI2,4001,v03,bl,2012-03-20,2,-4
    ADNI2,4001,v11,m12,2013-03-20,3,1
    ADNI3,6001,bl,bl,2018-05-01,1,-4
"""
ALL = "--features", "mri,csf,plasma,demographics,cognition,staging"


def values(column):
    return [None if pd.isna(value) else value for value in column]


@pytest.mark.parametrize("mark", ["_", "."])
def test_adnimerge_in_both_spellings(prepare, mark):
    header, body = MERGE.strip().split("\n", 1)
    result = prepare(
        {"ADNIMERGE_20Sep2024.csv": f"    {header.replace('_', mark)}\n{body}"},
        "--features",
        "mri,csf,demographics,cognition",
    )
    table = result.table
    assert table.index.tolist() == ["7_bl", "7_m06", "7_m24"]
    assert values(table["label"]) == ["normal", None, "dementia"]
    assert values(table["AGE"]) == [70.5, 71, 72.5]
    assert values(table["ABETA"]) == [1700, 950.5, None] and table["PTAU"]["7_bl"] == 8
    assert values(table["RAVLT_learning"]) == [-1, 3, -4]
    assert table["PTMARRY"].isna().all() and (table["site"] == 11).all()
    assert not [name for name in table if name.lower().endswith("bl") or name in ("DX", "CDRSB")]
    assert "Censored values set to their limit: 2" in result.out


def test_a_change_of_diagnosis_is_its_last_word(prepare):
    file = "RID,VISCODE,DX\n1,bl,NL\n1,m12,NL to MCI\n1,m24,MCI to Dementia\n1,m108,MCI to NL"
    assert values(prepare({"a.csv": file}).table["label"]) == [
        "normal",
        "mci",
        "dementia",
        "normal",
    ]


def test_all_three_diagnosis_codings(prepare):
    file = """
        Phase,RID,VISCODE,DXCURREN,DXCHANGE,DIAGNOSIS
        ADNI1,1,bl,2,,
        ADNI2,2,v03,-4,5,
        ADNI3,3,bl,,,1
        ADNI4,4,4_bl,,,Dementia
        ADNI2,5,v03,,7,
    """
    expected = ["mci", "dementia", "normal", "dementia", "normal"]
    assert values(prepare({"a.csv": file}).table["label"]) == expected


def test_without_a_diagnosis_the_accepted_names_are_listed(prepare):
    result = prepare({"DXSUM.csv": "PHASE,RID,VISCODE,DXMDUE\nADNI1,1,bl,1"})
    assert result.code == 2 and "DIAGNOSIS or DXCHANGE or DXCURREN" in result.err


def test_either_release_loads_alone_and_both_are_refused(prepare):
    new = {"DXSUM_03Feb2026.csv": DXSUM}
    old = {"DXSUM_PDXCONV_ADNIALL.csv": DXSUM.replace("PHASE", "Phase")}
    for files in new, old:
        assert values(prepare(files).table["label"]) == ["mci", "dementia", "normal"]
    both = prepare(new | old)
    assert both.code == 2 and all(name in both.err for name in new | old)


def test_screening_and_baseline_are_one_visit(prepare):
    files = {
        "DXSUM.csv": "RID,VISCODE2,EXAMDATE,DIAGNOSIS\n9,bl,2011-02-01,2",
        "MMSE.csv": "RID,VISCODE2,VISDATE,MMSCORE\n9,sc,2011-01-05,27\n9,nv,2011-01-06,3\n9,bl,,-4",
        "UCSFFSX51.csv": "RID,VISCODE2,EXAMDATE,OVERALLQC,ST29SV\n9,scmri,2011-01-20,Pass,3400",
        "NPIQ.csv": "RID,VISCODE2,VISDATE,NPISCORE\n9,m0,2011-02-01,4",
    }
    result = prepare(files, *ALL)
    assert result.table.reset_index().to_dict("records") == [
        {
            "id": "9_bl",
            "label": "mci",
            "subject": "9",
            "visit": "bl",
            "MMSCORE": 27,
            "NPISCORE": 4,
            "ST29SV": 3400,
        }
    ]
    assert "MMSE.csv set aside for their visit code: 1 (nv 1)" in result.out


def test_a_measurement_far_from_its_visit_is_dropped(prepare):
    mmse = "RID,VISCODE2,VISDATE,MMSCORE\n4001,sc,2011-03-20,27\n6001,sc,2018-04-01,30"
    result = prepare({"DXSUM.csv": DXSUM, "MMSE.csv": mmse}, *ALL)
    assert values(result.table["MMSCORE"]) == [None, None, 30]
    assert "over 183 days from their visit, dropped: 1" in result.out


def test_demographics_and_genotype_belong_to_the_person(prepare):
    files = {
        "DXSUM.csv": DXSUM,
        "PTDEMOG.csv": """
            RID,VISCODE,PTGENDER,PTDOB,PTEDUCAT,PTHAND,PTRACCAT,PTADDX
            4001,v01,2,03/1940,-4,1,4|5,2011
            4001,v11,-4,,16,-4,-4,2011
            6001,sc,Male,11/1950,12,2,7,9999
        """,
        "APOERES.csv": "PTID,GENOTYPE\n002_S_4001,3/4\n002_S_6001,2/3",
    }
    table = prepare(files).table
    assert values(table["AGE"]) == pytest.approx([72.0, 73.0, 67.45], abs=0.03)
    assert values(table["PTGENDER"]) == ["Female", "Female", "Male"]
    assert values(table["PTEDUCAT"]) == [16, 16, 12]
    assert values(table["PTHAND"]) == ["Right", "Right", "Left"]
    assert values(table["PTRACCAT"]) == ["More than one", "More than one", None]
    assert values(table["APOE4"]) == [1, 1, 0] and "PTADDX" not in table
    files["APOERES.csv"] = "RID,APGEN1,APGEN2\n4001,4,4\n6001,-4,-4"
    assert values(prepare(files).table["APOE4"]) == [2, 2, None]
    assert prepare(files, "--visits", "first").table.index.tolist() == ["4001_bl", "6001_bl"]


def test_quality_flags(prepare):
    scans = """
        RID,VISCODE2,STATUS,OVERALLQC,TEMPQC,LHIPQC,ST10CV,ST29SV,ST88SV,ST40CV
        1,sc,complete,Fail,Fail,Fail,1500000,100,100,100
        2,sc,complete,Partial,Fail,Fail,1500000,3000,3100,9000
        3,sc,complete,Hippocampus Only,,,1500000,3200,3300,9100
        4,sc,partial,,,,5200000,3400,3500,9200
        5,sc,partial,,,,1400000,1,1,1
        5,sc,complete,Pass,Pass,Pass,1450000,3600,3700,9300
    """
    files = {
        "DXSUM.csv": "RID,VISCODE2,DIAGNOSIS\n1,bl,1\n2,bl,3",
        "UCSFFSX51_11_08_19_10Feb2024.csv": scans,
    }
    result = prepare(files)
    assert [
        values(row) for row in result.table[["ST10CV", "ST29SV", "ST88SV", "ST40CV"]].values
    ] == [
        [None, None, None, None],
        [1500000, 3000, 3100, None],
        [None, 3200, 3300, None],
        [None, 3400, 3500, 9200],
        [1450000, 3600, 3700, 9300],
    ]
    assert "failed QC, dropped: 1" in result.out and "not yet checked, kept: 2" in result.out
    assert "1_bl" not in prepare(files, "--require", "mri").table.index


def test_the_newest_freesurfer_version_wins_and_two_releases_of_one_are_refused(prepare):
    header = "RID,VISCODE2,OVERALLQC,ST29SV\n"
    files = {
        "DXSUM.csv": DXSUM,
        "UCSFFSX51_01Jan2024.csv": header + "4001,bl,Pass,3000\n4001,m12,Pass,2900",
        "UCSFFSX7_01Jan2024.csv": header + "4001,bl,Pass,3100",
    }
    assert values(prepare(files).table["ST29SV"]) == [3100, 2900, None]
    assert (
        "two releases" in prepare(files | {"UCSFFSX7_02Feb2025.csv": header + "4001,bl,Pass,1"}).err
    )


def test_fluids_keep_their_assay(prepare):
    files = {
        "DXSUM.csv": DXSUM,
        "UPENNBIOMK_ROCHE_ELECSYS.csv": "RID,VISCODE2,ABETA42,TAU\n6001,bl,2500,210",
        "UPENNBIOMK_MASTER.csv": """
            RID,VISCODE,BATCH,ABETA,TAU
            4001,bl,UPENNBIOMK,150,70
            4001,bl,MEDIAN,140,75
        """,
        "UPENN_PLASMA_FUJIREBIO_QUANTERIX.csv": "RID,VISCODE2,pT217_F,NfL_Q\n6001,bl,0.21,-5",
    }
    table = prepare(files, *ALL).table
    assert values(table["TAU"]) == [75, None, 210]
    assert values(table["TAU_ASSAY"]) == ["AlzBio3", None, "Elecsys"]
    assert values(table.loc["6001_bl", ["ABETA42", "pT217_F", "NfL_Q"]]) == [2500, 0.21, None]
    assert "pT217_F" not in prepare(files).table


def test_items_are_scored_alike_in_every_phase(prepare):
    files = {
        "DXSUM.csv": "RID,VISCODE,DIAGNOSIS\n1,bl,1\n2,bl,2",
        "ADASSCORES.csv": "RID,VISCODE,Q10,Q12,Q14,TOTALMOD\n1,bl,1,2,3,20",
        "ADAS_ADNIGO23.csv": "RID,VISCODE,Q10SCORE,Q12SCORE,Q13SCORE,TOTAL13\n2,bl,4,5,-1,30",
        "MMSE.csv": "RID,VISCODE,MMDATE,MMBALL,MMSCORE\n1,sc,1,0,29\n2,sc,Incorrect,Correct,25",
        "FAQ.csv": "RID,VISCODE,FAQFINAN,FAQTV\n1,bl,1,5\n2,bl,4,Has difficulty (1)",
        "NPIQ.csv": "RID,VISCODE,NPIA,NPIASEV,NPIB,NPIBSEV\n1,bl,0,-4,1,3\n2,bl,2,-4,No,",
        "GDSCALE.csv": "RID,VISCODE,GDSATIS,GDDROP\n1,sc,1,1\n2,sc,0,0",
        "CDR.csv": "RID,VISCODE,CDGLOBAL\n1,sc,0\n2,sc,0.5",
        "NEUROBAT.csv": "RID,VISCODE,AVTOT1,AVDEL30MIN\n1,bl,6,-1\n2,bl,3,0",
        "NPI.csv": "RID,VISCODE,NPIA,NPITOTAL\n1,bl,1,40",
    }
    result = prepare(files, *ALL)
    assert {name: values(column) for name, column in result.table.iloc[:, 2:].items()} == {
        "visit": ["bl", "bl"],
        "Q10SCORE": [2, 4],
        "Q12SCORE": [1, 5],
        "Q13SCORE": [3, None],
        "TOTAL13": [20, 30],
        "MMDATE": [1, 0],
        "WORD1": [0, 1],
        "MMSCORE": [29, 25],
        "FAQFINAN": [0, 2],
        "FAQTV": [3, 1],
        "NPIA": [0, None],
        "NPIASEV": [0, None],
        "NPIB": [1, 0],
        "NPIBSEV": [3, 0],
        "GDSATIS": [0, 1],
        "GDDROP": [1, 0],
        "CDGLOBAL": [0, 0.5],
        "AVTOT1": [6, 3],
        "AVDEL30MIN": [None, 0],
    }
    assert "NPI.csv" in result.out.splitlines()[0]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"MMSE.csv": "RID,VISCODE,MMSCORE\n1,bl,20"}, "No RID of"),
        (
            {"APOERES.csv": "RID,GENOTYPE\n4001,04-Mar"},
            "line 2 of APOERES.csv, which is no genotype",
        ),
        ({"n.csv": "NACCID,NACCUDSD\nNACC000001,1"}, "Give one study"),
        (
            {"DXSUM.csv": DXSUM.replace(",3,1", ",4,1")},
            "'DIAGNOSIS' has '4' on line 3 of DXSUM.csv",
        ),
    ],
)
def test_what_is_ambiguous_is_refused(prepare, files, message):
    result = prepare({"DXSUM.csv": DXSUM} | files, *ALL)
    assert result.code == 2 and message in result.err


def test_a_visit_takes_one_whole_scan_the_best_that_is_near(prepare):
    header = "RID,VISCODE2,EXAMDATE,STATUS,OVERALLQC,ST10CV,ST29SV\n"
    files = {
        "DXSUM.csv": DXSUM,
        "All_UCSFFSX7_2026-02-03.csv": header
        + "4001,bl,,partial,,,7001\n4001,m12,,complete,Pass,,7002",
        "All_UCSFFSX51.csv": header
        + "4001,bl,,complete,Pass,1500000,5101\n4001,m12,,complete,Pass,1500000,5102\n"
        + "6001,bl,2019-05-01,complete,Pass,1400000,1\n"
        + "6001,scmri,2018-04-20,complete,Pass,1400000,5103",
        "All_UCSFFSL51.csv": header + "4001,bl,,complete,Pass,1500000,9001",
    }
    result = prepare(files)
    assert values(result.table["ST29SV"]) == [5101, 7002, 5103]
    assert values(result.table["ST10CV"]) == [1500000, None, 1400000]
    assert "UCSFFSX51.csv, dropped: 2" in result.out


def test_censoring_in_a_comment_and_a_year_of_birth_alone(prepare):
    files = {
        "DXSUM.csv": DXSUM + "    ADNI3,6001,bl,bl,2018-05-01,2,-4",
        "ELECSYS.csv": 'RID,VISCODE2,ABETA42,TAU,PTAU,COMMENT\n4001,bl,900,,,"PTau<8, Tau<80"',
        "PTDEMOG.csv": "RID,VISCODE,PTDOB,PTDOBYY\n4001,sc,Apr-40,1940",
    }
    table = prepare(files).table
    assert values(table.iloc[0][["TAU", "PTAU"]]) == [80, 8]
    assert table["AGE"].iloc[0] == pytest.approx(72, abs=0.5)
    assert values(table["label"]) == ["mci", "dementia", None]  # the last has two diagnoses


def test_a_blinded_adnimerge_is_staged(cli, prepare):
    other = "    8,,bl,11,2010-01-01,AD,80,Male,,2,400,50,5,1,5000,Dementia,2010-01-01,5000,0"
    prepare({"ADNIMERGE.csv": MERGE + other})
    (path,) = Path().glob("*/ADNIMERGE.csv")
    assert cli("train", path, "--out", "run").code == 0
    pd.read_csv(path).drop(columns=["DX", "DX_bl"]).to_csv("blind.csv", index=False)
    assert cli("predict", "run", "blind.csv").code == 0
    assert pd.read_csv("predictions.csv")["id"].tolist() == ["7_bl", "7_m06", "7_m24", "8_bl"]
