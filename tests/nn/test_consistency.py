"""Each loss of DSSL and its baselines on a small batch, worked by hand."""

from math import exp, log, sqrt

import numpy as np
import pytest
import torch
from scipy.stats import pearsonr

from matchad.features.supervised import select_k_best
from matchad.nn import consistency as losses
from matchad.nn.augment import Augment


def batch(*rows):
    return torch.tensor([rows], dtype=torch.double)


P = batch([0.7, 0.3], [0.2, 0.8], [0.95, 0.05])
Q = batch([0.96, 0.04], [0.6, 0.4], [0.02, 0.98])


def test_fixmatch_averages_over_all_rows_and_learns_from_the_confident():
    assert losses.pseudo_label_loss(P.log(), Q, 0.95) == pytest.approx(-(log(0.7) + log(0.05)) / 3)


def test_lassl_keeps_the_guesses_soft():
    by_hand = -(0.96 * log(0.7) + 0.04 * log(0.3) + 0.02 * log(0.95) + 0.98 * log(0.05)) / 3
    assert losses.pseudo_label_loss(P.log(), Q, 0.95, soft=True) == pytest.approx(by_hand)


def test_dssl_classifiers_teach_each_other():
    first, second = P.log().requires_grad_(), Q.log().requires_grad_()
    loss = losses.cross_pseudo_label_loss(first, second, 0.9)
    assert loss.item() == pytest.approx(-(log(0.7) + log(0.05) + log(0.02)) / 3)
    loss.backward()
    assert (3 * second.grad[0]).tolist() == [[0, 0], [0, 0], [-1, 0]]


def test_dssl_difference_ignores_the_embeddings_length():
    first, second = batch([3, 0], [0, 2]), batch([0, 5], [0, -7])
    assert losses.difference_loss(first, second) == pytest.approx(1 / ((sqrt(2) + 2) / 2 + 1e-6))
    same = first.clone().requires_grad_()
    losses.difference_loss(same, first).backward()
    assert same.grad.isfinite().all()


def test_mixmatch_sharpens_mixes_and_squares():
    assert losses.sharpen(batch([0.6, 0.4]))[0, 0].tolist() == pytest.approx([36 / 52, 16 / 52])
    mixed = losses.mix_up(batch([10.0], [20.0]), torch.tensor([1, 0]), batch(0.2, 0.9)[0])
    assert mixed.flatten().tolist() == pytest.approx([12, 19])
    assert losses.squared_loss(P.log(), Q) == pytest.approx(2 * (0.26**2 + 0.4**2 + 0.93**2) / 6)


def test_simple_pairs_a_confident_guess_with_each_like_it():
    assert losses.squared_loss(P.log(), Q, 0.95) == pytest.approx(2 * (0.26**2 + 0.93**2) / 6)
    q = batch([0.96, 0.04], [0.9, 0.1], [0.02, 0.98])  # only the first teaches, and only the second
    alike, reached = sqrt(0.96 * 0.9) + sqrt(0.04 * 0.1), sqrt(0.96 * 0.2) + sqrt(0.04 * 0.8)
    assert losses.pair_loss(P.log(), q, 0.95) == pytest.approx(2 * alike * (1 - reached) / 6)


@pytest.mark.parametrize(("second", "weight"), [([0.6, 0.4], 0.9 * 0.6), ([0.4, 0.6], 0)])
def test_ccssl_weights_views_by_their_shared_guess(second, weight):
    z = batch(
        [1, 0], [0, 1], [1, 0], [0, 1]
    )  # a row's views coincide; the rows are at right angles
    total = exp(1 / 0.5) + 2
    by_hand = -(log(exp(1 / 0.5) / total) + 2 * weight * log(1 / total)) / (1 + 2 * weight)
    assert losses.class_contrast_loss(z, batch([0.9, 0.1], second), 0.5) == pytest.approx(by_hand)


def test_lassl_contrast_counts_the_row_itself_and_agreement_from_08():
    z, targets = batch([1, 0], [0, 1], [-1, 0]), batch([1, 0], [0.9, 0.1], [0.7, 0.3])
    ends, middle = exp(5) + 1 + exp(-5), exp(5) + 2
    first = (log(exp(5) / ends) + 0.9 * log(1 / ends)) / 1.9
    second = (log(exp(5) / middle) + 0.9 * log(1 / middle)) / 1.9
    by_hand = -(first + second + log(exp(5) / ends)) / 3
    assert losses.label_contrast_loss(z, targets) == pytest.approx(by_hand)


def test_lassl_spreads_labels_among_the_rows_present():
    z, seeds = batch([1, 0], [0, 1], [1, 0]), batch([1, 0], [0, 1], [0, 1])
    f = losses.propagate_labels(z, seeds, torch.tensor([True, True, False]))
    # With two rows S swaps them, so (I - 0.8 S)^-1 is [[1, 0.8], [0.8, 1]] / 0.36.
    assert f[0, :2].flatten().tolist() == pytest.approx([1 / 1.8, 0.8 / 1.8, 0.8 / 1.8, 1 / 1.8])


def test_without_a_confident_guess_the_losses_are_zero():
    for loss in losses.pseudo_label_loss, losses.squared_loss, losses.pair_loss:
        assert loss(P.log(), Q, 0.99) == 0


def test_items_are_ranked_by_pearson_correlation():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=60)
    x = rng.normal(size=(60, 30)) + labels[:, None] * rng.normal(size=30)
    ranking = np.argsort([-abs(pearsonr(column, labels).statistic) for column in x.T]).tolist()
    with_constant = torch.tensor(np.c_[x, np.full(60, 0.1)])
    assert (
        select_k_best(with_constant, torch.tensor(labels), k=15, n_stages=3, ordered=True).tolist()
        == ranking[:15]
    )
    assert select_k_best(
        with_constant, torch.tensor(labels), k=99, n_stages=3, ordered=True
    ).tolist() == [*ranking, 30]


def test_augmentation_keeps_a_category_whole(generator):
    x = torch.cat([torch.zeros(3000, 1), torch.eye(3).repeat(1000, 1)], dim=1)[None]
    noise, leaders = torch.tensor([[[0.1, 0, 0, 0]]]), torch.tensor([[[0, 1, 1, 1]]])
    augment = Augment(x, noise, leaders, 0.3, generator)
    weak, strong = augment.weak(x)[0], augment.strong(x)[0, :, 1:]
    assert weak[:, 0].std() == pytest.approx(0.1, rel=0.1) and torch.equal(weak[:, 1:], x[0, :, 1:])
    assert (strong.sum(1) == 1).all()
    assert (strong != x[0, :, 1:]).any(1).float().mean() == pytest.approx(0.3 * 2 / 3, abs=0.03)
