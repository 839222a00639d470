import csv
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from matchad.cohort.read import read_cohort
from matchad.cohort.readers.formats import open_sheet
from matchad.settings import DataSettings

BODY = [[f"P{i}", ["CN", "AD"][i % 2], 20 + i, 1.5 * i, 30 - i, 0.5 + i] for i in range(6)]
NAMES = ["id", "dx", "a", "b", "c", "d"]


def workbook(rows, merges=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append([cell if cell != "" else None for cell in row])
    for merge in merges:
        book.active.merge_cells(merge)
    book.save("t.xlsx")
    return open_sheet(Path("t.xlsx"))


def text(rows, merges=()):
    with Path("t.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return open_sheet(Path("t.csv"))


def unmerged(rows, merges=()):
    return workbook(rows)


def test_a_merged_value_fills_its_range_and_a_gap_stays_a_gap():
    rows = [["subject", "visit", "dx", "mmse"]]
    rows += [["P1", 1, "CN", 29], ["", 2, "", 28], ["P2", 1, "AD", 20], ["", 2, "", 18]]
    sheet = workbook(rows, ["A2:A3", "A4:A5", "C2:C3"])
    assert sheet.read()["dx"].tolist() == ["CN", "CN", "AD", ""]
    assert [(note.code, note.count) for note in sheet.notes] == [("merged_cells", 3)]
    assert read_cohort(DataSettings(data="t.xlsx")).meta.subjects.tolist() == [0, 0, 1, 1]


def test_merged_cells_in_opendocument():
    def cell(value, more=""):
        return f'<table:table-cell office:value-type="string" {more}><text:p>{value}</text:p></table:table-cell>'  # noqa: E501

    rows = [
        cell("id") + cell("dx"),
        cell("P1") + cell("CN", 'table:number-rows-spanned="2"'),
        cell("P2") + "<table:covered-table-cell/>",
    ]
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    table = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile("t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="s">{table}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert open_sheet(Path("t.ods")).read()["dx"].tolist() == ["CN", "CN"]


@pytest.mark.parametrize("save", [workbook, text])
@pytest.mark.parametrize(
    ("title", "merges"),
    [
        (["Memory clinic", "", "", "", "", ""], ["A1:F1"]),
        (["", "Memory clinic", "", "", "", ""], ["B1:E1"]),
        (["Memory clinic", "", "", "", "Exported 2026-01-02", ""], ["A1:D1", "E1:F1"]),
        (["Study", "ours", "", "", "", ""], []),
    ],
)
def test_a_title_and_a_footer_stay_what_they_are(save, title, merges):
    footer = ["Source: the clinic's records", "", "", "", "", ""]
    sheet = save([title, NAMES, *BODY, footer], [*merges, "A9:F9"])
    assert sheet.columns == NAMES and len(sheet.read()) == 6
    assert [note.code for note in sheet.notes] == ["title", "footer"]


SIDES = "id,dx,Hippocampus left,Hippocampus right,CSF abeta42,CSF ptau"
VISITS = "id,dx,MMSE {0},CDR {0},MMSE {1},CDR {1}"
HEADERS = {
    "keys above": (
        ["id,dx,Hippocampus,,CSF,", ",,left,right,abeta42,ptau"],
        ["A1:A2", "B1:B2", "C1:D1", "E1:F1"],
        SIDES,
    ),
    "keys below": (
        [",,Hippocampus,,CSF,", "id,dx,left,right,abeta42,ptau"],
        ["C1:D1", "E1:F1"],
        SIDES,
    ),
    "keys in a group": (
        ["Person,,Hippocampus,,Tests,", "id,dx,left,right,MMSE,CDR"],
        ["A1:B1", "C1:D1", "E1:F1"],
        "id,dx,Hippocampus left,Hippocampus right,MMSE,CDR",
    ),
    "groups that only sort": (
        ["Details,,Values,,,", "id,dx,glucose,insulin,weight,pulse"],
        ["A1:B1", "C1:F1"],
        "id,dx,glucose,insulin,weight,pulse",
    ),
    "title, groups and units": (
        [
            "Our cohort,,,,,",
            ",,Hippocampus,,CSF,",
            "id,dx,left,right,abeta42,ptau",
            ",,mm3,mm3,pg/mL,pg/mL",
        ],
        ["A1:F1", "C2:D2", "E2:F2"],
        SIDES,
    ),
    **{
        first: (
            [f",,{first},,{second},", "id,dx,MMSE,CDR,MMSE,CDR"],
            ["C1:D1", "E1:F1"],
            VISITS.format(first, second),
        )
        for first, second in [("Baseline", "Month 12"), ("V1", "V2"), ("2018", "6 months")]
    },
    "a column after the visits": (
        [",V1,,V2,,", "id,MMSE,CDR,MMSE,CDR,apoe"],
        ["B1:C1", "D1:E1"],
        "id,MMSE V1,CDR V1,MMSE V2,CDR V2,apoe",
    ),
    "visits below": (
        ["id,dx,MMSE,,CDR,", ",,0,12,0,12"],
        ["A1:A2", "B1:B2", "C1:D1", "E1:F1"],
        "id,dx,MMSE 0,MMSE 12,CDR 0,CDR 12",
    ),
    "units": (["id,dx,a,b,c,d", ",,years,mm3,0-30,%"], [], "id,dx,a,b,c,d"),
    "one unit": (["id,dx,a,b,c,d", ",,years,,,"], [], "id,dx,a,b,c,d"),
    "questions": (
        [
            "id,dx,a,b,c,d",
            "Record ID,Diagnosis,How old?,How far?,Score,Dose",
            "{1},{2},{3},{4},{5},{6}",
        ],
        [],
        "id,dx,a,b,c,d",
    ),
    "questions first": (
        ["Who?,What is wrong?,How old?,How far?,Score,Dose", "id,dx,a,b,c,d"],
        [],
        "id,dx,a,b,c,d",
    ),
}


@pytest.mark.parametrize("save", [workbook, unmerged, text])
@pytest.mark.parametrize("form", HEADERS)
def test_header_rows_give_one_name_for_each_column(save, form):
    lines, merges, names = HEADERS[form]
    sheet = save([*(line.split(",") for line in lines), *BODY], merges)
    assert sheet.columns == names.split(",")
    assert sheet.read().iloc[:, 0].tolist() == [row[0] for row in BODY]
    assert {"joined_header", "second_header"} & {note.code for note in sheet.notes}


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_the_two_levels_that_pandas_writes(name):
    columns = pd.MultiIndex.from_product([["Baseline", "Month 12"], ["MMSE", "CDR"]])
    ids = pd.Index([row[0] for row in BODY], name="id")
    frame = pd.DataFrame([row[2:] for row in BODY], ids, columns)
    frame.to_csv(name) if name == "t.csv" else frame.to_excel(name)
    table = open_sheet(Path(name)).read()
    assert ",".join(table) == "id,MMSE Baseline,CDR Baseline,MMSE Month 12,CDR Month 12"
    assert table["id"].tolist() == ids.tolist()


@pytest.mark.parametrize(
    "first",
    [
        "P9,CN,withdrew,lost,,",
        "x,,n/a,not done,pending,NA",
        "x,,<5,>1700,,",
        ",,,1,2,3",
        "x,MCI,two,,,",
    ],
)
def test_an_odd_first_subject_is_no_header(first):
    sheet = text([NAMES, first.split(","), *BODY])
    assert sheet.columns == NAMES and len(sheet.read()) == 7


def test_a_workbook_with_the_older_ending():
    workbook([NAMES, *BODY])
    assert open_sheet(Path("t.xlsx").rename("t.xls")).columns == NAMES
