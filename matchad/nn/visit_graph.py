"""The edges between a person's visits. Each visit has a few, so their cost is linear in visits."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

N_NEIGHBOURS = 3
"""The visits on each side whose measurements inform a visit."""
N_DIAGNOSES = 2
"""The diagnoses on each side that inform a visit."""
NONE = -1


class History(NamedTuple):
    """Whose visit each row is, when it was, and its diagnosis. Each array is [n]."""

    people: np.ndarray
    order: np.ndarray
    """Rises with time within a person."""
    time: np.ndarray
    """Since the person's first visit, in typical gaps between visits."""
    labels: np.ndarray
    """Stages, and -1 where there is no diagnosis."""

    def take(self, rows: np.ndarray) -> "History":
        """For some of the rows."""
        return History(*(values[rows] for values in self))

    @property
    def by_time(self) -> np.ndarray:
        """The rows, sorted by person and then by time."""
        return np.lexsort([self.order, self.people])


class VisitGraph(NamedTuple):
    """Edges as row numbers, earlier visits first, with ``NONE`` where there is no such visit."""

    time: Tensor
    """[n]"""
    labels: Tensor
    """[n]"""
    neighbours: Tensor
    """[n, 2 * N_NEIGHBOURS]"""
    diagnoses: Tensor
    """[n, 2 * N_DIAGNOSES]: diagnosed visits. A diagnosed row's own, at its own time, is absent."""

    @property
    def has_diagnosis(self) -> Tensor:
        """[n]: whether another of the person's visits has one."""
        return (self.diagnoses != NONE).any(1)

    def take(self, rows: Tensor) -> "VisitGraph":
        """For the marked rows, which must hold all visits of their people."""
        place = torch.cat([rows.cumsum(0) - 1, torch.tensor([NONE])])
        edges = (place[ends[rows]] for ends in (self.neighbours, self.diagnoses))
        return VisitGraph(self.time[rows], self.labels[rows], *edges)

    def to(self, device: torch.device) -> "VisitGraph":
        """On that device."""
        return VisitGraph(*(values.to(device) for values in self))


def visit_graph(history: History) -> VisitGraph:
    """Link each visit to the nearest visits and diagnoses of the same person."""
    rows = history.by_time
    people, _, time, labels = history.take(rows)
    position = np.arange(len(rows))
    sides = np.r_[-N_NEIGHBOURS:0, 1 : N_NEIGHBOURS + 1]
    neighbours = _same_person(people, position, position[:, None] + sides)

    # Two scans of one day may share a diagnosis, which is then no other visit's.
    day = np.r_[0, (np.diff(people) != 0) | (np.diff(time) != 0)].cumsum()
    diagnosed = np.flatnonzero(labels != NONE)
    n_before = np.searchsorted(day[diagnosed], day)
    first_after = np.where(labels == NONE, n_before, np.searchsorted(day[diagnosed], day, "right"))
    places = np.c_[
        n_before[:, None] + np.arange(-N_DIAGNOSES, 0),
        first_after[:, None] + np.arange(N_DIAGNOSES),
    ]
    diagnoses = _same_person(people, diagnosed, places)

    back = rows.argsort()
    edges = (np.append(rows, NONE)[ends][back] for ends in (neighbours, diagnoses))
    return VisitGraph(*map(torch.tensor, (history.time, history.labels, *edges)))


def thinned(graph: VisitGraph, history: History, like: np.ndarray) -> VisitGraph:
    """``graph`` with each row's diagnoses at least as far off as its entry of ``like`` has them.

    ``like`` [n, 2 * N_DIAGNOSES] is from ``diagnosis_offsets``. A withheld diagnosis usually has
    others next to it, and a visit that is to be staged may have only a distant one. Weights and
    sets that are fitted on the first kind would trust the second too much.
    """
    rows = history.by_time
    back = rows.argsort()
    people = history.people[rows]
    diagnosed = np.flatnonzero(history.labels[rows] != NONE)
    ends = np.append(back, NONE)[graph.diagnoses.numpy()][rows]
    wanted = np.arange(len(rows))[:, None] + like[rows]
    earliest = np.searchsorted(people[diagnosed], people)
    latest = np.searchsorted(people[diagnosed], people, "right") - 1
    n = N_DIAGNOSES
    before = np.maximum(np.searchsorted(diagnosed, wanted[:, :n], "right") - 1, earliest[:, None])
    after = np.minimum(np.searchsorted(diagnosed, wanted[:, n:]), latest[:, None])
    far = diagnosed[np.c_[before, after].clip(0, len(diagnosed) - 1)]
    far = np.c_[np.minimum(far[:, :n], ends[:, :n]), np.maximum(far[:, n:], ends[:, n:])]
    is_kept = (ends != NONE) & (like[rows] != 0)
    is_kept[:, : n - 1] &= far[:, : n - 1] != far[:, 1:n]
    is_kept[:, n + 1 :] &= far[:, n + 1 :] != far[:, n:-1]
    diagnoses = np.append(rows, NONE)[np.where(is_kept, far, NONE)][back]
    return graph._replace(diagnoses=torch.tensor(diagnoses))


def diagnosis_offsets(graph: VisitGraph, history: History) -> np.ndarray:
    """For each undiagnosed row that has any, how many visits away its diagnoses are; 0 for none."""
    is_staged = (history.labels == NONE) & graph.has_diagnosis.numpy()
    position = history.by_time.argsort()
    ends = graph.diagnoses.numpy()[is_staged]
    return np.where(ends == NONE, 0, position[ends] - position[is_staged, None])


def _same_person(people: np.ndarray, candidates: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The ``candidates`` at ``places`` [n, m], where they exist and are of each row's person."""
    is_inside = (places >= 0) & (places < len(candidates))
    ends = np.append(candidates, NONE)[np.where(is_inside, places, NONE)]
    return np.where(is_inside & (people[ends] == people[:, None]), ends, NONE)
