import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import cohen_kappa_score
from sklearn.neighbors import NearestNeighbors

from matchad import InputError, MatchAD, limits
from matchad.cohort.simulate.table import simulate_table
from matchad.nn import index

with_faiss = pytest.mark.skipif(sys.platform != "linux", reason="faiss is used on Linux alone")


@with_faiss
@pytest.mark.parametrize("shape", ["noise", "clusters"])
def test_the_approximate_index_has_its_recall(generator, shape):
    z = torch.randn(4000, 16, generator=generator)
    if shape == "clusters":
        z = z * z[:, :1].exp() + 100 * z[torch.arange(4000) % 50]
    exact = NearestNeighbors(n_neighbors=15).fit(z.double()).kneighbors(return_distance=False)
    found = index.approximate_others(z, 15)
    assert (found.numpy()[..., None] == exact[:, None]).any(1).mean() >= 0.95
    assert found.equal(index.approximate_others(z, 15))


@with_faiss
def test_copies_and_lone_rows_get_k_neighbours_other_than_themselves(generator):
    z = torch.cat([torch.zeros(1500, 4), 1000 * torch.randn(30, 4, generator=generator)])
    found = index.approximate_others(z, 15)
    assert found.min() >= 0 and (found != torch.arange(len(z))[:, None]).all()
    assert (found.sort().values.diff() > 0).all() and found[:1500].max() < 1500


@with_faiss
def test_the_shortcuts_of_a_large_cohort_keep_its_kappa(monkeypatch):
    table = simulate_table(2000, seed=0, labelled=1)
    x, hidden = table.drop(columns=["id", "label"]), np.arange(2000) >= 600

    def kappa():
        model = MatchAD(settings={"rounds": 1, "folds": 2}).fit(x, table["label"].mask(hidden))
        return cohen_kappa_score(table["label"][hidden], model.transduction_[hidden])

    exact = kappa()
    monkeypatch.setattr("matchad.nn.index._MAX_FOR_EXACT", 0)
    monkeypatch.setattr("matchad.prior.pooled.MAX_LABELS", 280)
    monkeypatch.setattr("matchad.features.preprocessor._MAX_SAMPLE", 500)
    monkeypatch.setattr("matchad.chunks.chunk_size", lambda *_: 250)
    assert exact > 0.4 and kappa() > exact - 0.03


@pytest.mark.parametrize(
    ("method", "options"), [("matchad", []), ("paper", ["--model.pretrain_epochs", 1])]
)
def test_logging_a_sample_changes_no_prediction(cli, table, monkeypatch, method, options):
    table.to_csv("t.csv", index=False)
    assert cli("train", "t.csv", "--method", method, *options, "--out", "all").code == 0
    monkeypatch.setattr("matchad.crossfit.data._MAX_MONITORED", 60)
    assert cli("train", "t.csv", "--method", method, *options, "--out", "some").code == 0
    assert Path("all/predictions.csv").read_text() == Path("some/predictions.csv").read_text()
    assert Path("all/model.ckpt").read_bytes() == Path("some/model.ckpt").read_bytes()


@pytest.mark.parametrize(
    ("limit", "value", "options", "message"),
    [
        ("ROWS", 199, [], "limit of 199 rows"),
        ("FEATURES", 20, [], "limit of 20 columns"),
        ("CELLS", 5000, [], "limit of 5,000 cells"),
        ("CATEGORIES", 2, [], "'apoe' has 3 categories, and the limit is 2"),
        ("STAGES", 2, [], "3 different labels"),
        ("ROWS_AS_PRINTED", 199, ["--method", "paper"], "its limit is 199 rows"),
    ],
)
def test_a_limit_is_named(cli, table, xy, monkeypatch, limit, value, options, message):
    table.to_csv("t.csv", index=False)
    monkeypatch.setattr(limits, limit, value)
    result = cli("train", "t.csv", *options)
    assert result.code == 2 and message in result.err and not Path("lightning_logs").exists()
    with pytest.raises(InputError, match=message):
        MatchAD(*options[1:]).fit(*xy)
