"""Scores of predicted stages against labels. What is undefined is None, never NaN."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torchmetrics.functional import classification as metrics


@dataclass(frozen=True)
class Scores:
    """Averages over stages leave out those that no scored row has."""

    n: int
    kappa: float | None
    quadratic_kappa: float | None
    """None for unordered classes."""
    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    auroc: float | None
    """Each stage against the rest, averaged."""
    recall: dict[str, float | None]
    precision: dict[str, float | None]
    confusion: list[list[int]]
    """A row per true stage, a column per predicted stage."""


def kappa(stage: Tensor, truth: Tensor, stages: int, quadratic: bool = False) -> float | None:
    """Cohen's kappa."""
    value = metrics.multiclass_cohen_kappa(stage, truth, stages, "quadratic" if quadratic else None)
    return float(value) if value.isfinite() else None


def score(
    stage: Tensor, probabilities: Tensor, truth: Tensor, names: Sequence[str], ordered: bool
) -> Scores:
    """Score one or more rows, all of them labelled."""
    count = len(names)
    confusion = metrics.multiclass_confusion_matrix(stage, truth, count)
    present, predicted = confusion.sum(1) > 0, confusion.sum(0) > 0
    recall = metrics.multiclass_recall(stage, truth, count, average="none")
    precision = metrics.multiclass_precision(stage, truth, count, average="none")
    f1 = metrics.multiclass_f1_score(stage, truth, count, average="none")
    areas = [
        metrics.binary_auroc(probabilities[:, i].clamp(0, 1), (truth == i).long())
        for i in range(count)
        if present[i] and present.sum() > 1
    ]

    def by_stage(values: Tensor, defined: Tensor) -> dict[str, float | None]:
        return {name: float(values[i]) if defined[i] else None for i, name in enumerate(names)}

    return Scores(
        n=len(truth),
        kappa=kappa(stage, truth, count),
        quadratic_kappa=kappa(stage, truth, count, quadratic=True) if ordered else None,
        accuracy=float(metrics.multiclass_accuracy(stage, truth, count, average="micro")),
        balanced_accuracy=float(recall[present].mean()),
        macro_f1=float(f1[present].mean()),
        auroc=float(torch.stack(areas).mean()) if areas else None,
        recall=by_stage(recall, present),
        precision=by_stage(precision, predicted),
        confusion=confusion.tolist(),
    )
