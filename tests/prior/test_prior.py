from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import multivariate_normal, norm, pearsonr, truncnorm
from sklearn.linear_model import Ridge
from sklearn.metrics import brier_score_loss
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from matchad.features.supervised import feature_weights
from matchad.prior import pooled as prior
from matchad.prior.forest import fit_forest
from matchad.prior.linear import Denoiser
from matchad.prior.ridge import SubjectMeans, fit_ridge


@pytest.mark.parametrize("columns", [4, 40])
def test_ridge_is_the_evidence_weighted_mean_of_scikit_learns(columns):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20, columns))
    y = 3 + x[:, :2] + rng.normal(size=(20, 2))
    centred = y - y.mean(0)
    evidence, fits, left_out = [], [], []
    for penalty in np.logspace(-2, 1.5, 8) * (x**2).sum(1).mean():
        covariance = x @ x.T + penalty * np.eye(20)
        noise = (centred * np.linalg.solve(covariance, centred)).mean()
        evidence.append(multivariate_normal(cov=noise * covariance).logpdf(centred.T).sum())
        model = Ridge(penalty, fit_intercept=False)
        fits.append(model.fit(x, centred).predict(x + 1))
        left_out.append(cross_val_predict(model, x, centred, cv=LeaveOneOut()))

    ridge, ours = fit_ridge(torch.tensor(x), torch.tensor(y))
    for found, expected in [(ridge(torch.tensor(x + 1)), fits), (ours, left_out)]:
        mean = y.mean(0) + np.tensordot(softmax(evidence), expected, 1)
        np.testing.assert_allclose(found, mean, atol=2e-3)  # it skips penalties of no weight


def test_severity_is_the_mean_of_each_slice_of_a_normal():
    cuts = norm.ppf([0, 0.6, 0.9, 1])
    codes = prior.normal_scores(torch.tensor([0.6, 0.3, 0.1]), ordered=True)
    np.testing.assert_allclose(codes[:, 0], truncnorm.mean(cuts[:-1], cuts[1:]), rtol=1e-5)


def test_feature_weights_follow_the_correlation(generator):
    x = torch.randn(30, 4, generator=generator)
    target = x[:, :1] + torch.randn(30, 1, generator=generator)
    x[:, 3] = 7
    relevance = np.array([*(pearsonr(x[:, i], target[:, 0])[0] ** 2 for i in range(3)), 0]) + 0.01
    expected = np.sqrt(relevance / relevance.mean())
    np.testing.assert_allclose(feature_weights(x, target), expected, rtol=1e-4)


def test_random_waves_approximate_the_laplace_kernel(generator):
    x = torch.randn(20, 10, generator=generator) / 10
    angles = (x[:, None] - x) @ prior.random_frequencies(10, generator)
    assert (angles.cos().mean(-1) - torch.exp(-torch.cdist(x, x, p=1))).abs().max() < 0.08


def prior_fitter(x, n_stages, ordered=True):
    generator = torch.Generator().manual_seed(0)
    return prior.PriorFitter(
        denoiser=Denoiser.of(x, generator),
        frequencies=prior.random_frequencies(x.shape[1], generator),
        n_stages=n_stages,
        ordered=ordered,
        weighted=True,
    )


def fitted(x, labels, stages, ordered=True):
    """The prior for the first rows' ``labels``, and the weighted features that it takes."""
    rows = torch.arange(len(labels))
    weights = feature_weights(x[rows], torch.eye(stages)[labels])
    labelled = prior.Labelled(x[rows], x[rows], labels, rows)
    generator = torch.Generator().manual_seed(0)
    return prior_fitter(x, stages, ordered)(labelled, weights, generator), x * weights


@pytest.mark.parametrize("n_centred_on", [100, 120])
def test_left_out_fits_of_centred_wide_noise_know_nothing_of_their_targets(generator, n_centred_on):
    correlations = []
    for _ in range(20):
        x = torch.randn(n_centred_on, 5000, generator=generator)
        target = torch.randn(100, 1, generator=generator)
        left_out = fit_ridge((x - x.mean(0))[:100], target)[1]
        correlations.append(np.corrcoef(left_out.T, target.T)[0, 1])
    assert abs(np.mean(correlations)) < 0.1


def test_denoising_moves_each_feature_toward_its_ridge_fit_on_the_others(generator):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 6)) @ rng.normal(size=(6, 6))
    x -= x.mean(0)
    others = [np.delete(x, j, axis=1) for j in range(6)]
    fits = np.column_stack([Ridge(30).fit(o, x[:, j]).predict(o) for j, o in enumerate(others)])
    rows = torch.tensor(x)
    denoiser = Denoiser.of(rows, generator)
    np.testing.assert_allclose(denoiser(rows), 0.4 * x + 0.6 * fits, atol=1e-8)

    target = torch.tensor(rng.normal(size=(20, 2)))
    each_alone = SubjectMeans.of(*[torch.arange(20)] * 2)
    folded = denoiser.fit(rows[:20], target, each_alone, weighted=False)[0]
    direct = fit_ridge(denoiser(rows[:20]), target)[0]
    torch.testing.assert_close(folded(rows), direct(denoiser(rows)))


