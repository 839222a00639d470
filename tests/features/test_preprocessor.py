import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.impute import KNNImputer
from sklearn.preprocessing import RobustScaler

from matchad.cohort.missing_codes import MissingCodes
from matchad.cohort.schema import infer_schema
from matchad.features import covariance
from matchad.features import impute as imputation
from matchad.features.derive import find_ratios, to_matrix
from matchad.features.landmarks import landmarks
from matchad.features.preprocessor import fit_preprocessor
from matchad.features.smallest import smallest
from matchad.notes import Account
from matchad.settings.model import PaperSettings, PreprocessSettings

PAPER = PaperSettings().model_dump(include=set(PreprocessSettings.model_fields))


@pytest.fixture
def gappy():
    """Scattered gaps, and a block that nine rows in ten lack."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, 16)) * rng.uniform(1, 50, 16) + 1000
    x[:, :4][rng.random((150, 4)) < 0.2] = np.nan
    x[rng.random(150) < 0.9, 13:] = np.nan
    return x


def features_of(x, subjects):
    frame = pd.DataFrame(x).add_prefix("x")
    options = {"names_in": [], "assay_columns": {}, "codes": MissingCodes(usual=False)}
    return infer_schema(frame, subjects, Account(), **options)[1]


def prepare(x, generator, **settings):
    subjects = np.arange(len(x))
    features = features_of(x, subjects)
    return fit_preprocessor(features, subjects, PreprocessSettings(**settings), generator)


def test_imputation_equals_scikit_learn(gappy, monkeypatch):
    monkeypatch.setattr(imputation, "chunk_size", lambda *_: 17)
    gappy[-1] = np.nan
    x = torch.tensor(gappy)
    expected = KNNImputer(n_neighbors=5).fit(gappy[:100]).transform(gappy)
    np.testing.assert_allclose(imputation.impute(x, x[:100], 5), expected)


def test_imputation_looks_further_where_the_nearest_donors_all_lack_a_column():
    x = np.random.default_rng(0).normal(size=(150, 6))
    x[:40, 1:] += 20
    x[:40, 0] = np.nan
    x[100:110, 0] = np.nan
    found = imputation.impute(torch.tensor(x), torch.tensor(x), 3)
    np.testing.assert_allclose(found, KNNImputer(n_neighbors=3).fit_transform(x))


@pytest.mark.parametrize("k", [1, 4, 12])
def test_the_smallest_values_are_found_among_ties_and_infinities(generator, k):
    scores = torch.randn(3, 40, 12, generator=generator)
    scores[1] = scores[1].round()
    scores[2, :, 2:] = torch.inf
    found = smallest(scores, k)
    assert scores.gather(2, found).sort().values.equal(scores.sort().values[..., :k])
    assert (found.sort().values.diff() > 0).all()


def test_a_wide_tables_covariance_has_its_leading_principal_axes(generator):
    x = np.random.default_rng(0).normal(size=(20, 50))
    _, lengths, directions = np.linalg.svd(x)
    sigma = directions[:4].T * lengths[:4] ** 2 / 20 @ directions[:4] + 0.5 * np.eye(50)
    axes = covariance.shrunk_axes(torch.tensor(x), 4, 0.5, generator).numpy()
    np.testing.assert_allclose((np.eye(50) - axes @ axes.T) / 0.5, np.linalg.inv(sigma), atol=1e-9)


def test_refilling_converges_to_the_conditional_mean(generator, monkeypatch):
    monkeypatch.setattr(covariance, "_STEPS", 2000)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 5)) @ rng.normal(size=(5, 5)) + 3
    mean = x.mean(0)
    length = np.linalg.norm(x - mean, axis=1, keepdims=True)
    shortened = (x - mean) * np.minimum(1, np.sort(length, axis=0)[-5] / length)
    sigma = shortened.T @ shortened / 50 + 0.1 * np.eye(5)
    expected = mean[:2] + (x - mean)[:, 2:] @ np.linalg.solve(sigma[2:, 2:], sigma[2:, :2])
    rows, missing = torch.tensor(x), (torch.arange(5) < 2).expand(50, 5)
    gaussian = covariance.fit_gaussian(rows, torch.zeros_like(missing), 5, generator)
    found = gaussian.conditional_mean_impute(rows.masked_fill(missing, 0), missing)
    np.testing.assert_allclose(found, np.c_[expected, x[:, 2:]], atol=1e-6)


def test_a_rare_panel_is_filled_along_its_own_factor(generator):
    """Stronger factors decide who is a neighbour, so neighbours alone reach only about 0.2."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(600, 13))
    loadings = rng.normal(size=(13, 80)) * np.r_[0.4, np.ones(12)][:, None]
    x = np.c_[factors[:, 0], factors @ loadings] + 0.5 * rng.normal(size=(600, 81))
    x[120:, 0] = np.nan
    preprocessor, prepared = prepare(x, generator)
    assert np.corrcoef(prepared.x[120:, 0], factors[120:, 0])[0, 1] > 0.75
    again = preprocessor(pd.DataFrame(x).add_prefix("x")).x
    torch.testing.assert_close(again.float(), prepared.x, atol=1e-3, rtol=0)


