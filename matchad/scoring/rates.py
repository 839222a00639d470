"""Scores that follow from confusion matrices, for any number of matrices at once.

A matrix has a row per true stage and a column per predicted stage. What is undefined is NaN.
"""

import numpy as np


@np.errstate(invalid="ignore", divide="ignore")
def stage_rates(confusion: np.ndarray) -> dict[str, np.ndarray]:
    """Each stage against the rest: [..., stages, stages] to [..., stages]."""
    hits = np.diagonal(confusion, axis1=-2, axis2=-1)
    true = confusion.sum(-1)
    chosen = confusion.sum(-2)
    others = true.sum(-1, keepdims=True) - true
    return {
        "recall": hits / true,
        "precision": hits / chosen,
        "specificity": (others - chosen + hits) / others,
        "f1": 2 * hits / (true + chosen),
    }


@np.errstate(invalid="ignore", divide="ignore")
def rates(confusion: np.ndarray) -> dict[str, np.ndarray]:
    """Overall scores. Averages leave out the stages that no row has.

    In an average, a stage that is never predicted has a precision of 0.
    """
    true = confusion.sum(-1)
    by_stage = stage_rates(confusion)
    by_stage["precision"] = np.nan_to_num(by_stage["precision"])

    def mean(name: str, weights: np.ndarray) -> np.ndarray:
        return np.asarray((by_stage[name] * weights).sum(-1, where=true > 0) / weights.sum(-1))

    gaps = np.subtract.outer(*[np.arange(confusion.shape[-1])] * 2)
    chance = true[..., None] * confusion.sum(-2)[..., None, :] / true.sum(-1)[..., None, None]

    def kappa(penalty: np.ndarray) -> np.ndarray:
        return np.asarray(
            1 - (confusion * penalty).sum((-2, -1)) / (chance * penalty).sum((-2, -1))
        )

    return {
        "kappa": kappa(gaps != 0),
        "quadratic_kappa": kappa(gaps**2),
        "accuracy": mean("recall", true),
        "balanced_accuracy": mean("recall", true > 0),
        "macro_precision": mean("precision", true > 0),
        "macro_specificity": mean("specificity", true > 0),
        "macro_f1": mean("f1", true > 0),
        "weighted_precision": mean("precision", true),
        "weighted_f1": mean("f1", true),
    }
