"""The shortcuts of the logistic baseline change none of its answers."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from matchad.evaluation.baselines import BASELINES
from matchad.evaluation.reference import _in_row_space


def test_a_wide_table_gives_the_same_probabilities_in_the_space_of_its_rows():
    rng = np.random.default_rng(0)
    y = np.arange(40) % 3
    x = rng.normal(size=(40, 200)) + 0.3 * y[:, None]
    narrow = _in_row_space(x)
    model = LogisticRegression(C=0.1, tol=1e-9, max_iter=1000)
    found, expected = (model.fit(z[:30], y[:30]).predict_proba(z[30:]) for z in (narrow, x))
    assert narrow.shape == (40, 40)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(("effect", "best"), [(0, 0.003), (0.3, 0.03), (1, 0.3), (4, 3)])
def test_the_walk_along_the_penalties_ends_at_the_best_of_the_whole_grid(effect, best):
    y = np.arange(120) % 2
    x = np.random.default_rng(0).normal(size=(120, 30))
    x[:, :8] += effect * y[:, None]
    walk = BASELINES["logistic_regression"]
    for baseline in walk, replace(walk, is_path=False):
        assert best == baseline._fitted(x, y, np.arange(120), np.random.default_rng(0)).C
