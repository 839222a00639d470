"""Seeded properties: what must not matter, and that odd input trains or is refused clearly."""

import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from matchad import InputError, MatchAD
from matchad.cohort.simulate.table import simulate_table
from matchad.training.base import CohortModule

BRIEF = {"rounds": 1, "steps": 2, "folds": 2}
METHODS = {"matchad": BRIEF, "paper": BRIEF | {"pretrain_epochs": 1}, "dssl": BRIEF}


def check_probabilities(p):
    assert np.isfinite(p).all() and p.min() >= 0
    np.testing.assert_allclose(p.sum(axis=1), 1)


def test_order_and_units_matter_no_more_than_the_seed():
    table, rng = simulate_table(300, seed=0, labelled=0.4), np.random.default_rng(0)
    x, y = table.drop(columns=["id", "label"]), table["label"]

    def answers(x, seed=0):
        model = MatchAD(random_state=seed, settings={"rounds": 1}).fit(x, y[x.index])
        return model.predictions_.filter(like="p_").loc[y.index[y == ""]]

    numbers = x.select_dtypes("number")
    units = pd.Series(10.0 ** rng.integers(-6, 7, numbers.shape[1]), numbers.columns)
    units[units.index.str.contains("Left|Right")] = 1e-3  # volumes are summed into ratios
    first = answers(x)
    noise = (answers(x, seed=1) - first).abs().mean(axis=None)
    assert 0 < noise < 0.03
    for changed in (
        x.sample(frac=1, random_state=0),
        x.sample(frac=1, axis="columns", random_state=0),
        x.assign(**numbers * units),
    ):
        assert (answers(changed) - first).abs().mean(axis=None) < 1.5 * noise


def small_table(rng):
    n = int(rng.choice([2, 3, 4, 6, 12, 30]))
    kinds = [
        lambda: rng.normal(size=n),
        lambda: rng.normal(size=n) * 10.0 ** rng.choice([-300, -90, -20, 20, 40, 99]),
        lambda: np.where(rng.random(n) < 0.2, 1e99, rng.normal(size=n) * 1e-90),
        lambda: rng.integers(0, 2, n).astype(float),
        lambda: np.ones(n),
        lambda: rng.choice(["a", "b", "=c"], n),
    ]
    x = pd.DataFrame({f"c{i}": rng.choice(kinds)() for i in range(rng.integers(1, 5))})
    x = x.mask(rng.random(x.shape) < rng.choice([0, 0.3, 0.7]))
    names = [[-1, 0, 1], [-1, 0, 1, 2, 3], ["", "x", "y", "z"]][rng.integers(3)]
    return x, rng.choice(names, n), rng.integers(0, n, n) if rng.random() < 0.3 else None


@pytest.mark.parametrize("method", METHODS)
def test_any_small_table_trains_or_is_refused_clearly(method):
    trained = 0
    for seed in range(25):
        x, y, groups = small_table(np.random.default_rng([seed, len(method)]))
        try:
            model = MatchAD(method, settings=METHODS[method]).fit(x, y, groups)
        except InputError:
            continue
        check_probabilities(model.label_distributions_)
        check_probabilities(model.predict_table(x, any_units=True).filter(like="p_").to_numpy())
        trained += 1
    assert trained >= 10


@pytest.mark.parametrize("value", [np.inf, -np.inf, 1e300])
def test_a_value_past_all_measurement_is_located(xy, value):
    x, y = xy
    odd = x.assign(age=x["age"].mask(x.index == 7, value))
    for refused in (
        lambda: MatchAD().fit(odd, y),
        lambda: MatchAD(settings=BRIEF).fit(x, y).predict(odd),
    ):
        with pytest.raises(
            InputError, match=r"'age' has .* on row 7, which is infinite or too large"
        ):
            refused()


def test_identical_rows(quick):
    y = np.arange(60) % 3 - 1
    with pytest.raises(InputError, match="constant"):
        MatchAD(**quick).fit(np.ones((60, 4)), y)
    model = MatchAD(**quick).fit(np.eye(60, 4) * (np.arange(60) == 0)[:, None], y)
    check_probabilities(model.label_distributions_)
    assert np.abs(model.label_distributions_[1:].mean(axis=0) - 0.5).max() < 0.3


