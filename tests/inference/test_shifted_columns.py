"""A broken column is refused, and a sicker cohort is not."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.inspection import partial_dependence

from matchad import InputError, MatchAD

pytestmark = pytest.mark.filterwarnings("error:Shifted from training")
THICKNESS = [f"thickness{i}" for i in range(30)]


def cohort(n, seed):
    """Volumes and thicknesses that fall with the stage and with age, and differ by sex."""
    rng = np.random.default_rng(seed)
    y = rng.choice(3, n, p=[0.6, 0.3, 0.1])
    age = rng.normal(72, 8, n)
    male = rng.integers(2, size=n)
    atrophy = y + (age - 72) / 16
    x = pd.DataFrame(2.5 - 0.05 * atrophy[:, None] + rng.normal(0, 0.15, (n, 30)), None, THICKNESS)
    return x.assign(
        age=age,
        sex=np.array(["F", "M"])[male],
        head=1400 + 200 * male + rng.normal(0, 80, n),
        hippo=3800 - 500 * atrophy + rng.normal(0, 300, n),
        memory=28 - 4 * y + rng.normal(0, 1.5, n),
        education=rng.normal(14, 3, n),
    ), y


@pytest.fixture(scope="module")
def model():
    x, y = cohort(600, 0)
    return MatchAD(settings={"rounds": 1, "steps": 5}).fit(x, np.where(x.index < 150, y, -1))


BREAKS = {
    "hippo": lambda x: x.assign(hippo=x["hippo"] / 2),
    "education": lambda x: x.assign(education=x["education"] + 4),
    "age": lambda x: x.assign(age=x["age"] - 40),
    "thickness": lambda x: x.assign(**(x[THICKNESS] - 0.2)),
}


@pytest.mark.parametrize("name", BREAKS)
def test_a_broken_column_is_named_with_its_shift_and_refused(model, name):
    broken = BREAKS[name](cohort(300, 1)[0])
    with pytest.raises(InputError, match=rf"explains: {name}\d* \([+-]\d\.\d SD\).*any_units"):
        model.predict(broken)


def test_an_accepted_shift_is_warned_of_and_changes_no_rows_answer(model):
    broken = BREAKS["hippo"](cohort(100, 1)[0])
    with pytest.warns(UserWarning, match="hippo"):
        together = model.predict_table(broken, any_units=True)
    pd.testing.assert_frame_equal(together[:1], model.predict_table(broken[:1]))


def test_another_mix_of_subjects_is_no_shift(model):
    x, y = cohort(3000, 1)
    parts = [x, x[y == 0], x[y == 2], x[x["sex"] == "F"], x[(x["age"] > 80) & (y == 2)]]
    parts += [x[start : start + 10] for start in range(0, 200, 10)]
    visits = x.iloc[np.repeat(x["education"].argmax(), 40)]
    for part in [*parts, visits]:
        assert model.model_.check_shifts(part, refuse=True) == []


def test_partial_dependence_is_not_refused(model):
    x = cohort(100, 1)[0]
    with pytest.warns(UserWarning, match="education"):
        found = partial_dependence(model, x, ["education"], grid_resolution=3)
    assert np.isfinite(found["average"]).all()


def test_the_command_judges_the_whole_file_and_writes_nothing_if_it_refuses(
    cli, model, monkeypatch
):
    monkeypatch.setattr("matchad.cohort.readers.sheet.PIECE_CELLS", 100 * 36)
    model.save("model.ckpt")
    x = cohort(600, 1)[0]
    BREAKS["hippo"](x).to_csv("broken.csv", index=False)
    result = cli("predict", "model.ckpt", "broken.csv")
    assert result.code == 2 and "hippo (-" in result.err and not Path("predictions.csv").exists()
    assert "hippo (-" in cli("predict", "model.ckpt", "broken.csv", "--any-units").out
    x.sort_values("education").to_csv("sorted.csv", index=False)
    result = cli("predict", "model.ckpt", "sorted.csv")
    assert result.code == 0 and "Shifted" not in result.out


def test_a_binary_column_in_other_codes_is_refused():
    x, y = cohort(200, 0)
    x["carrier"] = np.arange(200) % 2
    fitted = MatchAD(settings={"rounds": 1, "steps": 2}).fit(x, y)
    assert len(fitted.predict(x.assign(carrier=1))) == 200
    with pytest.raises(InputError, match=r"'carrier' .* held 0 or 1 in training"):
        fitted.predict(x.assign(carrier=x["carrier"] + 1))


def test_a_column_that_mixes_two_units_is_refused(model):
    x = cohort(200, 1)[0]
    x.loc[:49, "hippo"] /= 1000
    with pytest.raises(InputError, match=r"'hippo' .* other units"):
        model.predict(x)


def test_the_command_refuses_a_column_that_is_stuck_at_one_value(model, cli):
    model.save("model.ckpt")
    cohort(200, 1)[0].assign(hippo=2600).to_csv("new.csv", index=False)
    assert "Shifted from training" in cli("predict", "model.ckpt", "new.csv").err
