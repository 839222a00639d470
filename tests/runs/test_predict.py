"""``predict`` in pieces gives what it gives at once."""

from pathlib import Path

import pandas as pd
import pytest

from matchad import MatchAD
from matchad.cohort.read import open_files, read_pieces
from matchad.cohort.simulate.table import simulate_table
from matchad.settings import ReadSettings

NEW = simulate_table(310, seed=1, labelled=0.2)
LINES = NEW.to_csv(index=False).splitlines()


def lines(rows):
    return "\n".join(rows).encode()


FORMS = {
    "plain": lines(LINES),
    "no ids": NEW.drop(columns="id").to_csv(index=False).encode(),
    "row numbers": NEW.drop(columns="id").to_csv().encode(),
    "visits": NEW.assign(id=NEW["id"].mask(NEW.index > 200, "same")).to_csv(index=False).encode(),
    "decimal commas": NEW.to_csv(index=False, sep=";", decimal=",").encode("utf-16"),
    "title and footer": lines(["Export", *LINES, "Source: the memory clinic"]),
    "blank rows": lines([*LINES[:99], *[""] * 900, *LINES[99:], *["," * 37] * 900]),
    "closing commas": lines(f"{line}," for line in LINES),
    "ragged": lines(line + "," * (i % 3) for i, line in enumerate(LINES)),
    "parquet": NEW.to_parquet(),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    table, path = simulate_table(120, seed=0, labelled=0.5), tmp_path_factory.mktemp("m") / "m.ckpt"
    x = table.drop(columns=["id", "label"])
    MatchAD(settings={"rounds": 1, "steps": 1}).fit(x, table["label"]).save(path)
    return path


def shrink(monkeypatch):
    monkeypatch.setattr("matchad.cohort.readers.sheet.PIECE_CELLS", 60 * NEW.shape[1])
    monkeypatch.setattr("matchad.cohort.readers.delimited._BLOCK_BYTES", 2048)


@pytest.mark.parametrize("form", FORMS)
def test_pieces_give_the_same_file_and_account(cli, model, monkeypatch, form):
    (path := Path("new.parquet" if form == "parquet" else "new.csv")).write_bytes(FORMS[form])
    whole = cli("predict", model, path, "--out", "whole.csv")
    shrink(monkeypatch)
    sizes = [len(own.frame) for own in read_pieces(open_files([path]), ReadSettings(), ["age"])]
    assert sum(sizes) == 310 and max(sizes) < 250
    pieces = cli("predict", model, path, "--out", "pieces.csv")
    assert ("as empty: 900 rows" in pieces.out) == (form == "blank rows")
    assert "310 rows" in pieces.out and pieces.out.count("Read ") == 1
    assert pieces.out.split("Staged")[1] == whole.out.replace("whole", "pieces").split("Staged")[1]
    pd.testing.assert_frame_equal(pd.read_csv("pieces.csv"), pd.read_csv("whole.csv"), atol=1e-7)


@pytest.mark.parametrize("by", ["subject", "months"])
def test_a_piece_holds_all_of_its_subjects_rows(cli, model, monkeypatch, by):
    rows = NEW.drop(columns="id").assign(subject=NEW.index // 7, months=-6 * (NEW.index % 7))
    rows.sort_values(by, kind="stable").to_csv("new.csv", index=False)
    assert cli("predict", model, "new.csv", "--out", "whole.csv").code == 0
    shrink(monkeypatch)
    pieces = list(read_pieces(open_files([Path("new.csv")]), ReadSettings(), ["age"]))
    assert sum(piece.meta["subject"].nunique() for piece in pieces) == 45
    assert (len(pieces) > 1) == (by == "subject")
    assert cli("predict", model, "new.csv", "--out", "pieces.csv").code == 0
    pd.testing.assert_frame_equal(pd.read_csv("pieces.csv"), pd.read_csv("whole.csv"), atol=1e-7)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (LINES[1].replace(",", ",,old,", 1).rsplit(",", 2)[0], "'old' on line 251"),
        (LINES[1] + ",7", "line 251 has 39 cells"),
        ("Three stray words", "line 251 has 1 cell"),
    ],
)
def test_a_late_fault_is_located_and_spares_the_earlier_output(
    cli, model, monkeypatch, row, message
):
    Path("new.csv").write_bytes(FORMS["plain"])
    assert cli("predict", model, "new.csv").code == 0
    before = Path("predictions.csv").read_bytes()
    shrink(monkeypatch)
    Path("new.csv").write_bytes(lines([*LINES[:250], row, *LINES[250:]]))
    result = cli("predict", model, "new.csv")
    assert result.code == 2 and message in result.err
    assert Path("predictions.csv").read_bytes() == before and len(list(Path().iterdir())) == 2
