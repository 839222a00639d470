import datetime
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from matchad import InputError
from matchad.cohort.readers.formats import find_files, open_sheet

SAVED = Path(__file__).parent / "saved"  # written by R, from write.R there
STAGES = {1: "CN", 2: "MCI", 3: "AD"}
ANCHORS = {1: "never", 5: "always"}
FORMATS = ["sav", "zsav", "por", "dta", "xpt", "sas7bdat", "rds", "rda"]


def clean():
    """The table of write.R."""
    i = np.arange(1, 46)
    stage = i % 3 + 1
    return pd.DataFrame(
        {
            "id": 10**10 + i,
            "label": pd.Series(stage).map(STAGES).mask(i % 9 == 0, ""),
            "sex": np.where(i % 2 == 0, "female", "male"),
            "age": 60 + i * 7 % 23,
            "thickness": np.where(i == 2, np.nan, (300 - 20 * stage + i * 11 % 37) / 100),
            "mood": np.where(i == 3, np.nan, i % 5 + 1),
            "seen": [datetime.date(2020, 1, 1) + datetime.timedelta(int(n)) for n in i],
        }
    )


def write_csv():
    clean().to_csv("clean.csv", index=False, float_format="%g")
    return Path("clean.csv")


def write(ending):
    path = Path(f"cohort.{ending}")
    table = clean().astype({"id": float})
    codes = table["label"].map({name: code for code, name in STAGES.items()})
    if ending in ("sav", "zsav"):
        pyreadstat.write_sav(
            table.assign(label=codes.fillna(8), mood=table["mood"].fillna(-5)),
            path,
            compress=ending == "zsav",
            variable_value_labels={"label": STAGES | {8: "not seen"}, "mood": ANCHORS},
            missing_ranges={"label": [8], "mood": [{"lo": -9, "hi": -1}]},
        )
    elif ending == "dta":
        pyreadstat.write_dta(
            table.assign(
                label=codes.astype(object).fillna("a"),
                mood=table["mood"].astype(object).fillna("z"),
            ),
            path,
            variable_value_labels={"label": STAGES | {"a": "not seen"}, "mood": ANCHORS},
            missing_user_values={"label": ["a"], "mood": ["z"]},
        )
    elif ending == "por":
        pyreadstat.write_por(table.rename(columns={"thickness": "thick"}), path)
    elif ending == "xpt":
        pyreadstat.write_xport(table, path)
    else:
        shutil.copy(SAVED / path.name, path)
    return path


def notes(sheet):
    return {note.code: dict(note.parts) or note.columns for note in sheet.notes}


@pytest.mark.parametrize("ending", FORMATS)
def test_each_format_gives_the_table_of_its_csv(ending):
    found = open_sheet(write(ending)).read()
    expected = open_sheet(write_csv()).read()
    assert found.to_numpy().tolist() == expected.to_numpy().tolist()
    assert ending == "por" or list(found) == list(expected)


def test_each_format_gives_the_predictions_of_its_csv(cli):
    def predictions(path):
        assert cli("train", path, "--out", path.suffix[1:]).code == 0
        return pd.read_csv(Path(path.suffix[1:], "predictions.csv")).filter(regex="^(id|stage|p_)")

    expected = predictions(write_csv())
    for ending in FORMATS:
        pd.testing.assert_frame_equal(predictions(write(ending)), expected, obj=ending)


@pytest.mark.parametrize("ending", ["sav", "dta", "rds"])
def test_labels_and_declared_missing_values_are_counted(ending):
    sheet = open_sheet(write(ending))
    assert sheet.levels == {"label": ["CN", "MCI", "AD"]}
    sheet.read()
    assert notes(sheet) == {
        "value_labels": {"label": 40},
        "declared_missing": {"label": 5, "mood": 1},
        "kept_codes": ("mood",),
    }


@pytest.mark.parametrize(
    ("values", "labels", "expected"),
    [
        ([1, 5], ANCHORS, ["1", "5"]),
        ([0, 3], {0: "0", 1: "1", 2: "2", 3: "3 or more"}, ["0", "3"]),
        ([28, 66], {66: "Refused"}, ["28", ""]),
        ([0, 0], {0: "none"}, ["0", "0"]),
        ([1, 4], STAGES, ["1", "4"]),
        ([1, 9], STAGES, ["CN", "9"]),
        (["f", "m"], {"f": "woman", "m": "man"}, ["woman", "man"]),
    ],
)
def test_labels_stand_for_categories_only(values, labels, expected):
    table = pd.DataFrame({"id": [1, 2], "a": values})
    pyreadstat.write_sav(table, "t.sav", variable_value_labels={"a": labels})
    assert open_sheet(Path("t.sav")).read()["a"].tolist() == expected


