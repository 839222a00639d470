import ast
import json
import re
from pathlib import Path

import numpy as np

import matchad
from matchad import MatchAD, notes
from matchad.notes import Account, Note


def test_notes_of_one_kind_and_subject_add_up():
    account = Account()
    for file, rows in ("a.csv", 1000), ("b.csv", 1), ("a.csv", 200):
        account.count("read", rows, file=file)
    account.leave_out("dates", ["seen"])
    account.count_by("censored", {"tau": 1, "abeta": 0})
    account.count_by("censored", {"tau": 1, "abeta": 5})
    account.leave_out("dates", ["born", "seen"])
    account.count("copies", 0)
    assert account.sentences == [
        "Read a.csv: 1,200 rows.",
        "Read b.csv: 1 row.",
        "Censored values set to their limit: 7 (abeta 5, tau 2).",
        "Left out, as dates: seen, born.",
    ]


def test_a_users_braces_stay_text():
    note = Note("read", {"file": "{count.__class__}"}, count=1)
    assert note.sentence() == "Read {count.__class__}: 1 row."


def test_every_code_in_the_source_has_its_wording():
    used = set()
    for path in Path(matchad.__file__).parent.rglob("*.py"):
        for call in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            noting = r"Note|.*account\.(note|count|count_by|leave_out)"
            if isinstance(call, ast.Call) and re.fullmatch(noting, ast.unparse(call.func)):
                used |= {arg.value for arg in call.args[:1] if isinstance(arg, ast.Constant)}
    assert len(used) > 50 and used <= set(notes._LEVELS)


def test_the_estimator_names_no_option_of_the_command(xy):
    x, y = xy
    y = y.replace({"normal": "p", "mci": "q", "dementia": "r"})
    x = x.assign(told=y, score=(y == "r") + np.linspace(0, 0.1, len(y)))
    said = " ".join(MatchAD(settings={"rounds": 1, "steps": 1}).fit(x, y).notes_)
    assert "pass stages" in said and "drop it from X" in said and "(keep restores): told" in said
    assert "--" not in said


def test_a_run_keeps_the_records(cli, table):
    record = {"code": "dropped", "columns": ["age"], "level": "left_out"}
    table.to_csv("t.csv", index=False)
    assert cli("train", "t.csv", "--drop", "age", "--out", "run").code == 0
    recorded = json.loads(Path("run/run.json").read_text())
    assert record in recorded["note_records"] and "Read t.csv: 200 rows." in recorded["notes"]