@pytest.mark.parametrize("people", [4, 20])
def test_the_kept_axes_span_no_subjects_row(people, generator):
    x = np.random.default_rng(0).normal(size=(people, 100)).repeat(5, axis=0)
    subjects = np.arange(people).repeat(5)
    features = features_of(x, subjects)
    preprocessor, _ = fit_preprocessor(features, subjects, PreprocessSettings(), generator)
    assert preprocessor.steps[2].gaussian.axes.shape == (100, people // 5)


def test_the_papers_pipeline_equals_scikit_learn(gappy, generator):
    expected = RobustScaler().fit_transform(KNNImputer(n_neighbors=5).fit_transform(gappy))
    np.testing.assert_allclose(prepare(gappy, generator, **PAPER)[1].x, expected, atol=1e-5)


def test_soft_scaling_by_hand(generator):
    x = np.c_[np.r_[np.arange(40), 1000], np.r_[np.zeros(36), np.full(5, 5000)]]
    v = np.c_[(x[:, 0] - 20) / (20 / 1.349), x[:, 1] / x[:, 1].std()]
    v = v / np.sqrt(1 + (v / 3) ** 2)
    np.testing.assert_allclose(prepare(x, generator)[1].x, (v - v.mean(0)) / v.std(0), atol=1e-6)


def test_a_change_of_units_changes_nothing(gappy, generator):
    ours, theirs = (prepare(x, generator)[1].x for x in (gappy, gappy * 10.0 ** np.arange(-8, 8)))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


@pytest.mark.parametrize("settings", [{}, PAPER])
def test_mostly_missing_rows_shape_nothing(gappy, generator, settings):
    sparse = np.full((30, 16), np.nan)
    sparse[:, :7] = 1e5
    together = prepare(np.r_[gappy, sparse], generator, **settings)[1].x
    alone = prepare(gappy, generator, **settings)[1].x
    torch.testing.assert_close(together[:150], alone, atol=1e-4, rtol=0)
    assert together.isfinite().all()


def test_ratios_are_derived_where_their_columns_exist():
    frame = pd.DataFrame(
        {
            "left_hippocampus": [3000.0, 3000, np.nan],
            "Right-Hippocampus": [4000.0, 4000, 4000],
            "BrainSegVol": [1e6, 0, 1e6],
            "ABETA": [900.0, 600, 300],
            "p_tau": [30.0, np.nan, 60],
        }
    )
    expected = [[0.007, 30], [np.nan, np.nan], [np.nan, 5]]
    np.testing.assert_allclose(to_matrix(frame, find_ratios(frame))[:, 5:], expected)
    assert find_ratios(frame.drop(columns=["Right-Hippocampus", "ABETA"])) == []


def test_categories_become_indicators():
    frame = pd.DataFrame({"two": ["f", "m", None], "three": ["c", "a", "b"]}, dtype="category")
    expected = [[0, 0, 0, 1], [1, 1, 0, 0], [np.nan, 0, 1, 0]]
    np.testing.assert_array_equal(to_matrix(frame, []), expected)


@pytest.mark.parametrize("people", [4, 5, 9, 10, 37, 123])
def test_each_landmark_is_an_even_mean_of_at_least_five_subjects(people, generator):
    subjects = torch.cat([torch.arange(people), torch.zeros(20, dtype=torch.long)])
    points = torch.randn(len(subjects), 3, generator=generator)
    _, shares = landmarks(points, subjects, torch.eye(people)[subjects])
    assert len(shares) == people // 5
    assert (shares <= 0.2 + 1e-6).all()
    assert ((shares > 0).sum(0) == (people >= 5)).all()


def test_landmarks_gather_neighbours(generator):
    points = torch.arange(40.0)[torch.randperm(40, generator=generator), None]
    (means,) = landmarks(points, torch.arange(40))
    assert sorted(means.flatten().tolist()) == list(range(2, 40, 5))
