"""Finding columns that alone tell the stages apart: a restated diagnosis, or a true marker."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from matchad.cohort.stages import UNLABELLED, Stages
from matchad.cohort.values import normalise_value, normalise_values
from matchad.cohort.wide_frames import without
from matchad.notes import Account

KAPPA = 0.8
_RECODING_KAPPA = 0.9  # for numbers, since a yes or no can be a true marker
_TEST_RESULTS = {"positive", "negative", "pos", "neg", "+", "-"}  # judged as 1 and 0 are
_MIN_SUBJECTS_A_SIDE = 10
_BATCH_CELLS = 2**16
_FOLDS = 5
_MAX_ROWS_A_STAGE = 1500


def without_label_leakage(
    frame: pd.DataFrame,
    stages: Stages,
    labels: np.ndarray,
    subjects: np.ndarray,
    *,
    keep: Collection[str],
    account: Account,
) -> pd.DataFrame:
    """Leave out columns of codes that split the stages, and name measurements that do.

    A column splits a boundary if its best rule has a kappa of 0.8 in cross-validation by subject.
    With under ten subjects a side, it must be right for all of them, beyond chance.
    """
    rng = np.random.default_rng(0)
    rows, weight = _sample(labels, rng)
    sample = frame.iloc[rows]
    labelled = _Labelled(
        subjects=pd.factorize(subjects[rows])[0],
        weight=weight,
        fold=(rng.permutation(subjects.max() + 1) % _FOLDS)[subjects[rows]],
        sides=dict(_boundaries(stages, labels[rows])),
    )
    stage_names = {normalise_value(name) for name in stages.names}
    splits = {}
    for name, column in without(sample, _hopeless(sample, labelled.sides)).items():
        is_text = not pd.api.types.is_numeric_dtype(column)
        codes, levels = pd.factorize(normalise_values(column) if is_text else column, sort=True)
        has_few_levels = len(levels) <= len(stages) + 2
        # What was noted with the diagnosis is absent where that is.
        is_suspect = has_few_levels and (
            _only_where_labelled(frame[name], labels)
            or (is_text and len(stage_names.intersection(levels)) > 1)
        )
        # A value that no other row has says nothing of any row in cross-validation.
        has_repeats = len(levels) < (codes >= 0).sum()
        as_codes = labelled.best_split(codes, ordered=False) if has_repeats else _NO_SPLIT
        if has_few_levels and as_codes.kappa < 1:
            as_codes = (
                labelled.perfect_split(codes, 1 if is_suspect else frame.shape[1]) or as_codes
            )
        as_scale = _NO_SPLIT if is_text else labelled.best_split(codes, ordered=True)
        is_test_result = is_text and set(levels) <= _TEST_RESULTS
        if (is_text and not is_test_result) or is_suspect:
            is_recoding = as_codes.kappa >= KAPPA
        else:
            is_code = has_few_levels or as_scale.kappa < as_codes.kappa - 0.2
            is_recoding = is_code and as_codes.kappa >= _RECODING_KAPPA
        split = as_codes if is_recoding or is_text else as_scale
        if split.kappa >= KAPPA:
            splits[str(name)] = split, is_recoding and name not in keep
    restated = [name for name, (_, is_left_out) in splits.items() if is_left_out]
    if len(restated) == frame.shape[1] and not frame.select_dtypes("number").empty:
        restated = []  # as in a toy table, with nothing else to learn from
    for name, (split, _) in splits.items():
        code = "recoding" if name in restated else "column_splits"
        account.note(code, column=name, boundary=split.boundary, kappa=split.kappa)
    account.leave_out("label_leakage", restated)
    return without(frame, restated)


class _Split(NamedTuple):
    kappa: float
    boundary: str


_NO_SPLIT = _Split(0.0, "")


@dataclass(frozen=True, kw_only=True)
class _Labelled:
    """A sample of the labelled rows, on which one column at a time is tried."""

    subjects: np.ndarray
    """Numbered from 0."""
    weight: np.ndarray
    fold: np.ndarray
    sides: dict[str, np.ndarray]
    """For each boundary, the rows on one side of it."""

    def best_split(self, codes: np.ndarray, *, ordered: bool) -> _Split:
        """Over the boundaries with enough subjects. ``codes`` is -1 where a row has no value."""
        seen = codes >= 0
        splits = [
            _Split(_kappa(codes[seen], above[seen], self.weight[seen], self.fold[seen], ordered), b)
            for b, above in self.sides.items()
            if min(self._count(seen & above), self._count(seen & ~above)) >= _MIN_SUBJECTS_A_SIDE
        ]
        return max(splits, key=lambda split: split.kappa, default=_NO_SPLIT)

    def perfect_split(self, codes: np.ndarray, n_tried: int) -> _Split | None:
        """A boundary that no code crosses, if that would hardly happen in ``n_tried`` columns."""
        seen = codes >= 0
        for boundary, above in self.sides.items():
            if np.intersect1d(codes[seen & above], codes[seen & ~above]).size:
                continue
            n_above = self._count(seen & above)
            n_ways = math.comb(n_above + self._count(seen & ~above), n_above)
            n_rules = len(self.sides) * 2 ** int(codes.max())
            if n_ways >= 100 * n_rules * n_tried:
                return _Split(1.0, boundary)
        return None

    def _count(self, rows: np.ndarray) -> int:
        return int(np.count_nonzero(np.bincount(self.subjects[rows])))


def _only_where_labelled(column: pd.Series, labels: np.ndarray) -> bool:
    is_measured = column.notna().to_numpy()
    others = is_measured[labels == UNLABELLED]
    return len(others) >= 5 and others.mean() < 0.2 * is_measured[labels != UNLABELLED].mean()


def _hopeless(sample: pd.DataFrame, sides: dict[str, np.ndarray]) -> pd.Index:
    """Numeric columns that cannot reach such a kappa, which saves trying most of a wide table.

    Their AUROC at every boundary is too near a half, and rows with equal values are not alike.
    """
    numbers = sample.select_dtypes("number")
    above = np.array(list(sides.values()), bool).reshape(-1, len(sample))
    shuffled = np.random.default_rng(0).permutation(len(sample))
    columns = numbers.to_numpy(float).T
    parts = np.array_split(columns, 1 + columns.size // _BATCH_CELLS)
    marks = [_are_hopeless(part.take(shuffled, axis=1), above[:, shuffled]) for part in parts]
    return numbers.columns[np.concatenate(marks)]


def _are_hopeless(columns: np.ndarray, above: np.ndarray) -> np.ndarray:
    """The same for ``columns`` [d, n] and sides [b, n], whose rows are in random order."""
    seen = ~np.isnan(columns)
    n_seen = seen.sum(axis=1)
    columns = np.where(seen, columns, np.inf)  # NaN would slow the sorting
    order = columns.argsort(axis=1)
    ranked = np.take_along_axis(columns, order, axis=1)
    is_tied = (ranked[:, 1:] == ranked[:, :-1]) & (ranked[:, 1:] < np.inf)
    ranks = np.empty(columns.shape)
    np.put_along_axis(ranks, order, _midranks(is_tied), axis=1)
    ranks *= seen / n_seen.clip(1)[:, None]
    counted = seen.astype(float)
    high, low = (side @ ranks.T / (side @ counted.T).clip(1) for side in (above, ~above))
    is_hopeless = (np.abs(high - low) < 0.25).all(axis=0)

    coarse = np.flatnonzero(2 * is_tied.sum(axis=1) >= n_seen)
    order = columns[coarse].argsort(axis=1, stable=True)
    is_tied = is_tied[coarse]
    for side in above:
        n_crossings = (is_tied & np.diff(side[order], axis=1)).sum(axis=1)
        by_chance = 2 * side.mean() * (1 - side.mean()) * is_tied.sum(axis=1)
        is_hopeless[coarse] &= n_crossings > by_chance / 2
    return np.asarray(is_hopeless)


def _midranks(is_tied: np.ndarray) -> np.ndarray:
    """Ranks [d, n] of sorted values, from which of them equal the next [d, n - 1]."""
    d, n = len(is_tied), is_tied.shape[1] + 1
    starts = np.flatnonzero(np.c_[np.ones(d, dtype=bool), ~is_tied])
    lengths = np.diff(starts, append=d * n)
    return np.repeat(starts % n + (lengths + 1) / 2, lengths).reshape(d, n)


def _sample(labels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Labelled rows, at most so many of a stage, and how many rows each stands for."""
    stages = np.unique(labels[labels != UNLABELLED])
    drawn = [
        rng.permutation(np.flatnonzero(labels == stage))[:_MAX_ROWS_A_STAGE] for stage in stages
    ]
    rows = np.concatenate(drawn)
    in_cohort = np.bincount(labels[labels != UNLABELLED])
    in_sample = np.bincount(labels[rows])
    return rows, in_cohort[labels[rows]] / in_sample[labels[rows]]


