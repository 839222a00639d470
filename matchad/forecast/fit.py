"""Fitting a ``Forecaster`` to the pairs of a visit and a later diagnosis."""

from dataclasses import dataclass

import numpy as np

from matchad.forecast.forecaster import Forecaster, Scales, design
from matchad.forecast.regression import fit_regression
from matchad.forecast.summaries import Observations, Summaries, summarise
from matchad.nn.visit_graph import NONE, History
from matchad.settings import MIN_SUBJECTS

MIN_FOLLOWED = 20
"""Fewest people with a diagnosis after an earlier visit."""
_VISITS_BACK = (1, 2, 3, 4, 5, 6, 8, 12, 24)
_MAX_PAIRS = 5000
_MAX_CELLS = 2**19
_FAR_GAPS = 5


@dataclass(frozen=True, kw_only=True)
class Pairs:
    """What was known at a visit, and the same person's diagnosis later."""

    known: Summaries
    start: np.ndarray
    """The row of the visit."""
    present: np.ndarray
    """[n, n_stages]: that visit's probabilities."""
    people: np.ndarray
    gap: np.ndarray
    stage: np.ndarray
    n_stages: int

    def take(self, rows: np.ndarray) -> "Pairs":
        """The marked pairs."""
        return Pairs(
            known=self.known.take(rows),
            start=self.start[rows],
            present=self.present[rows],
            people=self.people[rows],
            gap=self.gap[rows],
            stage=self.stage[rows],
            n_stages=self.n_stages,
        )

    @property
    def n_people(self) -> int:
        return len(np.unique(self.people))

    @property
    def diagnosed(self) -> "Pairs":
        """Those that start from a diagnosis."""
        return self.take(self.known.stage != NONE)

    @property
    def weights(self) -> np.ndarray:
        """One person's pairs say much the same, and the farthest should not bend the rest."""
        weights = np.bincount(self.people)[self.people] ** -0.55 / (1 + (self.gap / _FAR_GAPS) ** 4)
        return np.asarray(weights * 1.3 * self.n_people / weights.sum())


def pair_visits(
    seen: Observations, history: History, is_timed: np.ndarray, rng: np.random.Generator
) -> Pairs:
    """Each diagnosis with some of the visits before it. Only rows that have a time take part."""
    rows = history.by_time
    rows = rows[is_timed[rows]]
    place = np.flatnonzero(history.labels[rows] != NONE)
    before = (place[:, None] - _VISITS_BACK).ravel()
    end = rows[place].repeat(len(_VISITS_BACK))[before >= 0]
    start = rows[before[before >= 0]]
    gap = history.time[end] - history.time[start]
    pairs = np.flatnonzero((history.people[start] == history.people[end]) & (gap > 0))
    size = min(_MAX_PAIRS, max(1000, _MAX_CELLS // seen.x.shape[1]))
    pairs = np.sort(rng.permutation(pairs)[:size])
    starts, position = np.unique(start[pairs], return_inverse=True)
    return Pairs(
        known=summarise(seen, history, starts).take(position),
        start=start[pairs],
        present=seen.proba[start[pairs]],
        people=history.people[start[pairs]],
        gap=gap[pairs],
        stage=history.labels[end[pairs]],
        n_stages=seen.proba.shape[1],
    )


def fit_forecaster(pairs: Pairs, typical_gap: float, *, with_diagnoses: bool) -> Forecaster:
    """From the pairs of five people or more. ``typical_gap`` is in years."""
    n_by_stage = [len(np.unique(pairs.people[pairs.stage == i])) for i in np.unique(pairs.stage)]
    scales = Scales(
        severity_mean=float(pairs.known.severity.mean()),
        severity_deviation=max(float(pairs.known.severity.std()), 0.1),
        mean_stage=float(pairs.stage.mean()),
        stage_has_weights=min(n_by_stage) >= MIN_SUBJECTS,
    )
    regressions = [
        fit_regression(
            design(own.known, own.gap, scales, diagnosed=bool(i)),
            own.stage,
            own.weights,
            own.n_stages,
        )
        for i, own in enumerate([pairs, pairs.diagnosed] if with_diagnoses else [pairs])
    ]
    longest = np.zeros(pairs.people.max() + 1)
    np.maximum.at(longest, pairs.people, pairs.gap * typical_gap)
    return Forecaster(
        undiagnosed=regressions[0],
        diagnosed=regressions[1] if with_diagnoses else None,
        scales=scales,
        shortest_gap=float(f"{np.quantile(pairs.gap, 0.01):.1g}"),
        follow_up=round(float(np.sort(longest)[-MIN_SUBJECTS:][0]), 1),
    )
