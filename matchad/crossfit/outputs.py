"""What each member says of every row, and propagation over the whole cohort's graph."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from matchad.chunks import chunk_size
from matchad.crossfit.distributed import DistributedContext
from matchad.nn.graph import Graph, KNNGraph, Propagation
from matchad.nn.objective import normalised

_QUERIES_AT_ONCE = 512


@dataclass(frozen=True, kw_only=True)
class MemberOutputs:
    """Each member's answer for every row."""

    embeddings: Tensor
    """[n_members, n, e]"""
    uncalibrated_proba: Tensor
    """[n_members, n, n_stages]"""
    reached: Tensor
    """[n_members, n], on the CPU: whether the row's part of the graph has a label."""


def propagate_members(
    z: Tensor,
    y0: Tensor,
    *,
    knn: KNNGraph,
    propagation: Propagation,
    context: DistributedContext,
    train_mask: Tensor | None = None,
) -> MemberOutputs:
    """Algorithm 3 for each member, from its embedding ``z`` and its initial labels ``y0``.

    Finding the rows that no label reaches takes the edges to the CPU. Without a ``train_mask``
    that is skipped, and all rows count as reached.
    """

    n_members, n, _ = z.shape
    # A CPU gives each member a thread. A GPU takes several, unless one is enough to fill it.
    size = 1 if z.device.type == "cpu" else chunk_size(_QUERIES_AT_ONCE * n, z.device)
    size = min(size, -(-n_members // context.world_size))

    def propagate(group: int) -> tuple[Tensor, Tensor]:
        members = slice(group * size, (group + 1) * size)
        graph = knn(z[members])
        # In single precision a label a few hops away would round to a tie between all stages.
        f = propagation(graph, y0[members].double(), propagation.steps_for(1e-9))
        if train_mask is None:
            return normalised(f), torch.ones(len(f), n, dtype=torch.bool)
        return normalised(f), _reached(graph, train_mask[members].flatten()).view(-1, n)

    proba, reached = zip(*context.map_and_gather(propagate, -(-n_members // size)), strict=True)
    return MemberOutputs(
        embeddings=z, uncalibrated_proba=torch.cat(proba), reached=torch.cat(reached).cpu()
    )


def _reached(graph: Graph, is_labelled: Tensor) -> Tensor:
    edges = graph.edges.cpu().numpy()
    n = len(is_labelled)
    links = coo_array((np.ones(edges.shape[1]), tuple(edges)), shape=(n, n))
    component = connected_components(links, directed=False)[1]
    return torch.from_numpy(np.isin(component, component[is_labelled.cpu().numpy()]))
