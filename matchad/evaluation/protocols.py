"""Who is tested, who is trained on, and whose labels a budget holds."""

from dataclasses import dataclass

import numpy as np

from matchad.cohort.cohort import Cohort
from matchad.cohort.stages import UNLABELLED
from matchad.crossfit.splits import NO_FOLD, mask_labels, site_folds, subject_folds
from matchad.errors import InputError, counted
from matchad.inference.visits import history_of, typical_gap
from matchad.randomness import numpy_stream
from matchad.settings import EvaluateSettings, Protocol

_DEFAULT_BUDGETS = (0.1, 0.3, 1.0)


@dataclass(frozen=True)
class Split:
    """One draw under one protocol. Each array has an entry per row of the cohort."""

    protocol: Protocol
    draw: int
    test: np.ndarray
    """The labelled rows to score."""
    training: np.ndarray
    """The rows that training may see, with or without a label."""
    pool: np.ndarray
    """The labels of the whole budget. No test subject has one, unless visits are tested."""
    subjects: np.ndarray
    seed: int

    def size(self, budget: float) -> int:
        """How many subjects have their labels under ``budget``."""
        return round(budget * self.available) if budget <= 1 else int(budget)

    @property
    def available(self) -> int:
        return len(np.unique(self.subjects[self.pool != UNLABELLED]))

    def labels(self, budget: float) -> np.ndarray:
        """A budget's labels. They include those of every smaller budget."""
        rng = numpy_stream(self.seed, "budget", self.draw)
        return mask_labels(self.pool, self.subjects, self.size(budget), rng)


def draw_splits(cohort: Cohort, settings: EvaluateSettings, protocol: Protocol) -> list[Split]:
    """Draws take the folds in turn, so each round of draws tests every labelled subject once."""
    labels = cohort.labels
    subjects = cohort.meta.subjects
    splits = []
    count = _folds(cohort, settings, protocol, 0).max() + 1
    for draw in range(settings.draws or count):
        repeat, fold = divmod(draw, count)
        if fold == 0:
            folds = _folds(cohort, settings, protocol, repeat)
        test = folds == fold
        away = np.isin(subjects, subjects[test])
        if protocol == "visits":
            away = test
        if protocol == "sites" and cohort.meta.sites is not None:
            sites = cohort.meta.sites.codes
            away = np.isin(subjects, subjects[np.isin(sites, sites[test])])
        pool = np.where(away, UNLABELLED, labels)
        if len(np.unique(pool[pool != UNLABELLED])) < 2:
            what = "sites" if protocol == "sites" else "subjects"
            raise InputError(
                f"Holding out a fold of the {what} leaves one stage to train on. An evaluation "
                f"needs more labelled {what} in each stage."
            )
        if settings.keep_labels is not None:
            rng = numpy_stream(settings.seed, "mask", draw)
            pool = mask_labels(pool, subjects, settings.keep_labels, rng)
        training = ~away | (protocol in ("graph", "visits"))
        splits.append(Split(protocol, draw, test, training, pool, subjects, settings.seed))
    return splits


def choose_budgets(settings: EvaluateSettings, splits: list[Split], stages: int) -> list[float]:
    """The budgets that every split can afford, smallest first. Those of one size count once."""
    poorest = min(splits, key=lambda split: split.available)
    budgets = settings.budgets or [
        budget for budget in _DEFAULT_BUDGETS if budget == 1 or poorest.size(budget) >= 2 * stages
    ]
    for budget in budgets:
        name = budget_name(budget)
        size = poorest.size(budget)
        if size < stages:
            raise InputError(
                f"A budget of {name} gives {counted(size, 'labelled subject')}, too few for "
                f"{stages} stages. Each stage needs one at least."
            )
        if size > poorest.available:
            raise InputError(
                f"A budget of {name} is more than the {poorest.available:,} labelled subjects that "
                "are left beside a test set. For a share, write 0.3 or 30%."
            )
    by_sizes = {tuple(split.size(budget) for split in splits): budget for budget in budgets}
    return sorted(by_sizes.values(), key=poorest.size)


def budget_name(budget: float) -> str:
    """``30%`` or ``120``."""
    return f"{100 * budget:g}%" if budget <= 1 else f"{budget:.0f}"


def _folds(
    cohort: Cohort, settings: EvaluateSettings, protocol: Protocol, repeat: int
) -> np.ndarray:
    rng = numpy_stream(settings.seed, "test", repeat)
    if protocol == "visits":
        return _visit_folds(cohort, settings.folds, rng)
    if protocol != "sites":
        return subject_folds(cohort.labels, cohort.meta.subjects, settings.folds, rng)
    if cohort.meta.sites is None:
        raise InputError("The sites protocol needs sites. Name their column with --site.")
    folds = site_folds(cohort.labels, cohort.meta.subjects, cohort.meta.sites.codes, settings.folds)
    if folds.max() == 0:
        raise InputError("The sites protocol needs two labelled sites with no subject in common.")
    return folds


def _visit_folds(cohort: Cohort, n_folds: int, rng: np.random.Generator) -> np.ndarray:
    """Folds of the diagnoses of people who have several. Rows of one time stay together."""
    visits = cohort.meta.visits
    fold = np.full(len(cohort), NO_FOLD)
    if visits is not None:
        rows = np.flatnonzero(cohort.labels != UNLABELLED)
        when = history_of(visits, cohort.labels, typical_gap(visits)).time[rows]
        keys, occasion = np.unique(np.c_[visits.people[rows], when], axis=0, return_inverse=True)
        people = keys[:, 0].astype(int)
        # A person's visits take the folds in turn, so no fold hides them all.
        turn = np.lexsort([rng.random(len(keys)), people]).argsort() % n_folds
        fold[rows] = np.where(np.bincount(people)[people] > 1, turn, NO_FOLD)[occasion]
    if fold.max() < 1:
        raise InputError("The visits protocol needs subjects with several diagnosed visits.")
    return fold
