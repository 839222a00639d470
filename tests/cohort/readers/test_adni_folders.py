"""Folders of ADNI tables that share columns, and each visit's site and time. All is invented."""

from pathlib import Path

import pandas as pd
import pytest

from matchad.cohort.read import read_table
from matchad.cohort.readers.adni_tables import kind_of, table_name
from matchad.cohort.readers.sheet import Sheet
from matchad.settings import ReadSettings

DXSUM = {"DXSUM.csv": "RID,VISCODE2,DIAGNOSIS\n1,bl,1\n2,bl,3"}
MERGE = {"ADNIMERGE.csv": "RID,VISCODE,DX,ABETA,TAU\n1,bl,CN,1500,200\n2,bl,Dementia,,"}
ELECSYS = {"UPENNBIOMK_ROCHE_ELECSYS.csv": "RID,VISCODE2,ABETA42,TAU,PTAU\n1,bl,1400,190,18"}
MASTER = {
    "UPENNBIOMK_MASTER.csv": "RID,VISCODE,BATCH,ABETA,TAU,PTAU\n"
    "1,bl,MEDIAN,240,60,20\n2,bl,MEDIAN,130,110,50"
}
ALL = "--features", "mri,csf,plasma,demographics,cognition,staging"
# Each has a row for a visit that no genuine table has.
LOOKALIKES = {
    "FUJIREBIOABETA.csv": "ABETA42,ABETA40\n2,m12,600,11000",
    "lab.csv": "ABETA42,ABETA40,ABETA38,PTAU\n2,m12,900,8000,1900,20",
    "MAYOADIRL_MRI_FMRI_NFQ.csv": "NFQ,OVERALLQC\n2,m12,0.4,Pass",
    "morphometry.csv": "DXBL,DX,EXAMDATEBL,TBMSYNSCOR\n2,m12,CN,MCI,2012-01-15,-0.01",
    "PACC.csv": "MMSE,TRABSCOR,mPACCdigit,mPACCtrailsB,DX\n2,m12,29,80,0.1,0.2,MCI",
    "retina.csv": "DX,RNFL,MACULA\n2,m12,MCI,90,250",
    "reads.csv": "DIAGNOSIS,READER,FINDING\n2,m12,infarct,a,b",
    "tomm40.csv": "GENOTYPE,ALLELE1,ALLELE2\n2,m12,S/VL,16,33",
    "sleep.csv": "TOTSCORE,NAPS,SNORING\n2,m12,12,1,0",
    "stream.csv": "BASETP1,ST10CV,ST29SV\n2,m12,7,1500000,3000",
}


def values(column):
    return [None if pd.isna(value) else value for value in column]


def meta(files, **settings):
    for name, text in files.items():
        Path(name).write_text(text)
    return read_table(list(map(Path, files)), ReadSettings(**settings)).meta.set_index("id")


@pytest.mark.parametrize("labels", [DXSUM, MERGE, DXSUM | MERGE])
def test_tables_that_share_a_column_change_nothing(prepare, labels):
    expected = prepare(labels | ELECSYS, *ALL).table
    others = {name: f"RID,VISCODE2,{text}" for name, text in LOOKALIKES.items()}
    others["ECG.csv"] = "RID,VISCODE2,RATE"
    others["VITALS.csv"] = "RID,VISCODE2,PULSE,PULSE\n1,bl,60,61"
    result = prepare(labels | ELECSYS | others, *ALL)
    pd.testing.assert_frame_equal(result.table, expected)
    assert "skipped: 4 (reads.csv, retina.csv, sleep.csv, tomm40.csv)" in result.out


def test_an_unnamed_assay_is_not_pooled_with_elecsys(prepare):
    other = {"lab.csv": "RID,VISCODE2,ABETA42,TAU,PTAU\n2,bl,600,500,80"}
    assert values(prepare(DXSUM | ELECSYS | other).table["ABETA42"]) == [1400, None]


def test_the_only_table_of_diagnoses_is_read_whatever_else_it_holds(prepare):
    files = {"mine.csv": "RID,VISCODE,DX,RNFL,MACULA\n1,bl,MCI,90,250"} | ELECSYS
    assert prepare(files).table["label"].tolist() == ["mci"]


