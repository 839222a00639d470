"""The kNN graph (eq. 6 and 7) and label propagation (eq. 8) as differentiable layers."""

import math
import warnings
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from matchad.features.smallest import smallest
from matchad.nn.index import nearest_others
from matchad.nn.neighbors import affinity, bandwidth, distances

with warnings.catch_warnings():
    # torch-geometric scripts functions as it is imported, which newer versions of torch warn of.
    warnings.filterwarnings("ignore", message="`torch.jit.script` is deprecated")
    from torch_geometric.nn import MessagePassing
    from torch_geometric.nn.conv.gcn_conv import gcn_norm

_MAX_FOR_ALL_PAIRS = 512


@dataclass(frozen=True)
class Graph:
    """All members' graphs as one: node ``member * n + row``. Edges run from source to target."""

    edges: Tensor
    """[2, E]"""
    affinity: Tensor
    """[E], the entries of W."""
    weights: Tensor
    """[E], the entries of S."""


class KNNGraph(nn.Module):
    """Link each row of an embedding to its ``k`` nearest, with weights that carry gradients.

    A ``symmetric`` graph is the paper's: S = D^-1/2 W D^-1/2 over edges in either direction.
    Otherwise each row listens to its own neighbours only, with weights that sum to 1.
    """

    def __init__(self, k: int, symmetric: bool) -> None:
        super().__init__()
        self.k = k
        self.symmetric = symmetric

    def forward(self, z: Tensor) -> Graph:
        """The graphs of embeddings ``z`` [n_members, n, e]."""
        n_members, n, _ = z.shape
        near, distance = _neighbours(z, min(self.k, n - 1))
        sigma = bandwidth(distance)
        sources = near.flatten()
        w = affinity(distance, sigma, sigma.index_select(0, sources).view_as(near))
        targets = torch.arange(n_members * n, device=z.device).repeat_interleave(near.shape[1])
        edges = torch.stack([sources, targets])
        if not self.symmetric:
            return Graph(edges, w.flatten(), (w / w.sum(1, keepdim=True)).flatten())
        edges, w = _both_ways(edges, w.flatten(), n_members * n)
        return Graph(edges, w, gcn_norm(edges, w, n_members * n, add_self_loops=False)[1])


def _neighbours(z: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each node's nearest others [n_members * n, k], and their distances."""
    n_members, n, _ = z.shape
    first_nodes = torch.arange(0, n_members * n, n, device=z.device).view(-1, 1, 1)
    if n <= _MAX_FOR_ALL_PAIRS:  # a batch, whose gradient is then a matrix product
        centred = z - z.detach().mean(1, keepdim=True)
        lengths = centred.square().sum(-1, keepdim=True)
        scores = torch.baddbmm(lengths.mT, centred, centred.mT, alpha=-2)
        scores.detach().diagonal(0, 1, 2).fill_(torch.inf)
        near = smallest(scores, k)
        squares = (scores.gather(2, near) + lengths).flatten(0, 1)
        return (first_nodes + near).flatten(0, 1), squares.clamp_min(1e-12).sqrt()
    near = (first_nodes + nearest_others(z, k)).flatten(0, 1)
    points = z.flatten(0, 1)
    return near, distances(points, points, near)


def _both_ways(edges: Tensor, w: Tensor, n_nodes: int) -> tuple[Tensor, Tensor]:
    """Add each edge's reverse. A mutual pair then stands twice, at half of its weight.

    Merging the copies would give a size that only a device sync could tell.
    """
    forward = (edges[0] * n_nodes + edges[1]).sort().values
    backward = edges[1] * n_nodes + edges[0]
    mutual = forward[torch.searchsorted(forward, backward).clamp_max(len(w) - 1)] == backward
    return torch.cat([edges, edges.flip(0)], dim=1), torch.where(mutual, w / 2, w).repeat(2)


class Propagation(MessagePassing):
    """Eq. 8: ``F <- alpha S F + (1 - alpha) Y`` from ``F = Y``, each [n_members, n, n_stages]."""

    def __init__(self, alpha: float) -> None:
        super().__init__(aggr="sum", node_dim=1)
        self.alpha = alpha

    def steps_for(self, tolerance: float) -> int:
        """Steps that shrink the error by ``tolerance`` (Lemma 2.1), known without a device sync."""
        return math.ceil(math.log(tolerance) / math.log(max(self.alpha, tolerance)))

    def forward(self, graph: Graph, y0: Tensor, steps: int, start: Tensor | None = None) -> Tensor:
        """F after so many ``steps``, from ``start`` or else from ``y0`` (Zhou et al. 2004)."""
        initial = by_stage(y0)
        f = initial if start is None else by_stage(start)
        for _ in range(steps):
            f = initial.lerp(self.propagate(graph.edges, f=f, weights=graph.weights), self.alpha)
        return f.T.reshape(y0.shape).contiguous()

    def step(self, graph: Graph, y0: Tensor, f: Tensor) -> Tensor:
        """One application of eq. 8 to ``f``."""
        return self.forward(graph, y0, 1, start=f)

    def message(self, f_j: Tensor, weights: Tensor) -> Tensor:
        return weights * f_j

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """Skip torch-geometric's code generation, which leaves a file in the temp directory."""


def by_stage(f: Tensor) -> Tensor:
    """``f`` [n_members, n, n_stages] as [n_stages, n_nodes], which is faster to sum over edges."""
    return f.flatten(0, 1).T.contiguous()
