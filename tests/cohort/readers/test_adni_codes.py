"""ADNI's code lists, as codes and as decoded text. All values are invented."""

import pandas as pd
import pytest

BLOCKS = "--features", "mri,demographics,cognition,staging"


def decoded(prepare, table, column, cells):
    """What becomes of a column that holds one cell for each of so many people."""
    keys = pd.DataFrame({"RID": range(1, len(cells) + 1), "VISCODE": "bl"})
    files = {
        "DXSUM.csv": keys.assign(DIAGNOSIS=1).to_csv(index=False),
        f"{table}.csv": keys.assign(**{column: cells}).to_csv(index=False),
    }
    result = prepare(files, *BLOCKS)
    assert result.code == 0, result.err
    return [None if pd.isna(value) else value for value in result.table.iloc[:, -1]]


PACIFIC = "Hawaiian/Other PI"
CODE_LISTS = [
    ("MMSE", "MMYEAR", {"1": 1, "2": 0, "0": 0, "-1": None}),
    ("MMSE", "MMBALLDL", {"1": 1, "2": 0}),
    ("MMSE", "MMDRAW", {"1 - Correct": 1, "0 - Incorrect": 0, "2=Incorrect": 0, "NA": None}),
    ("NPIQ", "NPILSEV", {"1 - Mild (slight).": 1, "3 - Severe (marked. Very).": 3}),
    ("NPIQ", "NPIB", {"0 - No": 0, "Yes": 1, "2 - N/A": None, "N/A": None}),
    ("GDSCALE", "GDHAPPY", {"Yes(0)": 0, "No (1)": 1, "1 - Yes": 0, "0 - No": 1}),
    ("FAQ", "FAQTV", {"4 - Requires assistance": 2, "5 - Dependent (3)": 3, "Normal (0)": 0}),
    ("CDR", "CDMEMORY", {"0.5 - Questionable": 0.5, "2": 2, "-1 - Not done": None}),
    ("PTDEMOG", "PTGENDER", {"1 - Male": "Male", "2": "Female", "Female": "Female"}),
    ("PTDEMOG", "PTMARRY", {"6": "Domestic Partnership", "5": None, "17": None}),
    (
        "PTDEMOG",
        "PTRACCAT",
        {
            "1": "Am Indian/Alaskan",
            "American Indian or Alaskan Native": "Am Indian/Alaskan",
            "3": PACIFIC,
            "8": PACIFIC,
            "9": PACIFIC,
            "Native Hawaiian or Other Pacific Islander": PACIFIC,
            "Native Hawaiian": PACIFIC,
            "Other Pacific Islander": PACIFIC,
            "8|9": PACIFIC,
            "5|7": "White",
            "Asian|White": "More than one",
        },
    ),
]


@pytest.mark.parametrize(("table", "column", "codes"), CODE_LISTS)
def test_codes_and_decoded_text_give_one_value(prepare, table, column, codes):
    assert decoded(prepare, table, column, list(codes)) == list(codes.values())


def test_a_diagnosis_may_start_with_its_code(prepare):
    table = prepare({"DXSUM.csv": "RID,VISCODE,DIAGNOSIS\n1,bl,1 - CN\n2,bl,3 - Dementia"}).table
    assert table["label"].tolist() == ["normal", "dementia"]


def test_a_number_that_became_a_date_is_not_read_as_a_code(prepare):
    files = {
        "DXSUM.csv": "RID,VISCODE,DIAGNOSIS\n1,bl,1",
        "MMSE.csv": "RID,VISCODE,MMSCORE\n1,bl,3-Apr",
    }
    assert "'3-Apr' on line 2 of MMSE.csv" in prepare(files, *BLOCKS).err


def test_a_failed_subfield_flag_spares_the_whole_hippocampus(prepare):
    files = {
        "DXSUM.csv": "RID,VISCODE,DIAGNOSIS\n1,bl,1",
        "UCSFFSX51.csv": "RID,VISCODE,OVERALLQC,LHIPQC,RHIPQC,ST29SV,ST88SV,ST131HS,ST139HS\n"
        "1,sc,Partial,Fail,Fail,3500,3600,300,310",
    }
    row = prepare(files).table.iloc[0]
    assert row[["ST29SV", "ST88SV"]].tolist() == [3500, 3600]
    assert row[["ST131HS", "ST139HS"]].isna().all()
