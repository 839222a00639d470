"""What each member says of every row, and propagation over the whole cohort's graph."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from matchad.crossfit.distributed import DistributedContext
from matchad.nn.graph import Graph, KNNGraph, Propagation
from matchad.nn.objective import normalised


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

    def propagate(member: int) -> tuple[Tensor, Tensor]:
        graph = knn(z[None, member])
        # In single precision a label a few hops away would round to a tie between all stages.
        f = propagation(graph, y0[None, member].double(), propagation.steps_for(1e-9))
        if train_mask is None:
            return normalised(f[0]), torch.ones(z.shape[1], dtype=torch.bool)
        return normalised(f[0]), _reached(graph, train_mask[member])

    proba, reached = zip(*context.map_and_gather(propagate, len(z)), strict=True)
    return MemberOutputs(
        embeddings=z, uncalibrated_proba=torch.stack(proba), reached=torch.stack(reached).cpu()
    )


def _reached(graph: Graph, is_labelled: Tensor) -> Tensor:
    edges = graph.edges.cpu().numpy()
    n = len(is_labelled)
    links = coo_array((np.ones(edges.shape[1]), tuple(edges)), shape=(n, n))
    component = connected_components(links, directed=False)[1]
    return torch.from_numpy(np.isin(component, component[is_labelled.cpu().numpy()]))
