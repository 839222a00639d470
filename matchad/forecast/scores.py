"""Forecasts scored by subject, against a Markov model."""

from dataclasses import dataclass

import numpy as np

from matchad.forecast.fit import Pairs, fit_forecaster
from matchad.forecast.forecaster import markov_design
from matchad.forecast.regression import fit_regression
from matchad.nn.visit_graph import NONE
from matchad.scoring.bootstrap import Bootstrap, interval
from matchad.settings import MIN_SUBJECTS

_N_RISK_GROUPS = 5
_MIN_PAIRS_A_GROUP = 20


@dataclass(frozen=True, kw_only=True)
class RiskGroup:
    """Pairs of visits with a like forecast of being worse."""

    n: int
    years: float
    """Their mean horizon."""
    forecast: float
    observed: float


@dataclass(frozen=True, kw_only=True)
class ForecastScores:
    """Over pairs of a visit and a later diagnosis, each by a model that never saw that person's."""

    n: int
    n_subjects: int
    ranked_probability_score: float
    markov_score: float
    """The same, for a model that knows only the last diagnosis, if any, and the time since."""
    skill: float
    """The share of ``markov_score`` that is saved."""
    skill_interval: tuple[float, float]
    risk_groups: list[RiskGroup]
    """By rising ``p_worse``, of those who could get worse. Empty without diagnoses."""
    calibration_error: float | None
    """The mean gap between the groups' forecast and observed shares."""


def score_forecasts(
    pairs: Pairs, fold: np.ndarray, typical_gap: float, *, with_diagnoses: bool
) -> dict[str, ForecastScores]:
    """For histories ``with_diagnoses`` and ``without_diagnoses``. ``fold`` is each pair's."""
    stages = np.arange(pairs.n_stages)
    hidden = pairs.known._replace(
        stage=np.full_like(pairs.stage, NONE),
        stage_age=np.zeros_like(pairs.gap),
        past_stages=np.zeros_like(pairs.known.past_stages),
    )
    kinds = {"without_diagnoses": (hidden, np.ones(len(fold), dtype=bool))}
    if with_diagnoses:
        kinds = {"with_diagnoses": (pairs.known, pairs.known.stage != NONE)} | kinds
    proba, markov = np.zeros((2, len(kinds), len(fold), len(stages)))
    for held_out in np.unique(fold):
        test = fold == held_out
        forecaster = fit_forecaster(pairs.take(~test), typical_gap, with_diagnoses=with_diagnoses)
        for i, (known, rows) in enumerate(kinds.values()):
            gap = pairs.gap[test]
            proba[i, test] = forecaster(known.take(test), gap, pairs.present[test]).proba
            own = pairs.take(rows & ~test)
            design = markov_design(known.take(rows & ~test), own.gap)
            chain = fit_regression(design, own.stage, np.ones(len(own.gap)), len(stages))
            markov[i, test] = chain(markov_design(known.take(test), gap))
    return {
        name: _scores(
            pairs.take(rows), known.stage[rows], proba[i, rows], markov[i, rows], typical_gap
        )
        for i, (name, (known, rows)) in enumerate(kinds.items())
    }


def _scores(
    pairs: Pairs, last: np.ndarray, proba: np.ndarray, markov: np.ndarray, typical_gap: float
) -> ForecastScores:
    stages = np.arange(pairs.n_stages)
    is_below = pairs.stage[:, None] <= stages
    errors = np.stack([np.square(p.cumsum(1) - is_below).sum(1) for p in (proba, markov)], axis=1)
    sums = Bootstrap(pairs.people, np.random.default_rng(0)).sums(pairs.people, errors)
    # Where hardly anyone changes stage, both errors are near 0, and their ratio says nothing.
    skill = (sums[:, 1] - sums[:, 0]) / sums[:, 1].clip(0.02 * len(errors))
    at_risk = np.flatnonzero((last != NONE) & (last < stages[-1]))
    worse = (proba * (stages > last[:, None])).sum(1)
    n_groups = min(_N_RISK_GROUPS, len(at_risk) // _MIN_PAIRS_A_GROUP)
    groups = [
        RiskGroup(
            n=len(rows),
            years=float(pairs.gap[rows].mean() * typical_gap),
            forecast=float(worse[rows].mean()),
            observed=float((pairs.stage > last)[rows].mean()),
        )
        for rows in np.array_split(at_risk[worse[at_risk].argsort()], max(1, n_groups))
        if n_groups and len(np.unique(pairs.people[rows])) >= MIN_SUBJECTS
    ]
    gaps = [abs(group.forecast - group.observed) for group in groups]
    score, markov_score = errors.mean(0) / stages[-1]
    return ForecastScores(
        n=len(last),
        n_subjects=pairs.n_people,
        ranked_probability_score=float(score),
        markov_score=float(markov_score),
        skill=float(skill[0]),
        skill_interval=interval(skill),
        risk_groups=groups,
        calibration_error=float(np.mean(gaps)) if groups else None,
    )
