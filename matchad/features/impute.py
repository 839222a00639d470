"""Nearest-neighbour imputation (eq. 1) as chunked matrix products."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from matchad.chunks import chunk_size
from matchad.features.smallest import smallest
from matchad.threads import parallel_map

_MAX_SCATTERED_COLUMNS = 4
_MIN_SCATTERED_SHARE = 0.6


def impute(x: Tensor, donors: Tensor, k: int) -> Tensor:
    """Fill each NaN of ``x`` [n, d] with the mean of the ``k`` nearest donors that have the column.

    Distance is the mean squared difference over the columns that both rows have. A row that shares
    no column with any donor takes the donors' mean, and a column that no donor has takes 0.
    """
    missing = x.isnan()
    if not missing.any():
        return x
    pool = _Donors.of(donors, wanted=missing.any(0))
    filled = torch.where(missing, donors.nanmean(0).nan_to_num(), x)

    def fill(rows: Tensor) -> None:
        gaps = missing[rows]
        distance = pool.distances(x[rows], gaps)
        part = filled[rows]
        gaps &= pool.block >= 0
        pool.fill_from_shortlist(part, gaps, distance, k)
        for block in pool.block[gaps.any(0)].unique().tolist():
            pool.fill_block(block, part, gaps, distance, k)
        filled[rows] = part

    chunks = missing.any(1).nonzero()[:, 0].split(chunk_size(len(donors), x.device, 2**20))
    parallel_map(fill, chunks, x.device)
    return filled


@dataclass(frozen=True, kw_only=True)
class _Donors:
    """The m rows that values are taken from."""

    values: Tensor
    """[m, d], with 0 in the gaps."""
    has: Tensor
    """[m, d]"""
    incomplete: Tensor
    """The columns in which any donor or recipient has a gap."""
    terms: Tensor
    """[m, ...]: the donors' side of the product that gives squared distances."""
    presence: Tensor
    """[m, len(incomplete) + 1]: their side of the product that counts shared columns."""
    block: Tensor
    """[d]: one number for columns that the same donors have, such as a CSF panel, or else -1."""
    scattered: Tensor
    """The columns whose gaps are few, and their own."""

    @classmethod
    def of(cls, donors: Tensor, *, wanted: Tensor) -> "_Donors":
        """To fill the columns that are ``wanted`` [d]."""
        has = ~donors.isnan()
        values = donors.nan_to_num()
        incomplete = (wanted | ~has.all(0)).nonzero()[:, 0]
        squares, presence = _squares_and_presence(values, has, incomplete)
        # |a - b|^2 over shared columns, as one product: a^2 [b] - 2 a b + [a] b^2.
        terms = torch.cat([presence, -2 * values, squares], dim=1)
        presence[:, -1] = donors.shape[1] - len(incomplete)

        columns = (wanted & has.any(0)).nonzero()[:, 0].cpu().numpy()
        patterns = has.T[columns].cpu().numpy()
        _, number, sizes = np.unique(
            np.packbits(patterns, axis=1), axis=0, return_inverse=True, return_counts=True
        )
        block = np.full(donors.shape[1], -1)
        block[columns] = number = number.ravel()
        is_common = patterns.sum(1) >= _MIN_SCATTERED_SHARE * len(donors)
        scattered = columns[is_common & (sizes[number] <= _MAX_SCATTERED_COLUMNS)]
        return cls(
            values=values,
            has=has,
            incomplete=incomplete,
            terms=terms,
            presence=presence,
            block=torch.tensor(block, device=donors.device),
            scattered=torch.tensor(scattered, device=donors.device),
        )

    def distances(self, rows: Tensor, gaps: Tensor) -> Tensor:
        """[n, m], which is infinite where a row and a donor share no column."""
        zeroed = rows.nan_to_num()
        squares, presence = _squares_and_presence(zeroed, ~gaps, self.incomplete)
        total = torch.cat([squares, zeroed, presence], dim=1) @ self.terms.T
        return total.div_(presence @ self.presence.T).nan_to_num_(nan=torch.inf, posinf=torch.inf)

    def fill_from_shortlist(self, rows: Tensor, gaps: Tensor, distance: Tensor, k: int) -> None:
        """Fill the scattered gaps of ``rows`` in place, and take them off ``gaps``.

        One search serves all of a row's columns. A gap stays if under ``k`` of the donors that it
        found have the column.
        """
        cells = gaps[:, self.scattered].nonzero()
        if len(cells) == 0:
            return
        near = smallest(distance, min(2 * k + 8, len(self.values)))
        ranked = distance.gather(1, near).sort(dim=1)
        near = near.gather(1, ranked.indices)
        is_usable = ranked.values < torch.inf
        for part in cells.split(chunk_size(near.shape[1], rows.device, 2**19)):
            row, place = part.unbind(1)
            column = self.scattered[place]
            given = near[row], column[:, None]
            is_taken = self.has[given] & is_usable[row]
            rank = is_taken.cumsum(1)
            mean = (self.values[given] * (is_taken & (rank <= k))).sum(1) / k
            is_short = rank[:, -1] < k
            rows[row, column] = torch.where(is_short, rows[row, column], mean)
            gaps[row, column] = is_short

    def fill_block(self, block: int, rows: Tensor, gaps: Tensor, distance: Tensor, k: int) -> None:
        """Fill the gaps of ``rows`` in place, in a block's columns, from any donor who has it."""
        columns = (self.block == block).nonzero()[:, 0]
        pool = self.has[:, int(columns[0])].nonzero()[:, 0]
        recipients = gaps.index_select(1, columns).any(1).nonzero()[:, 0]
        candidates = distance.index_select(0, recipients)
        if len(pool) < len(self.has):
            candidates = candidates.index_select(1, pool)
        near = smallest(candidates, min(k, len(pool)))
        usable = (candidates.gather(1, near) < torch.inf).to(rows)
        values = self.values.index_select(1, columns)
        total = embedding_bag(pool[near], values, mode="sum", per_sample_weights=usable)
        count = usable.sum(1, keepdim=True)
        cells = recipients[:, None], columns
        rows[cells] = torch.where(gaps[cells] & (count > 0), total / count, rows[cells])


def _squares_and_presence(values: Tensor, has: Tensor, incomplete: Tensor) -> tuple[Tensor, Tensor]:
    """For the ``incomplete`` columns, and then for all others as one."""
    squares = values.square()
    whole = squares.index_fill(1, incomplete, 0).sum(1, keepdim=True)
    presence = has.index_select(1, incomplete).to(values)
    squares = torch.cat([squares.index_select(1, incomplete), whole], dim=1)
    return squares, pad(presence, (0, 1), value=1)