def test_naccs_codes_stay_codes():
    table = pd.DataFrame({"NACCID": ["a", "b"], "NACCUDSD": [1, 3]})
    pyreadstat.write_sav(table, "t.sav", variable_value_labels={"NACCUDSD": STAGES})
    assert open_sheet(Path("t.sav")).read()["NACCUDSD"].tolist() == ["1", "3"]


def test_single_precision_reads_as_it_was_typed():
    single = np.float32([2.47, 3296.2, 3])
    table = pd.DataFrame({"a": single, "b": single.astype(float), "c": [0.123046875, 0.5, 1]})
    table.to_stata("t.dta", write_index=False)
    assert open_sheet(Path("t.dta")).read().to_dict("list") == {
        "a": ["2.47", "3296.2", "3"],
        "b": ["2.47", "3296.2", "3"],
        "c": ["0.123046875", "0.5", "1"],
    }


def test_statas_dates_in_any_display_format():
    table = pd.DataFrame({"a": [21915.0], "b": [21915.5 * 86_400_000]})
    pyreadstat.write_dta(table, "t.dta", variable_format={"a": "%tdDD/NN/CCYY", "b": "%tc"})
    assert open_sheet(Path("t.dta")).read().iloc[0].tolist() == [
        "2020-01-01",
        "2020-01-01T12:00:00",
    ]


@pytest.mark.parametrize("stored", ["Umeå".encode(), "Umeå ".encode("cp1252")])
def test_a_transport_file_in_either_encoding(stored):
    pyreadstat.write_xport(pd.DataFrame({"town": ["12345"], "a": [1]}), "t.xpt")
    Path("t.xpt").write_bytes(Path("t.xpt").read_bytes().replace(b"12345", stored))
    assert open_sheet(Path("t.xpt")).read()["town"].tolist() == ["Umeå"]


def test_a_sas_catalog_gives_the_labels(monkeypatch):
    pyreadstat.write_xport(pd.DataFrame({"dx": [3, 1]}), "t.xpt", variable_format={"dx": "DXF8."})
    Path("formats.sas7bcat").write_bytes(b"no free program writes one")
    with pytest.raises(InputError, match=r"formats\.sas7bcat is damaged"):
        open_sheet(Path("t.xpt"))
    catalog = SimpleNamespace(value_labels={"DXF": STAGES})
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda _: (None, catalog))
    assert open_sheet(Path("t.xpt")).read()["dx"].tolist() == ["AD", "CN"]


def test_the_kinds_of_column_in_r():
    sheet = open_sheet(SAVED / "kinds.rds")
    assert sheet.read().to_dict("list") == {
        "unnamed column 1": ["P01", "P02", "P03"],
        "grade": ["worse", "fine", ""],
        "arm": ["b", "a", "b"],
        "carrier": ["TRUE", "", "FALSE"],
        "town": ["Umeå", "Genève", ""],
        "count": ["1", "", "100000"],
        "at": ["2020-06-01T00:30:00", "", "2020-12-01T09:00:00"],
        "score": ["1.5", "", "3"],
        "z": ["-1", "0", "1"],
    }
    assert sheet.levels == {"grade": ["fine", "worse", "worst"]}
    assert notes(sheet)["nested_columns"] == ("notes",)


def test_a_workspace_is_read_like_a_workbook():
    said = open_sheet(SAVED / "cohort.rda").notes[0].sentence()
    assert said == "Read the largest sheet of cohort.rda, 'cohort', and not sites."
    with pytest.raises(InputError, match=r"vector\.rds holds no data frame"):
        open_sheet(SAVED / "vector.rds")


@pytest.mark.parametrize("ending", FORMATS)
def test_a_damaged_file_is_refused_in_one_line(cli, ending):
    path = write(ending)
    whole = path.read_bytes()
    for content in b"", b"id,label\n1,CN\n" * 40, whole[:100], whole[: len(whole) * 3 // 4 + 1]:
        path.write_bytes(content)
        result = cli("prepare", path)
        assert result.code == 2 and result.err.count("\n") == 1
        assert f"{path.name} is damaged" in result.err


def test_a_folder_gives_each_table_once():
    for name in "a.csv", "a.sav", "b.dta", "b.sav", "b.txt", "c.RData", ".RData", "f.sas7bcat":
        Path(name).touch()
    assert [path.name for path in find_files([Path()])] == ["a.csv", "b.dta", "b.txt", "c.RData"]
