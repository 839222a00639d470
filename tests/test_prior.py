import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import multivariate_normal, norm, pearsonr, truncnorm
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from matchad.nn import prior
from matchad.nn.ridge import fit_ridge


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
        np.testing.assert_allclose(found, y.mean(0) + np.tensordot(softmax(evidence), expected, 1))


def test_severity_is_the_mean_of_each_slice_of_a_normal():
    cuts = norm.ppf([0, 0.6, 0.9, 1])
    codes = prior.stage_codes(torch.tensor([0.6, 0.3, 0.1]), ordered=True)
    np.testing.assert_allclose(codes[:, 0], truncnorm.mean(cuts[:-1], cuts[1:]), rtol=1e-5)


def test_feature_weights_follow_the_correlation(generator):
    x = torch.randn(30, 4, generator=generator)
    target = x[:, :1] + torch.randn(30, 1, generator=generator)
    x[:, 3] = 7
    relevance = np.array([*(pearsonr(x[:, i], target[:, 0])[0] ** 2 for i in range(3)), 0]) + 0.01
    expected = np.sqrt(relevance / relevance.mean())
    np.testing.assert_allclose(prior.feature_weights(x, target), expected, rtol=1e-4)


def test_random_waves_approximate_the_laplace_kernel(generator):
    x = torch.randn(20, 10, generator=generator) / 10
    angles = (x[:, None] - x) @ prior.random_frequencies(10, generator)
    assert (angles.cos().mean(-1) - torch.exp(-torch.cdist(x, x, p=1))).abs().max() < 0.08


def test_the_prior_of_unordered_classes_ignores_their_numbering(generator):
    labels = torch.arange(60) % 3
    x = torch.randn(60, 5, generator=generator) + 3 * torch.eye(5)[labels]
    frequencies = prior.random_frequencies(5, generator) / 5

    def fitted(labels):
        shares = prior.stage_shares(labels, 3)
        return prior.fit_prior(x, x, labels, shares, prior.stage_codes(shares, False), frequencies)(
            x
        )

    torch.testing.assert_close(
        fitted((labels + 1) % 3), fitted(labels).roll(1, 1), atol=1e-3, rtol=0
    )
    assert (fitted(labels).argmax(1) == labels).float().mean() > 0.9
