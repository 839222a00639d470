from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from matchad import InputError, MatchAD


@pytest.fixture
def planted():
    """The stage follows ``signal`` and ``gene``."""
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(300, 3)), columns=["noise", "signal", "more noise"])
    x.insert(1, "gene", rng.choice(["a", "b", "c"], 300))
    return x, np.digitize(x["signal"] + 1.5 * (x["gene"] == "c"), [0, 1])


def test_values_approach_the_exact_ones_and_sum_to_the_severity(planted, quick):
    x, y = planted
    model, state = MatchAD(**quick).fit(x, y), torch.get_rng_state()
    ours, trained = model.explain(x[:20]), model.model_
    assert torch.equal(state, torch.get_rng_state())
    rows = trained.preprocessor(trained.schema.transform(x[:20]).frame).x
    columns = {"noise": [0], "signal": [1], "more noise": [2], "gene": [3, 4, 5]}
    exact = pd.DataFrame(0.0, range(20), list(columns))
    for order in permutations(columns):
        present = torch.zeros(6)
        for name in order:
            before = trained.probabilities(rows * present, rows.isnan())
            present[columns[name]] = 1
            gain = trained.probabilities(rows * present, rows.isnan()) - before
            exact[name] += gain.numpy() @ [0, 1, 2] / 24
    np.testing.assert_allclose(ours.sum(axis=1), exact.sum(axis=1), atol=1e-3)
    assert (ours - exact).abs().to_numpy().sum() < 0.25 * exact.abs().to_numpy().sum()


@pytest.mark.parametrize("names", [[0, 1, 2], ["pear", "fig", "plum"]])
def test_the_features_that_decide_the_stage_weigh_most(planted, names):
    x, y = planted
    x = x.join(pd.DataFrame(np.random.default_rng(1).normal(size=(300, 20))).add_prefix("other"))
    found = MatchAD(settings={"rounds": 1}).analyse(x, np.array(names)[y]).attribution
    assert found.importance["feature"][:2].tolist() == ["signal", "gene"]
    first = found.reasons.query("rank == 1").reset_index()
    extreme = first[x["signal"].abs() > 1.5]
    assert (extreme["feature"] == "signal").mean() > 0.9
    if names[0] == 0:
        assert (np.sign(extreme["attribution"]) == np.sign(x["signal"][extreme.index])).all()


def test_each_of_dssls_encoders_has_its_own_values(planted):
    x, y = planted
    model = MatchAD("dssl", settings={"rounds": 3, "items": 3, "calibration": "none"})
    importance = model.analyse(x, y).attribution.importance
    assert importance.groupby("encoder")["feature"].first().to_dict() == dict.fromkeys(
        ["1", "2", "all"], "signal"
    )
    both, first, second = (model.explain(x[:9], encoder) for encoder in (None, 1, 2))
    np.testing.assert_allclose(both, (first + second) / 2, atol=1e-5)
    assert not np.allclose(first, second, atol=1e-3) and (both == 0).all().sum() >= 1
    with pytest.raises(InputError, match="no encoder 3"):
        model.explain(x, 3)


def test_predict_writes_the_full_table_on_request_and_over_nothing(cli, table):
    table.to_csv("cohort.csv", index=False)
    table[:7].to_csv("new.csv", index=False)
    assert cli("train", "cohort.csv", "--out", "run").code == 0
    assert cli("predict", "run", "new.csv", "--explain", "why.csv").code == 0
    why, staged = (
        pd.read_csv("why.csv", index_col="id"),
        pd.read_csv("predictions.csv", index_col="id"),
    )
    assert set(why) > set(table) - {"id", "label"}
    assert np.ptp(staged["severity"] - why.sum(axis=1)) < 0.01
    before = Path("new.csv").read_bytes()
    assert cli("predict", "run", "new.csv", "--explain", "new.csv").code == 2
    assert Path("new.csv").read_bytes() == before


def test_a_feature_that_a_subject_lacks_is_none_of_their_reasons(planted):
    x, y = planted
    x.loc[:49, ["signal", "gene"]] = np.nan
    reasons = MatchAD(settings={"rounds": 1}).analyse(x, y).attribution.reasons
    lacking = reasons[reasons["id"].astype(int) <= 50]
    assert set(lacking["feature"]) == {"noise", "more noise"} and len(reasons) == 50 * 2 + 250 * 3
