"""Exact nearest neighbours by chunked matrix products, and the affinity between neighbours."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from matchad.chunks import chunk_size
from matchad.features.smallest import smallest
from matchad.threads import parallel_map

_MIN_BLOCK = 4


@torch.no_grad()
def nearest(queries: Tensor, points: Tensor, k: int, *, exclude_self: bool = False) -> Tensor:
    """Indices [n_members, q, k] of the ``points`` [n_members, n, e] nearest to each query.

    They come in no order. With ``exclude_self``, query i is point i and is never its own neighbour.
    """
    centre = points.mean(1, keepdim=True)
    queries = queries - centre
    points = points - centre
    n_members, n, _ = points.shape
    # |q - p|^2 less |q|^2, which is the same for all of a query's candidates, as one product.
    points = torch.cat([-2 * points, points.square().sum(-1, keepdim=True)], dim=-1)
    queries = pad(queries, (0, 1), value=1)
    # This size balances the search among the blocks against that within k of them.
    block = math.isqrt(n // (4 * k))
    if block >= _MIN_BLOCK:  # pad to whole blocks, with points that are never near
        points = pad(points, (0, 0, 0, -n % block))
        points[:, n:, -1] = torch.finfo(points.dtype).max
    size = chunk_size(n_members * n, points.device)

    def search(start: int) -> Tensor:
        scores = queries[:, start : start + size] @ points.mT
        if exclude_self:
            scores.diagonal(start, 1, 2).fill_(torch.inf)
        return _smallest_by_blocks(scores, k, block) if block >= _MIN_BLOCK else smallest(scores, k)

    return torch.cat(parallel_map(search, range(0, queries.shape[1], size), points.device), dim=1)


def _smallest_by_blocks(scores: Tensor, k: int, block: int) -> Tensor:
    """The k smallest values lie in the k blocks with the smallest minima, which cost little."""
    stride = scores.shape[-1] // block
    blocks = smallest(scores.unflatten(-1, (block, stride)).amin(-2), k)
    offsets = stride * torch.arange(block, device=scores.device)
    candidates = (blocks[..., None] + offsets).flatten(-2)
    return candidates.gather(-1, smallest(scores.gather(-1, candidates), k))


def distances(queries: Tensor, points: Tensor, near: Tensor) -> Tensor:
    """Differentiable distances [q, k] from ``queries`` [q, e] to their ``near`` [q, k] points."""
    # Small chunks stay in the cache, but each one's gradient is as large as all the points.
    max_elements = 2**25 if points.requires_grad or points.is_cuda else 2**18
    size = max(1, max_elements // (near.shape[1] * points.shape[1]))
    chunks = zip(queries.split(size), near.split(size), strict=True)
    gaps = (
        points.index_select(0, rows.flatten()).unflatten(0, rows.shape) - part[:, None]
        for part, rows in chunks
    )
    return torch.cat([torch.linalg.vector_norm(gap, dim=-1) for gap in gaps])


def bandwidth(distance: Tensor) -> Tensor:
    """Algorithm 3, line 7: each row's mean distance to its neighbours."""
    return distance.mean(-1).clamp_min(1e-6)


def affinity(distance: Tensor, sigma: Tensor, neighbour_sigma: Tensor) -> Tensor:
    """Algorithm 3, line 12, from bandwidths. Floored, so that no row's weights all vanish."""
    return torch.exp(-distance.square() / (2 * sigma[:, None] * neighbour_sigma)) + 1e-9
