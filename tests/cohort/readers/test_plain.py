from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from matchad import InputError
from matchad.cohort.read import read_cohort
from matchad.cohort.stages import read_stages
from matchad.settings import DataSettings

CLEAN = """\
id,label,größe,mmse
007,CN,1.5,29
7,MCI,1234.5,
é,,-2.25,21
"""

SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "grouped, decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "grouped": CLEAN.replace("1234.5", '"1,234.5"'),
    "grouped by spaces": CLEAN.replace("1234.5", "1\u00a0234.5"),
    "one typed comma": CLEAN.replace("1.5", '"1,5"'),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title rows": "Memory clinic, 2026\n\nExport,,,\n" + CLEAN,
    "footer": CLEAN + "\nExported on 1 May\n",
    "totals": CLEAN + "Total,,1233.75,50\n",
    "rule": CLEAN.replace("mmse\n", "mmse\n,,-,-\n"),
    "plus signs": CLEAN.replace("29", "+29").replace("1.5", "+15e-1"),
    "wide digits": CLEAN.replace("29", "\uff12\uff19"),
    "serial dates": CLEAN.replace("\n", ",4500\n")
    .replace("mmse,4500", "mmse,VisitDate")
    .replace("0\n7", "1\n7"),
    "empty rows": CLEAN.replace("\n7", "\n\n,,,\n7"),
    "trailing commas": CLEAN.replace("29\n", "29,\n").replace("21\n", "21,,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "header case": CLEAN.replace("id,label", "ID,Label"),
    "missing codes": CLEAN.replace(".5,\n", ".5,n/a\n").replace(",,", ",NA,"),
    "python's None": CLEAN.replace(".5,\n", ".5,None\n"),
    "minus one": CLEAN.replace(",,", ",-1,"),
    "pandas index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
}


