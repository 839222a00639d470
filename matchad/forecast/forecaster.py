"""A landmark model (van Houwelingen 2007): one regression over all pairs of visits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from matchad.forecast.regression import Design, Regression
from matchad.forecast.summaries import Summaries
from matchad.nn.visit_graph import NONE

Update = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From probabilities, an earlier diagnosis and the time since, to the probabilities given it."""


class Forecast(NamedTuple):
    """For each row, if the person is seen again."""

    proba: np.ndarray
    """[n, n_stages]"""
    worse: np.ndarray
    """[n]: the probability of a stage above the last diagnosis, or above the present stage."""


@dataclass(frozen=True, kw_only=True)
class Scales:
    """What puts the predictors of any cohort on one scale."""

    severity_mean: float
    severity_deviation: float
    mean_stage: float
    stage_has_weights: bool
    """Whether each stage has its own weights of the features. Those of a rare one would leak."""


@dataclass(frozen=True, kw_only=True)
class Forecaster:
    """One regression for histories with a diagnosis, and one for those without."""

    undiagnosed: Regression
    diagnosed: Regression | None
    """None if too few people had two diagnoses."""
    scales: Scales
    follow_up: float
    """The years for which five or more people were followed up to a diagnosis."""
    shortest_gap: float
    """Nearly all pairs in training lay at least so many typical gaps apart."""

    def __call__(
        self, known: Summaries, gap: np.ndarray, present: np.ndarray, update: Update | None = None
    ) -> Forecast:
        """So many typical gaps ahead. ``present`` [n, n_stages] is each row's probabilities now.

        Without a regression for diagnoses, ``update`` tells what they add.
        """
        stages = np.arange(present.shape[1])
        has_diagnosis = known.stage != NONE
        last = known.stage[:, None] == stages
        present = np.where((has_diagnosis & (known.stage_age == 0))[:, None], last, present)
        # Over a shorter time than training saw, a forecast moves away from the present.
        reached = (gap / self.shortest_gap).clip(max=1)
        gap = gap.clip(self.shortest_gap)
        blind = self.undiagnosed(design(known, gap, self.scales, diagnosed=False))
        proba = blind
        worse = np.zeros(len(gap))
        for stage in stages:
            # Without a diagnosis, each stage is taken for it in turn.
            supposed = known._replace(
                stage=np.full(len(gap), stage),
                past_stages=np.where(has_diagnosis[:, None], known.past_stages, stages == stage),
            )
            later = blind
            if self.diagnosed is not None:
                later = self.diagnosed(design(supposed, gap, self.scales, diagnosed=True))
            elif update is not None:
                later = update(blind, supposed.stage, gap + known.stage_age)
            proba = np.where(last[:, stage, None], later, proba)
            worse += reached * present[:, stage] * later[:, stage + 1 :].sum(1)
        proba = present + reached[:, None] * (proba - present)
        is_above = stages > np.where(has_diagnosis, known.stage, 0)[:, None]
        above = (proba * is_above).sum(1)
        return Forecast(proba, np.where(has_diagnosis, above, np.minimum(worse, above)))


def design(known: Summaries, gap: np.ndarray, scales: Scales, *, diagnosed: bool) -> Design:
    """The predictors. Each factor is the prior standard deviation of a weight."""
    ahead = _log_gap(gap)
    severity = (known.severity[:, None] - scales.severity_mean) / scales.severity_deviation
    elapsed = np.log1p(known.time)[:, None] - 1
    summaries = [
        3 * ahead,
        2 * severity,
        3 * known.severity_change[:, None] / scales.severity_deviation,
        severity * ahead,
        elapsed,
        0.5 * (known.time == 0)[:, None],
        2 * (np.log1p(known.time + gap)[:, None] - 1.5),
    ]
    x = known.x.clip(-4, 4)
    features = [x, known.change, 1.5 * (np.abs(x) - 0.8)]
    if diagnosed:
        last = _indicators(known)
        since = _log_gap(gap + known.stage_age)
        summaries += [
            3 * last,
            2 * last * since,
            0.5 * last * severity,
            0.5 * last * elapsed,
            3 * known.past_stages,
            0.5 * known.past_stages * since,
        ]
        features.append(x * (known.stage[:, None] - scales.mean_stage))
    summary = np.hstack(summaries)
    per_feature = x.shape[1] ** -0.5
    own = 0.18 * per_feature * x * scales.stage_has_weights
    return Design(
        by_stage=np.c_[np.full(len(x), 4), 0.3 * summary, own],
        ordinal=np.c_[0.35 * summary, 0.27 * per_feature * np.hstack(features)],
    )


def markov_design(known: Summaries, gap: np.ndarray) -> Design:
    """The last diagnosis, if there is one, and the time since: what a Markov model knows."""
    last = _indicators(known)
    since = _log_gap(gap + known.stage_age)
    by_stage = np.c_[np.full(len(gap), 4), 2 * since, 3 * last, 2 * last * since]
    return Design(by_stage, np.zeros((len(gap), 0)))


def _indicators(known: Summaries) -> np.ndarray:
    return np.asarray(known.stage[:, None] == np.arange(known.past_stages.shape[1]))


def _log_gap(gap: np.ndarray) -> np.ndarray:
    return np.asarray(np.log(gap + 0.5)[:, None] - 1)
