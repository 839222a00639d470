import numpy as np
import pytest
import torch

from matchad.analysis.plans import couple_points
from matchad.analysis.real_change import match_real_change


@pytest.mark.parametrize("has_subtypes", [True, False])
def test_a_plan_beats_the_mean_shift_only_where_subtypes_move_differently(has_subtypes):
    rng = np.random.default_rng(0)
    subtype = np.arange(80) % 2
    before = np.c_[5 * subtype, rng.normal(0, 0.3, (80, 4))]
    change = 2 * np.eye(5)[1 + subtype * has_subtypes]
    values = np.r_[before, before + change + rng.normal(0, 0.05, (80, 5))]
    z = torch.tensor(values[:, :1])
    rows = np.arange(80), 80 + np.arange(80)
    found = match_real_change(
        couple_points(z[:80], z[80:]),
        z,
        values,
        people=np.arange(160) % 80,
        stages=rows,
        moves=rows,
    )
    assert found["followed"] == 80 and (found["plan_gain_low"] > 0) == has_subtypes
    assert found["mean_shift_cosine"] == pytest.approx(0.5**0.5 if has_subtypes else 1, abs=0.05)


def test_a_persons_own_later_visit_is_no_target():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(60, 50))
    z = torch.tensor(np.tile(rng.normal(size=(30, 20)), (2, 1)))  # each is nearest to themselves
    rows = np.arange(30), 30 + np.arange(30)
    found = match_real_change(
        couple_points(z[:30], z[30:]), z, values, people=np.arange(60) % 30, stages=rows, moves=rows
    )
    assert found["plan_cosine"] < 0.75
