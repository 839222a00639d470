"""Finding columns that alone tell the stages apart: a restated diagnosis, or a true marker."""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from matchad.cohort.stages import UNLABELLED, Stages
from matchad.cohort.values import normalise_values
from matchad.notes import Account

KAPPA = 0.8
_MIN_SUBJECTS_A_SIDE = 10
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
    """Leave out text columns that split a stage boundary, and name numeric ones that do.

    A column splits a boundary if its best rule has a kappa of 0.8 in cross-validation by subject.
    """
    rng = np.random.default_rng(0)
    rows, weight = _sample(labels, rng)
    sampled_subjects = subjects[rows]
    sample = frame.iloc[rows]
    fold = (rng.permutation(subjects.max() + 1) % _FOLDS)[sampled_subjects]
    sides = list(_boundaries(stages, labels[rows]))
    restated = []
    for name, column in sample.drop(columns=_hopeless(sample, sides)).items():
        numeric = pd.api.types.is_numeric_dtype(column)
        codes = pd.factorize(column if numeric else normalise_values(column), sort=True)[0]
        seen = codes >= 0
        scores = {
            boundary: _kappa(codes[seen], above[seen], weight[seen], fold[seen], numeric)
            for boundary, above in sides
            if min(len(set(sampled_subjects[seen & side].tolist())) for side in (above, ~above))
            >= _MIN_SUBJECTS_A_SIDE
        }
        if max(scores.values(), default=0) >= KAPPA:
            boundary = max(scores, key=scores.__getitem__)
            leaks = not numeric and name not in keep
            if leaks:
                restated.append(str(name))
            code = "text_splits" if leaks else "column_splits"
            account.note(code, column=name, boundary=boundary, kappa=scores[boundary])
    account.leave_out("label_leakage", restated)
    return frame.drop(columns=restated)


def _hopeless(sample: pd.DataFrame, sides: list[tuple[str, np.ndarray]]) -> pd.Index:
    """Numeric columns whose AUROC at every boundary is too near a half for such a kappa."""
    ranks = sample.select_dtypes("number").rank(pct=True)
    above = np.array([side for _, side in sides], bool).reshape(-1, len(sample))
    values = ranks.fillna(0).to_numpy()
    seen = ranks.notna().to_numpy(float)
    high, low = (side @ values / (side @ seen).clip(1) for side in (above, ~above))
    return ranks.columns[(np.abs(high - low) < 0.25).all(axis=0)]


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
    for i, name in enumerate(stages.names):
        if not stages.ordered:
            yield f"{name!r} from the rest", labels == i
        elif i:
            yield f"{stages.names[i - 1]!r} from {name!r}", labels >= i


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
