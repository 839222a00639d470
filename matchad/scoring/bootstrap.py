"""Intervals that resample subjects, each with all of their rows."""

import numpy as np
from scipy.sparse import csr_array
from scipy.stats import rankdata

from matchad.scoring.rates import rates

_RESAMPLES = 1000
_MAX_ELEMENTS = 2**25


class Bootstrap:
    """One set of resamples of ``subjects``. Scores taken on the same set can be subtracted.

    Results have a first dimension of resamples, and the first of these is the sample itself.
    """

    def __init__(self, subjects: np.ndarray, rng: np.random.Generator) -> None:
        self.subjects = np.unique(subjects)
        n = len(self.subjects)
        self.weights = np.ones((1 + np.clip(_MAX_ELEMENTS // n, 200, _RESAMPLES), n), np.float32)
        for row in self.weights[1:]:
            row[:] = np.bincount(rng.integers(n, size=n), minlength=n)

    def sums(self, subjects: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The column sums of ``values`` [rows, q] in each resample."""
        n = len(subjects)
        places = self.subjects.searchsorted(subjects), np.arange(n)
        owners = csr_array((np.ones(n, np.float32), places), shape=(len(self.subjects), n))
        return np.asarray(self.weights @ (owners @ values.astype(np.float32)), dtype=float)

    def confusions(
        self, subjects: np.ndarray, truth: np.ndarray, stage: np.ndarray, n_stages: int
    ) -> np.ndarray:
        """[resamples, stages, stages]"""
        cells = (truth * n_stages + stage)[:, None] == np.arange(n_stages**2)
        return self.sums(subjects, cells).reshape(-1, n_stages, n_stages)

    @np.errstate(invalid="ignore", divide="ignore")
    def auroc(
        self, subjects: np.ndarray, truth: np.ndarray, scores: np.ndarray, models: np.ndarray
    ) -> np.ndarray:
        """The area under the ROC curve for each column of ``truth`` and ``scores`` [rows, q].

        Only rows with the same entry in ``models`` are ranked against each other. A resample
        averages each row's own share of well-ordered pairs (DeLong's placements). That is its area
        to first order, and takes no sorting.
        """
        wins, n_pairs = np.zeros((2, *truth.shape))
        for model in np.unique(models):
            rows = models == model
            is_case = truth[rows]
            ranks = rankdata(scores[rows], axis=0)
            alike = (
                rankdata(np.where(side, scores[rows], np.inf), axis=0)
                for side in (is_case, ~is_case)
            )
            below = ranks - np.where(is_case, *alike)
            n_pairs[rows] = np.where(is_case, (~is_case).sum(0), is_case.sum(0))
            wins[rows] = np.where(is_case, below, n_pairs[rows] - below)
        sides = (self.sums(subjects, np.hstack([s * wins, s * n_pairs])) for s in (truth, ~truth))
        first, second = (np.divide(*np.hsplit(sums, 2)) for sums in sides)
        return np.asarray(np.clip(first + second - second[0], 0, 1))

    @np.errstate(invalid="ignore")
    def scores(
        self,
        subjects: np.ndarray,
        truth: np.ndarray,
        stage: np.ndarray,
        probabilities: np.ndarray,
        models: np.ndarray | None = None,
    ) -> dict[str, np.ndarray]:
        """``rates``, and ``auroc`` averaged over the stages."""
        n_stages = probabilities.shape[1]
        areas = self.auroc(
            subjects,
            truth[:, None] == np.arange(n_stages),
            probabilities,
            np.zeros(len(truth)) if models is None else models,
        )
        auroc = np.nansum(areas, axis=1) / np.isfinite(areas).sum(1)
        return rates(self.confusions(subjects, truth, stage, n_stages)) | {"auroc": auroc}


def interval(resampled: np.ndarray) -> tuple[float, float]:
    """The central 95% of the resamples in which the score is defined."""
    defined = resampled[1:][np.isfinite(resampled[1:])]
    low, high = np.quantile(defined, [0.025, 0.975]) if len(defined) else (np.nan, np.nan)
    return float(low), float(high)
