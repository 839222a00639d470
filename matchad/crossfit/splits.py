"""Masks and folds: stratified by stage, and never splitting a subject."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from matchad.cohort.stages import UNLABELLED
from matchad.errors import InputError

NO_FOLD = -1


def mask_labels(
    labels: np.ndarray, subjects: np.ndarray, keep: float, rng: np.random.Generator
) -> np.ndarray:
    """``labels`` with all but a share (up to 1) or count of the labelled subjects unlabelled.

    Each stage keeps its share of subjects as nearly as the count allows, and at least one.
    """
    shuffled, strata = _shuffled_strata(labels, subjects, rng)
    _, starts, sizes = np.unique(strata, return_index=True, return_counts=True)
    fewest = max(2, len(sizes))
    count = max(fewest, round(keep * len(shuffled))) if keep <= 1 else int(keep)
    if not fewest <= count <= len(shuffled):
        raise InputError(
            f"--keep-labels cannot be {count}: it takes a subject from each of {len(sizes)} "
            f"stages, and {len(shuffled):,} subjects are labelled."
        )
    rank = np.arange(len(shuffled)) - starts.repeat(sizes)
    turn = np.where(rank == 0, 0, (rank + 0.5) / sizes.repeat(sizes))
    kept = shuffled[np.argsort(turn, kind="stable")[:count]]
    return np.where(np.isin(subjects, kept), labels, UNLABELLED)


def subject_folds(
    labels: np.ndarray, subjects: np.ndarray, n_folds: int, rng: np.random.Generator
) -> np.ndarray:
    """Each labelled row's fold, from 0; fewer folds if there are fewer labelled subjects."""
    shuffled, _ = _shuffled_strata(labels, subjects, rng)
    fold = np.full(subjects.max() + 1, NO_FOLD)
    fold[shuffled] = np.arange(len(shuffled)) % n_folds
    return np.where(labels == UNLABELLED, NO_FOLD, fold[subjects])


def site_folds(
    labels: np.ndarray, subjects: np.ndarray, sites: np.ndarray, n_folds: int
) -> np.ndarray:
    """Near-equal folds of whole sites. Sites that share a labelled subject stay together."""
    rows = np.flatnonzero(labels != UNLABELLED)
    visits = coo_array((np.ones(len(rows)), (sites[rows], subjects[rows])))
    linked = connected_components(visits @ visits.T, directed=False)[1][sites[rows]]
    sizes = np.bincount(linked)
    loads = np.zeros(n_folds)
    fold = np.full(len(labels), NO_FOLD)
    for group in np.argsort(-sizes, kind="stable"):
        fold[rows[linked == group]] = loads.argmin()
        loads[loads.argmin()] += sizes[group]
    return fold


def _shuffled_strata(
    labels: np.ndarray, subjects: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Labelled subjects sorted by their worst stage, shuffled within it; and that stage."""
    worst = np.full(subjects.max() + 1, UNLABELLED)
    np.maximum.at(worst, subjects, labels)
    shuffled = rng.permutation(len(worst))
    shuffled = shuffled[np.argsort(worst[shuffled], kind="stable")]
    shuffled = shuffled[worst[shuffled] != UNLABELLED]
    return shuffled, worst[shuffled]