def test_sister_tables_are_stacked(prepare):
    files = DXSUM | {
        "UCSFFSX51_11_08_19.csv": "RID,VISCODE,ST29SV\n1,sc,3500",
        "UCSFFSX51_ADNI1_3T_02_01_16.csv": "RID,VISCODE,ST29SV\n2,sc,2500",
        "BLENNOWPLASMANFL.csv": "RID,VISCODE,PLASMA_NFL\n1,bl,31\n2,bl,52",
        "BLENNOWPLASMANFLLONG.csv": "RID,VISCODE,PLASMA_NFL\n1,bl,30",
    }
    table = prepare(files, *ALL).table
    assert values(table["ST29SV"]) == [3500, 2500]
    assert values(table["PLASMA_NFL"]) == [30, 52]


def test_two_releases_matter_only_in_a_chosen_block(prepare):
    mmse = "RID,VISCODE,MMSCORE\n1,bl,29"
    files = DXSUM | ELECSYS | {"MMSE_01Jan2025.csv": mmse, "MMSE_01Jan2026.csv": mmse}
    assert prepare(files).code == 0
    assert "two releases" in prepare(files, *ALL).err


@pytest.mark.parametrize("ending", [".rda", ".sas7bdat", ".csv.gz"])
def test_a_table_is_known_by_its_name_whatever_the_ending(ending):
    sheet = Sheet(Path(f"v0.1_ucsffsx51_adni1_3t{ending}"), (1, ["RID", "VISCODE", "ST29SV"]), None)
    assert (kind_of(sheet), table_name(sheet)) == ("freesurfer", "UCSFFSX51_ADNI1_3T")


def test_elecsys_comes_first_even_from_adnimerge(prepare):
    table = prepare(MERGE | MASTER).table
    assert values(table["ABETA"]) == [1500, 130]
    assert values(table["ABETA_ASSAY"]) == ["Elecsys", "AlzBio3"]
    assert values(table["PTAU"]) == [None, 50]


def test_the_site_is_the_start_of_the_ptid():
    files = {
        "DXSUM.csv": "PHASE,PTID,RID,VISCODE2,DIAGNOSIS,SITEID\n"
        "ADNI1,999_S_0001,1,bl,1,107\nADNI3,999_S_0002,2,bl,3,7\nADNI4,,3,bl,3,999\n"
        "ADNI2,007_S_0004,4,bl,1,7\nADNI3,,5,bl,1,7\nADNIGO,,6,bl,1,7\nADNI2,,7,bl,1,7",
        "APOERES.csv": "PTID,GENOTYPE\n999_S_0003,3/4",
    }
    expected = ["999", "999", "999", "7", "ADNI3-7", "ADNI2-7", "ADNI2-7"]
    assert meta(files)["site"].tolist() == expected


VISITS = {
    "DXSUM.csv": "RID,VISCODE2,EXAMDATE,DIAGNOSIS\n"
    "1,m24,,2\n1,bl,2010-01-01,1\n1,m06,2011-01-01,1\n"
    "2,m12,2015-01-01,2\n2,bl,,1\n"
    "3,m108,,3\n3,m36,,2\n"
    "4,m60,2019-01-01,3\n4,init,2018-01-01,2\n"
    "5,y2,,2\n5,bl,,1\n"
    "6,v11,2013-01-01,2\n6,bl,,1"
}


def test_time_comes_from_dates_and_else_from_the_visit_code():
    rows = meta(VISITS)
    assert " ".join(rows["visit"]) == "bl m06 m24 bl m12 m36 m108 init m60 bl y2 bl v11"
    expected = [0, 1, 2, 0, 1, 0, 6, 0, 1, 0, 2, float("nan"), 0]
    assert rows["time"].tolist() == pytest.approx(expected, abs=0.01, nan_ok=True)
    assert set(rows) == {"subject", "label", "visit", "time"}


def test_the_first_visit_is_the_earliest():
    first = meta(VISITS, visits="first").index.tolist()
    assert first == ["1_bl", "2_bl", "3_m36", "4_init", "5_bl", "6_bl"]


def test_a_damaged_or_empty_file_in_a_download_is_skipped_and_counted(prepare):
    files = {
        "DXSUM.csv": "RID,VISCODE,DIAGNOSIS\n1,bl,1\n2,bl,2",
        "PTDEMOG.csv": "RID,VISCODE,PTGENDER,PTEDUCAT,PTDOB\n1,bl,1,12,01/1940\n2,bl,2,16,02/1941",
        "NOTES.xlsx": b"no workbook",
        "A.csv": "RID,VISCODE,X",
        "B.csv": "RID,VISCODE,Y",
    }
    out = prepare(files).out
    assert "NOTES.xlsx cannot be read" in out and "skipped: 2 (A.csv, B.csv)" in out
