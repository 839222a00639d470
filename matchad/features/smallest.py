"""Where the k smallest values of each row lie, which is most of a search for neighbours."""

import numpy as np
import torch
from torch import Tensor


@torch.no_grad()
def smallest(scores: Tensor, k: int) -> Tensor:
    """The indices [..., k] of the ``k`` smallest ``scores`` [..., n], in no order.

    On a CPU, NumPy's vectorised selection finds the k-th value in a third of ``topk``'s time.
    """
    if scores.device.type != "cpu" or scores.dtype not in (torch.float, torch.double):
        return _topk(scores, k)
    n = scores.shape[-1]
    rows = scores.detach().reshape(-1, n)
    values = rows.numpy()
    if k == 1:
        return torch.from_numpy(values.argmin(1)).view(*scores.shape[:-1], 1)
    is_chosen = values <= np.partition(values, k - 1)[:, k - 1 : k]
    row, column = np.divmod(np.flatnonzero(is_chosen), n)
    is_tied = np.bincount(row, minlength=len(values)) != k
    found = np.empty((len(values), k), dtype=np.int64)
    found[~is_tied] = column[~is_tied[row]].reshape(-1, k)
    if is_tied.any():
        found[is_tied] = _topk(rows[is_tied], k).numpy()
    return torch.from_numpy(found).view(*scores.shape[:-1], k)


def _topk(scores: Tensor, k: int) -> Tensor:
    return scores.topk(k, largest=False, sorted=False).indices
