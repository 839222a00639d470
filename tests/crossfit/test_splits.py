import numpy as np
import pytest

from matchad import InputError
from matchad.crossfit.splits import mask_labels, site_folds, subject_folds

LABELS = np.repeat([0, 1, 2, -1], [60, 30, 10, 20])
ROWS = np.arange(120)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("keep", "counts"),
    [(0.3, [18, 9, 3]), (20, [12, 6, 2]), (3, [1, 1, 1]), (0.001, [1, 1, 1]), (1, [60, 30, 10])],
)
def test_the_mask_keeps_each_stages_share(keep, counts, rng):
    kept = mask_labels(LABELS, ROWS, keep, rng)
    assert np.bincount(kept[kept >= 0]).tolist() == counts
    assert (kept == LABELS)[kept >= 0].all()


@pytest.mark.parametrize("keep", [2, 101])
def test_an_impossible_count_is_refused(keep, rng):
    with pytest.raises(InputError, match=f"cannot be {keep}"):
        mask_labels(LABELS, ROWS, keep, rng)


def test_folds_are_stratified(rng):
    folds = subject_folds(LABELS, ROWS, 5, rng)
    assert [np.bincount(LABELS[folds == fold]).tolist() for fold in range(5)] == [[12, 6, 2]] * 5
    assert (folds[LABELS < 0] == -1).all()


def test_no_mask_or_fold_splits_a_subject(rng):
    subjects, labels = rng.integers(40, size=200), rng.integers(3, size=200)
    for side in (
        mask_labels(labels, subjects, 0.5, rng) >= 0,
        subject_folds(labels, subjects, 5, rng),
    ):
        assert len(set(side)) > 1
        assert all(len(set(side[subjects == person])) == 1 for person in subjects)


def test_site_folds_split_neither_a_site_nor_a_subject():
    sites = np.array([0, 0, 0, 1, 1, 2, 2, 3, 4])
    subjects = np.array([0, 1, 2, 3, 4, 4, 5, 6, 7])
    labels = np.array([0, 1, 0, 1, 0, 1, 0, 1, -1])
    assert site_folds(labels, subjects, sites, 5).tolist() == [1, 1, 1, 0, 0, 0, 0, 2, -1]
