"""The part of a saved model that stages a visit from the same person's other visits."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from matchad.cohort.meta import Visits
from matchad.features.applicability import Applicability
from matchad.nn.visit_graph import History, VisitGraph, visit_graph
from matchad.nn.visits import Evidence, VisitPropagation
from matchad.scoring.postprocessor import CalibratedPrediction, Postprocessor

Answers = tuple[Tensor, Applicability]
"""Uncalibrated probabilities [n, n_stages], and how far the model applies to each row."""


@dataclass(frozen=True, kw_only=True)
class VisitModel:
    """The final member's weights, and a postprocessor for each kind of row."""

    weight: Tensor
    """[1, n_weights], of ``VisitPropagation``."""
    typical_gap: float | None
    """The median years between visits in training, if it had times."""
    blind: Postprocessor
    """For the visits of someone with no other diagnosis."""
    informed: Postprocessor
    informed_has_sets: bool
    """Whether enough people had two diagnoses. Otherwise ``blind`` gives all sets."""

    def __call__(self, answers: Answers, history: History) -> CalibratedPrediction:
        """Each row from its own ``answers``, and from its person's other rows."""
        graph = visit_graph(history)
        blind, informed = propagate(
            self.weight, answers, graph, self.blind.class_prior, ordered=self.blind.ordered
        )
        return self.informed_rows(graph.has_diagnosis, informed, self.blind(*blind))

    def informed_rows(
        self, rows: Tensor, informed: Tensor, blind: CalibratedPrediction
    ) -> CalibratedPrediction:
        """``blind``, with the ``informed`` probabilities calibrated in the marked ``rows``."""
        calibrated = self.informed(informed, Applicability.full(len(informed)))
        if not self.informed_has_sets:
            calibrated = calibrated._replace(sets=self.informed.run(blind.sets, calibrated.stage))
        return calibrated.where(rows, blind)


@torch.no_grad()
def propagate(
    weight: Tensor, answers: Answers, graph: VisitGraph, class_prior: Tensor, *, ordered: bool
) -> tuple[Answers, Tensor]:
    """One member's answers from each person's features, and its probabilities given diagnoses."""
    proba, rows = answers
    layer = VisitPropagation(1, proba.shape[1], ordered=ordered)
    evidence = Evidence(proba.double(), rows.measured_share)
    blind, reliability, informed = layer(evidence, graph, class_prior[None], weight.double())
    # What a visit lacks, its neighbours may make up for.
    missing_share = (1 - reliability[0]).clamp_min(0)
    return (blind[0].exp(), Applicability(missing_share, rows.novelty)), informed[0].exp()


def typical_gap(visits: Visits) -> float | None:
    """The median of the years between a person's consecutive visits."""
    if visits.years is None:
        return None
    rows = visits.by_time
    gaps = np.diff(visits.years[rows])[np.diff(visits.people[rows]) == 0]
    return float(f"{np.median(gaps[gaps > 0]):.2g}") if (gaps > 0).any() else None


def history_of(visits: Visits, labels: np.ndarray, gap: float | None) -> History:
    """With times in typical gaps. A visit without a time lies one gap after the one before."""
    rows = visits.by_time
    people = visits.people[rows]
    count = pd.Series(people).groupby(people).cumcount().astype(float)
    time = count
    if gap is not None and visits.years is not None:
        lead = pd.Series(visits.years[rows] / gap) - count
        lead = lead.groupby(people).ffill().groupby(people).bfill().fillna(0)
        time = pd.Series(visits.years[rows] / gap).fillna(count + lead)
        time = time.iloc[::-1].groupby(people[::-1]).cummin().iloc[::-1]
        time -= time.groupby(people).transform("first")
    return History(visits.people, visits.order, time.to_numpy()[rows.argsort()], labels)
