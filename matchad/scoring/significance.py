"""McNemar's test, and the correction for making many tests."""

import numpy as np
from scipy.stats import binom


def mcnemar(subjects: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> tuple[int, int, float]:
    """The subjects whom we stage rightly more often, those whom they do, and the exact p-value.

    ``ours`` and ``theirs`` mark the right answers. A subject counts once, however many visits and
    draws they have. With one answer each, this is McNemar's exact test.
    """
    lead = np.bincount(subjects, ours.astype(int) - theirs)
    wins = int((lead > 0).sum())
    losses = int((lead < 0).sum())
    return wins, losses, min(1.0, float(2 * binom.cdf(min(wins, losses), wins + losses, 0.5)))


def holm(p: np.ndarray) -> np.ndarray:
    """Holm's adjusted p-values, which bound the chance of any false finding among them."""
    order = np.argsort(p)
    adjusted = np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)
