"""Sets and probabilities hold their rate, and widen as a row tells less."""

import numpy as np
import pytest
import torch

from matchad import MatchAD
from matchad.features.applicability import Applicability
from matchad.scoring.conformal import fit_conformal_sets

BRIEF = {"rounds": 1, "steps": 5}


def coverage_by_stage(table, y):
    sets = table["stage_set"].str.split("|")
    covered = np.array([str(stage) in found for stage, found in zip(y, sets, strict=True)])
    return np.array([covered[y == stage].mean() for stage in range(3)])


def set_size(table):
    return table["stage_set"].str.count(r"\|").mean() + 1


def covered_share(scores, subjects):
    """Of new subjects, where a stage's own probabilities are uniform."""
    proba = torch.tensor(np.c_[scores, 1 - scores])
    sets = fit_conformal_sets(
        proba,
        torch.zeros(len(proba), dtype=torch.long),
        subjects=torch.tensor(subjects),
        rows=Applicability.full(len(proba)),
        class_prior=torch.ones(2).double() / 2,
        coverage=0.9,
    )
    new = torch.linspace(0, 1, 1000).double()
    return sets(torch.stack([new, 1 - new], 1), Applicability.full(1000))[:, 0].float().mean()


@pytest.mark.parametrize("many_visits", [1, 5])
def test_a_new_subject_is_covered_however_uneven_the_visits(many_visits):
    rng = np.random.default_rng(0)
    shares = []
    for scores in rng.random((300, 40)):
        subjects = np.arange(40).repeat(np.where(scores < 0.3, 1, many_visits))
        shares.append(covered_share(scores[subjects], subjects))
    assert np.mean(shares) == pytest.approx(0.9, abs=0.025)


def test_a_stage_of_eight_labels_is_not_in_every_set_and_a_note_says_so(staged):
    sizes = []
    coverages = []
    for seed in range(4):
        x, y = staged(800, seed)
        given = np.full(800, -1)
        for stage, count in enumerate([40, 20, 8]):
            given[np.flatnonzero(y == stage)[:count]] = stage
        model = MatchAD(settings=BRIEF).fit(x, given)
        hidden = model.predictions_[given < 0]
        sizes.append(hidden["stage_set"][y[given < 0] == 0].str.contains("2").mean())
        coverages.append(coverage_by_stage(hidden, y[given < 0]))
    assert max(sizes) < 0.5 and np.mean(coverages, 0).min() > 0.85
    assert any("Stage 2 has only 8" in n and "not guaranteed" in n for n in model.notes_)


@pytest.fixture(scope="module")
def model(staged):
    return MatchAD(settings=BRIEF).fit(*staged(400))


@pytest.mark.parametrize("lacking", [["f0", "f1"], ["f0", "f1", "f2", "f3"]])
def test_new_rows_that_lack_the_informative_columns_stay_covered(model, staged, lacking):
    x, y = staged(1500, seed=1)
    table = model.predict_table(x.assign(**dict.fromkeys(lacking, np.nan)))
    assert coverage_by_stage(table, y).min() > 0.87
    assert table["confidence"].mean() < (table["stage"] == y).mean() + 0.03
    assert set(table["flag"][0].removeprefix("lacks:").split("|")) == set(lacking)


def test_a_gap_in_noise_costs_nothing(model, staged):
    x, _ = staged(1500, seed=1)
    whole = model.predict_table(x)
    gappy = model.predict_table(x.assign(f8=np.nan, f9=np.nan))
    assert set_size(gappy) < set_size(whole) + 0.05 < 1.75
    assert not gappy["flag"].str.contains("lacks").any()


def test_unlabelled_rows_that_lack_them_stay_covered_in_training(staged, quick):
    x, y = staged(500)
    x.loc[200:, :"f3"] = np.nan
    table = MatchAD(**quick).fit(x, np.where(x.index < 200, y, -1)).predictions_[200:]
    assert coverage_by_stage(table, y[200:]).min() > 0.9
    assert table["flag"].str.contains("lacks:f").all()


def test_a_row_unlike_any_labelled_one_is_flagged_and_left_open(model, staged):
    x, _ = staged(200, seed=1)
    near = model.predict_table(x)
    with pytest.warns(UserWarning, match="Shifted"):
        far = model.predict_table(x + np.array([50, -50] * 5), any_units=True)
    assert near["flag"].str.contains("unlike_labelled").mean() < 0.03
    assert far["flag"].str.contains("unlike_labelled").all()
    assert set_size(far) > 2.7 and far["confidence"].max() < 0.65


def test_rows_beyond_either_end_of_the_stages_get_a_neighbour(staged):
    x, y = staged(600)
    x.loc[300:, :"f3"] += np.resize([20, -20], (300, 1))
    table = MatchAD(settings=BRIEF).fit(x, np.where(x.index < 300, y, -1)).predictions_[300:]
    flagged = table[table["flag"].str.contains("unlike_labelled")]
    assert len(flagged) > 60 and flagged["stage_set"].str.contains("1").all()
