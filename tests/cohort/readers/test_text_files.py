import gzip
from pathlib import Path

import numpy as np
import pytest

from matchad import InputError
from matchad.cohort.read import read_cohort
from matchad.cohort.readers.formats import open_sheet
from matchad.settings import DataSettings


def cells(content, name="t.csv", columns=None):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return open_sheet(Path(name)).read(columns)


@pytest.mark.parametrize("name", ["Aβ42", "官蚕贺蹲", "größe", "µg"])
def test_valid_utf8_is_utf8(name):
    for seed in range(1, 25):
        values = np.random.default_rng(seed).normal(100, 10, (seed, 2)).round(2)
        rows = "".join(f"P{i:05d},MCI,{a},{b}\n" for i, (a, b) in enumerate(values))
        assert cells(f"id,label,{name},p-tau\n{rows}").columns[2] == name
        assert cells(f"id,label,a,b\n{rows.replace('MCI', name, 1)}")["label"].iloc[0] == name


@pytest.mark.parametrize("header", ["id,note", "id,notes"])
def test_a_large_utf8_file_whose_rows_start_with_an_accent(header):
    row = f"Åsa,{'x' * 998}\n"
    assert set(cells(f"{header}\n{row * 34_000}", columns=["id"])["id"]) == {"Åsa"}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
def test_the_first_accent_may_come_late(encoding):
    row = f"Leeds,{'x' * 998}\n"
    content = f"town,note\n{row * 34_000}Genève\u2019s,x\n".encode(encoding)
    assert cells(content, columns=["town"])["town"].iloc[-1] == "Genève\u2019s"


@pytest.mark.parametrize(("name", "encoding"), [("Aβ42", "utf-8"), ("größe", "cp1252")])
@pytest.mark.parametrize("ending", [b"\n", b",\n"])
def test_remarks_in_another_encoding_leave_the_rest_intact(name, encoding, ending):
    rows = [b"1,2,Espa\xf1ol" + ending, "3,4,“x”\n".encode(), b"5,6,\n"]
    table = cells(f"id,{name},remark\n".encode(encoding) + b"".join(rows))
    assert table[name].tolist() == ["2", "4", "6"]


@pytest.mark.parametrize(
    "remark",
    ["x" * 140_000, '"' + "seen, well, calm, and cheerful\n" * 6000 + '"'],
    ids=["bare", "prose"],
)
def test_a_very_long_cell(remark):
    table = cells(f"id,remark,age\n1,{remark},70\n2,,71\n")
    assert table["age"].tolist() == ["70", "71"]
    assert table["remark"].iloc[0] == remark.strip('"')


def test_an_archive_in_upper_case():
    assert cells(gzip.compress(b"id,age\n1,70\n"), "T.CSV.GZ")["age"].tolist() == ["70"]


def cohort_with(values, other="2.5"):
    rows = "".join(f'{i % 2},"{value}","{other}{i}"\n' for i, value in enumerate(values))
    Path("t.csv").write_text(f"label,a,b\n{rows}")
    cohort = read_cohort(DataSettings(data="t.csv"))
    warned = [note.columns for note in cohort.account.notes if note.code == "thousands"]
    return cohort.features.frame["a"].tolist(), warned


@pytest.mark.parametrize(("mark", "other"), [(",", "2.5"), (".", "2,5")])
def test_thousands_that_only_another_column_suggests_get_a_warning(mark, other):
    assert cohort_with([f"2{mark}475", f"2{mark}634"], other) == ([2475, 2634], [("a",)])


@pytest.mark.parametrize(
    ("values", "other", "expected"),
    [
        (["3,811", "950"], "2.5", [3811, 950]),
        (["3,811", "950"], "2", [3811, 950]),
        (["1,523,400", "3,811"], "2", [1523400, 3811]),
        (["3,811", "3,902.5"], "2", [3811, 3902.5]),
        (["3,811", "3,902"], "1,523,40", [3811, 3902]),
        (["2,475", "2,5"], "2.5", [2.475, 2.5]),
    ],
)
def test_settled_commas_pass_without_a_word(values, other, expected):
    assert cohort_with(values, other) == (expected, [])


@pytest.mark.parametrize("beside", [["3"], ["2.5"], ["3", "999"]])
def test_a_comma_among_small_numbers_is_refused(beside):
    with pytest.raises(InputError, match=r"Column 'a' has '2,475'.*decimals or thousands"):
        cohort_with(["2,475", *beside])


@pytest.mark.parametrize("error", ["#DIV/0!", "#NULL!"])
def test_a_spreadsheets_error_is_missing_as_in_the_workbook(error):
    np.testing.assert_array_equal(cohort_with(["1", error, "2"])[0], [1, np.nan, 2])