def read(content, **options):
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False)
    Path("t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_cohort(DataSettings(data="t.csv", **options))


@pytest.mark.parametrize("form", SAVED)
def test_each_saved_form_gives_the_same_cohort(form):
    cohort = read(SAVED[form])
    assert cohort.meta.ids.tolist() == ["007", "7", "é"]
    assert cohort.meta.subjects.tolist() == [0, 1, 2]
    assert (cohort.stages.names, cohort.labels.tolist()) == (["CN", "MCI"], [0, 1, -1])
    assert cohort.schema.columns == ["größe", "mmse"]
    np.testing.assert_array_equal(cohort.features.frame, [[1.5, 29], [1234.5, np.nan], [-2.25, 21]])


@pytest.mark.parametrize(
    ("cells", "other", "expected"),
    [
        (["1.234", "2.345"], "2,5", [1234, 2345]),
        (["1,234", "2,345"], "2,5", [1.234, 2.345]),
        (["1,234", "2,345"], "2.5", [1234, 2345]),
        (["1.234", "2.345"], "2.5", [1.234, 2.345]),
        (["1.234", "0.345"], "2,5", [1.234, 0.345]),
        (["TRUE", "false"], "2", [1, 0]),
    ],
)
def test_an_ambiguous_mark_follows_the_column_and_then_the_table(cells, other, expected):
    cohort = read(f"label;a;b\n0;{cells[0]};{other}\n1;{cells[1]};3\n")
    assert cohort.features.frame["a"].tolist() == expected


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "no columns"),
        ("id,label,a\n", {}, "no rows"),
        (bytes(range(256)) * 4, {}, "not a text table"),
        (CLEAN.replace("CN", "C\0N"), {}, "not a text table"),
        (CLEAN.replace("29", "29,30"), {}, "line 2 has 5 cells, but the header on line 1 names 4"),
        (CLEAN.replace(",29", ""), {}, "line 2 has 3 cells"),
        (CLEAN.replace("MCI", '"MCI'), {}, "quotes"),
        (CLEAN.replace("größe", "mmse"), {}, "more than one column is named mmse"),
        (CLEAN.replace("21", ">20"), {}, "'mmse' has '>20' on line 4"),
        (CLEAN.replace("21", "inf"), {}, "'mmse' has 'inf' on line 4"),
        ("label;a\n0;1,234\n1;7\n", {}, "'1,234' on line 2 of t.csv, where the comma could mark"),
        ("label;a\n0;3.900\n1;854\n", {}, "'3.900' on line 2 of t.csv, where the point"),
        (CLEAN.replace("29", '"29').replace("21", '21"'), {}, "line 2 has quotes"),
        (CLEAN.replace("label", "group"), {}, "with --label"),
        (CLEAN.replace("mmse", "DX"), {}, "Each of label, DX could be the label"),
        (CLEAN, {"label": "lable"}, "no column 'lable' for --label. Did you mean 'label'"),
        (CLEAN, {"drop": "mms"}, "Did you mean 'mmse'"),
        (CLEAN, {"drop": "mmse,größe"}, "No column can serve as a feature"),
        (CLEAN, {"stages": "CN,MCl"}, "'MCI' on line 3 of t.csv, which is not one of the stages"),
        (CLEAN, {"stages": "CN,MCI,cn"}, "repeated"),
        (CLEAN.replace("CN", "").replace("MCI", ""), {}, "no labels"),
        (CLEAN.replace("CN", "MCI"), {}, "one stage only, 'MCI'"),
        (CLEAN.replace("007", "7"), {}, "one subject"),
    ],
)
def test_bad_tables_are_refused_with_the_cause(content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


@pytest.mark.parametrize(
    "order",
    [
        ["CN", "SMC", "EMCI", "LMCI", "AD"],
        ["normal", "impaired", "mci", "dementia"],
        ["Control", "Impaired"],
        ["None", "mild", "moderate", "severe"],
        ["CDR 0", "CDR 0.5", "CDR 1+"],
        ["0.5", "2", "10"],
    ],
)
def test_numbers_and_usual_names_order_themselves(order):
    stages, codes = read_stages(pd.Series(order[::-1]))
    assert stages.ordered and stages.names == order
    assert codes.tolist() == list(range(len(order)))[::-1]


@pytest.mark.parametrize("names", [["b", "c", "a"], ["AD", "dementia", "CN"], ["type 2", "type 1"]])
def test_other_names_are_unordered_and_never_alphabetical(names):
    stages, _ = read_stages(pd.Series(names))
    assert not stages.ordered and stages.names == names


def test_spellings_of_one_label_are_one_stage():
    stages, codes = read_stages(pd.Series([" mci.", "MCI", "MCI", "CN"]))
    assert (stages.names, codes.tolist()) == (["CN", "MCI"], [1, 1, 1, 0])
    assert read_stages(pd.Series(["1", "1.0", "0,5", "0.50"]))[1].tolist() == [1, 1, 0, 0]


def test_an_ordered_categorical_gives_the_order():
    labels = pd.Series(pd.Categorical(["a", "b"], ["b", "a"], ordered=True))
    assert read_stages(labels)[0].names == ["b", "a"]


def test_every_column_is_accounted_for(table):
    features = set(table.columns) - {"id", "label", "age"}
    extras = {
        "dx": table["label"],
        "RID": range(200),
        "PTID": range(200),
        "site": "a",
        "index": range(200),
        "flat": 1,
        "blank": "",
        "seen": ["2026-01-01", "2026-02-01"] * 100,
        "remark": "about " + table["id"],
    }
    cohort = read(table.assign(**extras), label="label", drop="age")
    assert set(cohort.schema.columns) == features
    assert (cohort.reading.subject, cohort.reading.site) == ("RID", "site")
    assert sorted(map(sorted, cohort.account.left_out.values())) == [
        ["PTID", "index"],
        ["age"],
        ["blank", "flat"],
        ["dx"],
        ["remark"],
        ["seen"],
    ]
    assert "index" in read(table.assign(index=range(200)), keep="index").schema.columns


def test_numbers_can_be_declared_categories(table):
    table["children"] = ["0", "1.0", "1", "2+"] * 50
    with pytest.raises(InputError, match="--categorical"):
        read(table)
    assert read(table, categorical="children").schema.categories["children"] == ["0", "1", "2+"]


@pytest.mark.parametrize(
    ("column", "options"),
    [("id", {}), ("Subject ID", {}), ("RID", {"drop": "RID"}), ("who", {"subject": "who"})],
)
def test_repeat_visits_are_grouped(table, column, options):
    table[column] = np.arange(200) // 4
    assert read(table, **options).meta.subjects.tolist() == table[column].tolist()


def test_the_built_in_cohort():
    cohort = read_cohort(DataSettings())
    assert (cohort.stages.names, np.bincount(cohort.labels).tolist()) == (
        ["Control", "Impaired"],
        [242, 91],
    )
    assert cohort.features.frame.shape == (333, 130)


@pytest.mark.parametrize(
    ("labels", "names", "codes"),
    [
        (["CN", "Unknown", "AD"], ["CN", "AD"], [0, -1, 1]),
        (["0", "99", "-4", "2"], ["0", "2"], [0, -1, -1, 1]),
        (["80", "99", "90"], ["80", "90", "99"], [0, 2, 1]),
        (["-", "+", "++"], ["-", "+", "++"], [0, 1, 2]),
    ],
)
def test_a_missing_code_is_no_stage(labels, names, codes):
    stages, found = read_stages(pd.Series(labels))
    assert (stages.names, found.tolist()) == (names, codes)


def test_minus_is_a_value_beside_plus_even_in_one_new_row(table):
    schema = read(table.assign(amyloid=["+", "-"] * 100)).schema
    assert schema.transform(table[:1].assign(amyloid="-")).frame["amyloid"].tolist() == ["-"]


def test_a_small_substudy_does_not_decide_what_is_kept():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"label": [0, 1] * 50, "mmse": [30] * 6 + [*rng.integers(15, 30, 94)]})
    extra = (
        pd.DataFrame(rng.normal(size=(6, 4))).add_prefix("csf").assign(pet=[1, 2, *[np.nan] * 4])
    )
    cohort = read(table.join(extra))
    assert cohort.features.reference(cohort.meta.subjects).all() and "mmse" in cohort.schema.columns
    assert cohort.account.left_out == {"as measured or varying in under 5 subjects": ["pet"]}


def test_a_last_subject_is_not_mistaken_for_a_footer():
    cohort = read(CLEAN + "SD,AD,3,20\nMean,,2,25\nMax,,3,29\n")
    assert cohort.meta.ids.tolist() == ["007", "7", "é", "SD"]
