"""Ranking the undiagnosed by what their diagnosis would add for the whole cohort."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from matchad.errors import InputError
from matchad.features.supervised import SupervisedStep, apply_steps
from matchad.randomness import numpy_stream
from matchad.suggest.design import Posterior

_N_TARGETS = 600
_N_CANDIDATES = 500
_MAX_OBSERVED = 2000
_BLOCK = 120  # suggestions from one sample of targets and candidates
_AT_RANDOM = "drawn at random, so that the scores can describe the whole cohort"
_ANOTHER_VISIT = "; diagnosed at another visit, and no undiagnosed person is left"


class Pick(NamedTuple):
    row: int
    is_random: bool


@dataclass(frozen=True, kw_only=True)
class Candidates:
    """A cohort's rows, as the choice among them needs them."""

    x: Tensor
    """[n, d], preprocessed."""
    steps: Sequence[SupervisedStep]
    """Of one member. They weigh the features in a distance."""
    uncertainty: np.ndarray
    """[n], above 0: how much each row's stage could still change."""
    reliability: np.ndarray
    """[n], above 0: how much could be learned from each row's own features."""
    subjects: np.ndarray
    is_labelled: np.ndarray
    seed: int
    random_every: int | None
    """One suggestion in so many is drawn at random, so that easy cases stay among the labels."""

    def describe(self, rows: np.ndarray) -> pd.DataFrame:
        """The ``reason`` for choosing each of these rows, and any further columns."""
        raise NotImplementedError

    def shortlist(
        self, count: int, rows: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Those of the ``rows`` to choose from, and strata of which each may give one.

        It begins with people drawn at random, and goes on with the most promising.
        """
        drawn = self.one_row_a_person(rows, rng)[:_BLOCK]
        chance = (self.uncertainty * self.reliability)[rows] * rng.random(len(rows))
        promising = np.setdiff1d(rows[np.argsort(-chance)[:_N_CANDIDATES]], drawn)
        return np.r_[drawn, promising], np.arange(len(drawn) + len(promising))

    def suggest(self, count: int, among: np.ndarray | None = None) -> pd.DataFrame:
        """Up to ``count`` of the rows that ``among`` marks, best first, indexed by position.

        People with a diagnosis at another visit come only after all who have none.
        """
        check_count(count)
        is_open = ~self.is_labelled if among is None else among & ~self.is_labelled
        if not is_open.any():
            whom = "Every row" if among is None else "Every row that can be reached"
            raise InputError(f"{whom} has a diagnosis, so there is nobody to suggest.")
        has_diagnosis = np.isin(self.subjects, self.subjects[self.is_labelled])
        rng = numpy_stream(self.seed, "suggest", int(self.is_labelled.sum()))
        picks: list[Pick] = []
        for pool in is_open & ~has_diagnosis, is_open & has_diagnosis:
            while len(picks) < count and pool.any():
                picks += self._block(min(_BLOCK, count - len(picks)), pool, picks, rng)
                pool = pool & ~np.isin(self.subjects, self.subjects[[p.row for p in picks]])

        rows, is_random = map(np.array, zip(*picks, strict=True))
        table = self.describe(rows).set_axis(rows)
        table["reason"] = table["reason"].mask(is_random, _AT_RANDOM)
        table.loc[has_diagnosis[rows], "reason"] += _ANOTHER_VISIT
        table.insert(0, "rank", np.arange(1, len(rows) + 1))
        return table

    def _block(
        self, count: int, pool: np.ndarray, earlier: list[Pick], rng: np.random.Generator
    ) -> list[Pick]:
        """Up to ``count`` further picks from the ``pool``, no two of one person."""
        candidates, strata = self.shortlist(count, np.flatnonzero(pool), rng)
        preference = (self.uncertainty * self.reliability)[candidates]
        # A person with many visits counts as much as one with a single visit.
        mass = self.uncertainty / np.bincount(self.subjects)[self.subjects]
        targets = _systematic_sample(mass, _N_TARGETS, rng)
        chosen = np.array([pick.row for pick in earlier[::-1]], dtype=int)
        observed = np.r_[chosen, rng.permutation(np.flatnonzero(self.is_labelled))][:_MAX_OBSERVED]
        posterior = Posterior(
            targets=self._points(targets),
            candidates=self._points(candidates),
            observed=self._points(observed),
            scale=self._scale,
        )

        is_free = np.ones(len(candidates), dtype=bool)
        is_novel = is_free.copy()
        in_order = 1 / np.arange(1, len(candidates) + 1)
        picks: list[Pick] = []
        while len(picks) < count and is_free.any():
            rank = len(earlier) + len(picks) + 1
            is_random = self.random_every is not None and rank % self.random_every == 0
            merit = in_order if is_random else posterior.gains().numpy() * preference
            allowed = is_free & is_novel if (is_free & is_novel).any() else is_free
            best = int(np.where(allowed, merit, -1).argmax())
            picks.append(Pick(int(candidates[best]), is_random))
            posterior.observe(best)
            is_free &= self.subjects[candidates] != self.subjects[candidates[best]]
            is_free &= strata != strata[best]
            is_novel &= ~posterior.is_alike[best].numpy()
        return picks

    def one_row_a_person(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A random one of each person's ``rows``, with the people in random order."""
        rows = rng.permutation(rows)
        return rng.permutation(rows[np.unique(self.subjects[rows], return_index=True)[1]])

    def _points(self, rows: np.ndarray) -> Tensor:
        return apply_steps(self.steps, self.x[torch.from_numpy(rows)][None])[0]

    @cached_property
    def _scale(self) -> float:
        sample = self._points(np.arange(0, len(self.x), 1 + len(self.x) // _MAX_OBSERVED))
        return max(2 * sample.var(0).sum().item(), 1e-12)


def check_count(count: object, fewest: int = 1) -> None:
    """Refuse what is no number of diagnoses."""
    if not isinstance(count, int | np.integer) or count < fewest:
        raise InputError(f"count should be a whole number from {fewest}, not {count!r}.")


def _systematic_sample(mass: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Rows in proportion to their ``mass``, with less noise than independent draws have."""
    order = rng.permutation(len(mass))
    cumulative = mass[order].cumsum()
    places = (rng.random() + np.arange(size)) / size * cumulative[-1]
    return order[cumulative.searchsorted(places).clip(max=len(mass) - 1)]
