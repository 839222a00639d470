"""Nearest-neighbour imputation (eq. 1) as chunked matrix products."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from matchad.chunks import chunk_size
from matchad.features.smallest import smallest
from matchad.threads import parallel_map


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
    values = donors.nan_to_num()
    incomplete = (missing.any(0) | ~has.all(0)).nonzero()[:, 0]

    def terms(cells: Tensor, seen: Tensor) -> tuple[Tensor, Tensor]:
        """Squares, and where they are present. The columns without gaps count as one."""
        squares = cells.square()
        whole = squares.index_fill(1, incomplete, 0).sum(1, keepdim=True)
        return torch.cat([squares[:, incomplete], whole], 1), pad(
            seen[:, incomplete].to(x), (0, 1), value=1
        )

    # |a - b|^2 over shared columns, as one product: a^2 [b] - 2 a b + [a] b^2.
    squares, present = terms(values, has)
    donor_terms = torch.cat([present, -2 * values, squares], dim=1)
    present[:, -1] = x.shape[1] - len(incomplete)
    blocks = [
        (columns, pool, values[:, columns][pool])
        for columns, pool in _column_blocks(has, missing.any(0))
    ]

    def fill(rows: Tensor) -> None:
        zeroed = x[rows].nan_to_num()
        gaps = missing[rows]
        squares, seen = terms(zeroed, ~gaps)
        shared = seen @ present.T
        distance = torch.cat([squares, zeroed, seen], dim=1) @ donor_terms.T
        distance.div_(shared).nan_to_num_(nan=torch.inf, posinf=torch.inf)  # 0 / 0, if none is
        for columns, pool, pool_values in blocks:
            recipients = gaps[:, columns].any(1).nonzero()[:, 0]
            candidates = distance.index_select(0, recipients).index_select(1, pool)
            near = smallest(candidates, min(k, len(pool)))
            usable = candidates.gather(1, near).isfinite().to(x)
            total = embedding_bag(near, pool_values, mode="sum", per_sample_weights=usable)
            count = usable.sum(1, keepdim=True)
            cells = rows[recipients, None], columns
            filled[cells] = torch.where(missing[cells] & (count > 0), total / count, filled[cells])

    chunks = missing.any(1).nonzero()[:, 0].split(chunk_size(len(donors), x.device, 2**20))
    parallel_map(fill, chunks, x.device)
    return filled


def _column_blocks(has: Tensor, wanted: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Wanted columns that the same donors have, such as a CSF panel, with those donors."""
    columns = (wanted & has.any(0)).nonzero()[:, 0]
    if len(columns) == 0:
        return []
    patterns, block = has.T[columns].unique(dim=0, return_inverse=True)
    return [(columns[block == i], pool.nonzero()[:, 0]) for i, pool in enumerate(patterns)]