def test_a_collapsed_embedding_leaves_the_priors_stages(xy):
    collapsing = {
        "rounds": 1,
        "steps": 1,
        "learning_rate": 0.5,
        "weight_decay": 4,
        "hidden": (1, 1, 1),
    }
    model = MatchAD(settings=collapsing).fit(*xy)
    check_probabilities(model.label_distributions_)
    assert model.metrics_["out_of_fold"]["kappa"] > 0.2


def test_a_diverging_loss_is_an_error(xy, quick, monkeypatch):
    if quick["method"] != "paper":
        with pytest.raises(InputError, match="diverged"):
            MatchAD(quick["method"], settings=quick["settings"] | {"weight_decay": 1e38}).fit(*xy)
    monkeypatch.setattr(CohortModule, "manual_backward", lambda _, loss: (loss * np.inf).backward())
    with pytest.raises(InputError, match="diverged"):
        MatchAD(**quick).fit(*xy)


SCRAPS = [*(bytes([own]) for own in b'",;\t\n\r\0 -.=\xff'), b"1e999", b"NA", b"\n\n", b"9" * 25]


def mutated(content, rng):
    """A few cuts, insertions, and repeated or dropped lines."""
    for _ in range(rng.integers(1, 4)):
        at, lines = rng.integers(len(content) + 1), content.split(b"\n")
        line = rng.integers(len(lines))
        content = [
            content[:at] + SCRAPS[rng.integers(len(SCRAPS))] + content[at:],
            content[:at] + content[at + rng.integers(1, 12) :],
            content[:at],
            b"\n".join([*lines[: line + 1], *lines[line:]]),
            b"\n".join([*lines[:line], *lines[line + 1 :]]),
        ][rng.choice(5, p=[0.5, 0.2, 0.1, 0.1, 0.1])]
    return content


@pytest.mark.parametrize(("layout", "tries"), [("table", 40), ("nacc", 8), ("adni", 5)])
def test_a_damaged_file_is_read_or_refused_in_one_line(cli, layout, tries):
    assert cli("simulate", "--format", layout, "--subjects", 12, "--out", "data").code == 0
    files, codes = sorted(Path("data").iterdir()), set()
    for seed in range(tries):
        path = files[seed % len(files)]
        whole = path.read_bytes()
        path.write_bytes(mutated(whole, np.random.default_rng(seed)))
        result = cli("prepare", "data")
        assert result.err.count("\n") == (result.code == 2), seed
        path.write_bytes(whole)
        codes.add(result.code)
    assert codes == {0, 2}


def test_a_damaged_parquet_file_is_refused_in_one_line(cli):
    table = pd.DataFrame({"label": ["mci", "normal"], "volume": [1, 2]})
    whole = table.to_parquet(compression=None)
    for part in b"normal", b"volume", whole[-40:-8]:
        Path("t.parquet").write_bytes(whole.replace(part, b"\xff" * len(part)))
        result = cli("prepare", "t.parquet")
        assert result.code == 2 and "t.parquet" in result.err and result.err.count("\n") == 1


def test_a_workbook_without_sheets_is_refused(cli):
    pd.DataFrame({"label": [0, 1], "volume": [1, 2]}).to_excel("whole.xlsx")
    with zipfile.ZipFile("whole.xlsx") as whole, zipfile.ZipFile("t.xlsx", "w") as damaged:
        for name in whole.namelist():
            damaged.writestr(name, re.sub(b"<sheet .*?>", b"", whole.read(name)))
    assert "t.xlsx cannot be read as a workbook" in cli("prepare", "t.xlsx").err


def test_a_prepared_table_that_lost_its_ids_is_prepared_again(cli, table):
    table.to_csv("t.csv", index=False)
    assert cli("prepare", "t.csv").code == 0
    pd.read_csv("cohort.csv").drop(columns="id").to_csv("cohort.csv", index=False)
    assert cli("prepare", "cohort.csv", "--out", "again.csv").code == 0
    assert pd.read_csv("again.csv")["id"].tolist() == list(range(1, 201))