def test_each_leaf_holds_the_shares_of_several_rows(generator):
    x, labels = torch.randn(90, 4, generator=generator).round(decimals=1), torch.arange(90) % 3
    forest, _ = fit_forest(
        x,
        labels,
        subjects=torch.arange(len(x)),
        class_prior=torch.ones(3) / 3,
        feature_probs=torch.ones(4),
        min_leaf_subjects=3,
        generator=generator,
    )
    expected = np.zeros((90, 3))
    for features, thresholds in zip(
        forest.features.tolist(), forest.thresholds.tolist(), strict=True
    ):
        leaves = {}
        for i, row in enumerate(x.tolist()):
            node = 0
            while node < len(features):
                node = 2 * node + 1 + (row[features[node]] > thresholds[node])
            leaves.setdefault(node, []).append(i)
        for rows in leaves.values():
            assert len(rows) >= 3
            expected[rows] += np.bincount(labels[rows], minlength=3) / len(rows)
    np.testing.assert_allclose(forest(x), expected / len(forest.features), atol=1e-6)
    assert not torch.isin(forest.thresholds, x).any()


def test_the_forests_left_out_votes_know_no_label(generator):
    x, labels = torch.randn(600, 5, generator=generator), torch.arange(600) % 2
    forest, votes = fit_forest(
        x,
        labels,
        subjects=torch.arange(len(x)),
        class_prior=torch.ones(2) / 2,
        feature_probs=torch.ones(5),
        min_leaf_subjects=3,
        generator=generator,
    )
    assert (forest(x).argmax(1) == labels).float().mean() > 0.75
    assert abs((votes.argmax(1) == labels).float().mean() - 0.5) < 0.07


def test_models_are_weighted_by_their_brier_scores(generator):
    opinions = torch.randn(25, 2, 3, generator=generator).softmax(1)
    labels = torch.arange(25) % 2
    scores = [brier_score_loss(labels, opinions[:, 1, model]) for model in range(3)]
    found = prior.exponential_weights(opinions, torch.eye(2)[labels])
    np.testing.assert_allclose(found, softmax(-20 * np.array(scores)), rtol=1e-4)


def test_the_prior_follows_the_model_that_suits_the_labels(generator):
    x = torch.randn(1500, 10, generator=generator)
    trend, box = (x.sum(1) > 0).long(), ((x[:, 0] > -0.5) & (x[:, 1].abs() < 1)).long()
    for labels, linear in (trend, True), (box, False):
        model, weighted = fitted(x, labels[:500], 2)
        assert model.model_weights[0] > 0.8 if linear else model.model_weights[0] < 0.05
        assert (model(weighted).argmax(1) == labels)[500:].float().mean() > 0.93


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize(("rows", "columns"), [(2, 1), (40, 1), (12, 20_000)])
@pytest.mark.parametrize("labels", [[0, 2], [1, 1], [1]])
def test_the_prior_is_finite_with_hardly_any_labels(labels, rows, columns, ordered, generator):
    x = torch.randn(rows, columns, generator=generator)
    model, weighted = fitted(x, torch.tensor(labels), 3, ordered)
    torch.testing.assert_close(model(weighted).sum(1), torch.ones(rows))
    assert model(weighted[:0]).shape == (0, 3)


def test_the_prior_of_unordered_classes_ignores_their_numbering(generator):
    labels = torch.arange(60) % 3
    x = torch.randn(60, 5, generator=generator) + 3 * torch.eye(5)[labels]
    (first, weighted), (second, _) = (fitted(x, y, 3, False) for y in (labels, (labels + 1) % 3))
    torch.testing.assert_close(second(weighted), first(weighted).roll(1, 1), atol=1e-3, rtol=0)
    assert (first(weighted).argmax(1) == labels).float().mean() > 0.9


def test_repeat_visits_neither_get_a_leaf_of_their_own_nor_vouch_for_each_other(generator):
    person = torch.arange(200).repeat_interleave(5)
    x = torch.randn(200, 4, generator=generator)[person]
    x += 0.001 * torch.randn(x.shape, generator=generator)
    labels = person % 2
    forest, votes = fit_forest(
        x,
        labels,
        subjects=person,
        class_prior=torch.ones(2) / 2,
        feature_probs=torch.ones(4),
        min_leaf_subjects=3,
        generator=generator,
    )
    assert (votes.argmax(1) == labels).float().mean() == pytest.approx(0.5, abs=0.1)
    # Leaves that hold their own numbers tell which leaf each row falls into.
    numbers = torch.arange(256.0)[None, :, None]
    leaf = replace(
        forest, features=forest.features[:1], thresholds=forest.thresholds[:1], leaves=numbers
    )(x)[:, 0]
    assert min(len(person[leaf == number].unique()) for number in leaf.unique()) >= 3


def test_copies_of_a_visit_add_no_evidence(generator):
    x, labels = torch.randn(40, 6, generator=generator), torch.arange(40) % 2
    x[:, 0] += labels
    person = torch.arange(40).repeat(4)
    visits = prior.Labelled(x[person], x[person], labels[person], person)
    fit = prior_fitter(visits.x, 2)
    once, often = (fit(visits.take(torch.arange(n)), torch.ones(6), generator) for n in (40, 160))
    for model in "linear", "kernel":
        ours, theirs = (getattr(each, model).weights for each in (often, once))
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-3)
