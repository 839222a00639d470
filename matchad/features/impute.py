"""Nearest-neighbour imputation (eq. 1) as chunked matrix products."""

import torch
from torch import Tensor

_CHUNK_CELLS = 2**21


def impute(x: Tensor, donors: Tensor, k: int) -> Tensor:
    """Fill each NaN of ``x`` [n, d] with the mean of the ``k`` nearest donors that have the column.

    Distance is the mean squared difference over the columns that both rows have. A row that shares
    no column with any donor takes the donors' mean, and a column that no donor has takes 0.
    """
    missing = x.isnan()
    if not missing.any():
        return x
    has = ~donors.isnan()
    filled = torch.where(missing, donors.nanmean(0).nan_to_num(), x)
    values, present = donors.nan_to_num(), has.to(x)
    # |a - b|^2 over shared columns, as one product: a^2 [b] - 2 a b + [a] b^2.
    donor_terms = torch.cat([present, -2 * values, values.square()], dim=1)
    blocks = _column_blocks(has, missing.any(0))
    for rows in missing.any(1).nonzero()[:, 0].split(max(1, _CHUNK_CELLS // max(1, len(donors)))):
        own, gaps = x[rows].nan_to_num(), missing[rows]
        seen = (~gaps).to(x)
        shared = seen @ present.T
        distance = torch.cat([own.square(), own, seen], dim=1) @ donor_terms.T
        distance = distance.div_(shared).masked_fill_(shared == 0, torch.inf)
        for columns, pool in blocks:
            takers = gaps[:, columns].any(1).nonzero()[:, 0]
            near = distance[takers][:, pool].topk(min(k, len(pool)), largest=False, sorted=False)
            usable = near.values.isfinite()[..., None]
            mean = (values[:, columns][pool[near.indices]] * usable).sum(1) / usable.sum(1)
            cells = rows[takers, None], columns
            filled[cells] = torch.where(missing[cells] & usable.any(1), mean, filled[cells])
    return filled


def _column_blocks(has: Tensor, wanted: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Wanted columns that the same donors have, such as a CSF panel, with those donors."""
    columns = (wanted & has.any(0)).nonzero()[:, 0]
    if len(columns) == 0:
        return []
    patterns, block = has.T[columns].unique(dim=0, return_inverse=True)
    return [(columns[block == i], pool.nonzero()[:, 0]) for i, pool in enumerate(patterns)]
