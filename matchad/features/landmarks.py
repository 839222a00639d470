"""Landmarks: means of small groups of similar subjects, which a saved model keeps for its rows."""

import numpy as np
import torch
from torch import Tensor

from matchad.settings import MIN_SUBJECTS

_MAX_LANDMARKS = 1024
_MAX_ROWS_FOR_A_SPLIT = 256


def landmarks(points: Tensor, subjects: Tensor, *others: Tensor) -> list[Tensor]:
    """Group subjects by ``points`` [n, d]; return group means of ``points`` and of each other.

    Every group has at least ``MIN_SUBJECTS`` subjects, who count equally however many rows they
    have. With fewer subjects than that there are no groups.
    """
    subject = subjects.unique(return_inverse=True)[1].cpu()
    means = [_means(values.cpu(), subject) for values in (points, *others)]
    if len(means[0]) < MIN_SUBJECTS:
        return [values[:0].clone() for values in means]
    group = group_subjects(means[0], _MAX_LANDMARKS)
    return [_means(values, group) for values in means]


def group_subjects(points: Tensor, max_groups: int) -> Tensor:
    """A group's number for each subject's point [n, d]. Each has five or more, or all there are."""
    count = max(1, min(len(points) // MIN_SUBJECTS, max_groups))
    group = np.empty(len(points), dtype=np.int64)
    for i, rows in enumerate(_split(points.cpu().numpy(), np.arange(len(group)), count)):
        group[rows] = i
    return torch.from_numpy(group)


def _split(points: np.ndarray, rows: np.ndarray, count: int) -> list[np.ndarray]:
    """Cut ``rows`` into ``count`` groups of near-equal size, by halving along the main axis."""
    if count == 1:
        return [rows]
    group_points = points[rows]
    sample = group_points[:: 1 + len(group_points) // _MAX_ROWS_FOR_A_SPLIT].astype(float)
    sample -= sample.mean(0)
    axis = sample[np.square(sample).sum(1).argmax()]
    for _ in range(3):  # power iteration; a rough axis is enough
        scores = sample @ axis
        axis = scores / max(np.abs(scores).max(), 1e-300) @ sample
    rows = rows[(group_points @ axis).argsort(stable=True)]
    half = count // 2
    cut = len(rows) * half // count
    return _split(points, rows[:cut], half) + _split(points, rows[cut:], count - half)


def _means(values: Tensor, group: Tensor) -> Tensor:
    sizes = group.bincount()
    sums = values.new_zeros(len(sizes), values.shape[1]).index_add_(0, group, values)
    return sums / sizes[:, None]
