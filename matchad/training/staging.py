"""The whole cohort staged over the full graph: out-of-fold where labelled, finally elsewhere."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from matchad.nn.graph import Graph, KNNGraph, Propagation
from matchad.nn.objective import normalised
from matchad.settings import ModelSettings
from matchad.training.team import Team
from matchad.training.views import Views


@dataclass(frozen=True)
class Staging:
    """Each member's answer for every row. The last member's is the final model's."""

    each: Tensor
    """[members, n, e]: each member's own embedding."""
    raw: Tensor
    """[members, n, stages]: probabilities before calibration."""
    reached: Tensor
    """[members, n]: whether the row's part of the graph has a label."""

    @property
    def embedding(self) -> Tensor:
        """[n, e], of the final graph."""
        return self.each[-1]

    def take(self, rows: np.ndarray) -> "Staging":
        """For some of the rows."""
        return Staging(self.each[:, rows], self.raw[:, rows], self.reached[:, rows])


def reported(values: Tensor, folds: np.ndarray) -> Tensor:
    """For each row, on the CPU, the entry of the member that did not see its label.

    That is its fold's member; for an unlabelled row, whose fold is -1, the last one.
    """
    return values.cpu()[torch.tensor(folds), torch.arange(len(folds))]


def stage_cohort(z: Tensor, views: Views, settings: ModelSettings, team: Team) -> Staging:
    """Algorithm 3 for each member, from the embeddings ``z`` [members, n, e]."""
    knn, propagation = KNNGraph(settings.k, settings.symmetric), Propagation(settings.alpha)

    def spread(member: int) -> tuple[Tensor, Tensor]:
        graph = knn(z[None, member])
        # In single precision a label a few hops away would round to a tie between all stages.
        f = propagation(graph, views.seeds[None, member].double(), propagation.steps_for(1e-9))
        return normalised(f[0]), _reached(graph, views.visible[member])

    probabilities, reached = zip(*team.map(spread, len(z)), strict=True)
    return Staging(z, torch.stack(probabilities), torch.stack(reached))


def _reached(graph: Graph, labelled: Tensor) -> Tensor:
    edges, n = graph.edges.cpu().numpy(), len(labelled)
    links = coo_array((np.ones(edges.shape[1]), tuple(edges)), shape=(n, n))
    part = connected_components(links, directed=False)[1]
    return torch.from_numpy(np.isin(part, part[labelled.cpu().numpy()]))