def _boundaries(stages: Stages, labels: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    names = stages.names
    if stages.ordered:
        for i in range(1, len(names)):
            yield f"{names[i - 1]!r} from {names[i]!r}", labels >= i
    for i in range(1, len(names) - 1) if stages.ordered else range(len(names)):
        yield f"{names[i]!r} from the rest", labels == i


def _kappa(
    codes: np.ndarray, above: np.ndarray, weight: np.ndarray, fold: np.ndarray, ordered: bool
) -> float:
    """Cross-validated kappa of the best threshold on ``ordered`` codes, or of a vote per code."""
    shape = _FOLDS, 2, codes.max() + 1
    cells = np.ravel_multi_index((fold, above.astype(int), codes), shape)
    held_out = np.bincount(cells, weight, np.prod(shape)).reshape(shape)
    no, yes = (held_out.sum(0) - held_out).transpose(1, 0, 2)
    if ordered:
        low_no = no.cumsum(1)
        low_yes = yes.cumsum(1)
        all_no = no.sum(1)[:, None]
        all_yes = yes.sum(1)[:, None]
        rising = _cohen(all_yes - low_yes, all_no - low_no, low_yes, low_no)
        falling = _cohen(low_yes, low_no, all_yes - low_yes, all_no - low_no)
        rises = (rising.max(1) >= falling.max(1))[:, None]
        cut = np.where(rises, rising, falling).argmax(1)[:, None]
        guess = (np.arange(shape[2]) > cut) == rises
    else:
        guess = yes > no
    (false_alarm, hit), (rejection, miss) = (
        (held_out * g[:, None]).sum((0, 2)) for g in (guess, ~guess)
    )
    return float(_cohen(hit, false_alarm, miss, rejection))


def _cohen(
    hit: np.ndarray, false_alarm: np.ndarray, miss: np.ndarray, rejection: np.ndarray
) -> np.ndarray:
    margins = (hit + false_alarm) * (false_alarm + rejection) + (hit + miss) * (miss + rejection)
    return 2 * (hit * rejection - miss * false_alarm) / np.maximum(margins, 1e-12)
