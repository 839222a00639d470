"""Nearest-neighbour imputation (eq. 1) as chunked matrix products."""

import torch
from torch import Tensor
from torch.nn.functional import pad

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
    values, gappy = donors.nan_to_num(), (missing.any(0) | ~has.all(0)).nonzero()[:, 0]

    def terms(cells: Tensor, seen: Tensor) -> tuple[Tensor, Tensor]:
        """Squares, and where they are present. The columns without gaps count as one."""
        squares = cells.square()
        whole = squares.index_fill(1, gappy, 0).sum(1, keepdim=True)
        return torch.cat([squares[:, gappy], whole], 1), pad(seen[:, gappy].to(x), (0, 1), value=1)

    # |a - b|^2 over shared columns, as one product: a^2 [b] - 2 a b + [a] b^2.
    squares, present = terms(values, has)
    donor_terms = torch.cat([present, -2 * values, squares], dim=1)
    present[:, -1] = x.shape[1] - len(gappy)
    blocks = _column_blocks(has, missing.any(0))
    for rows in missing.any(1).nonzero()[:, 0].split(max(1, _CHUNK_CELLS // max(1, len(donors)))):
        own, gaps = x[rows].nan_to_num(), missing[rows]
        squares, seen = terms(own, ~gaps)
        shared = seen @ present.T
        distance = torch.cat([squares, own, seen], dim=1) @ donor_terms.T
        distance = distance.div_(shared).masked_fill_(shared == 0, torch.inf)
        for columns, pool in blocks:
            takers = gaps[:, columns].any(1).nonzero()[:, 0]
            candidates = distance.index_select(0, takers).gather(1, pool.expand(len(takers), -1))
            near = candidates.topk(min(k, len(pool)), largest=False, sorted=False)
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
