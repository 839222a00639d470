"""The terms of eq. 13. Inputs are [n_members, n, d], and a loss has one value per member."""

import torch
from torch import Tensor

from matchad.nn.graph import Graph, by_stage


def autoencoder_loss(x: Tensor, decoded: Tensor, z: Tensor, kl_weight: float) -> Tensor:
    """Eq. 5 less its weight decay, which the optimiser applies.

    The KL term compares a Gaussian with the batch's means and variances to the standard one.
    """
    error = torch.nn.functional.mse_loss(decoded, x, reduction="none").sum((1, 2)) / x.shape[1]
    if kl_weight == 0:
        return error
    mean = z.mean(1, keepdim=True)
    variance = (z - mean).square().sum(1) / (z.shape[1] - 1) + 1e-8
    return error + kl_weight * (mean[:, 0].square() + variance - variance.log() - 1).sum(-1) / 2


def cross_entropy(log_probabilities: Tensor, target: Tensor) -> Tensor:
    """Mean over rows of the cross-entropy against soft targets."""
    return (target * log_probabilities).sum((-2, -1)) / -log_probabilities.shape[-2]


def smoothness(graph: Graph, f: Tensor) -> Tensor:
    """``sum_ij w_ij |f_i - f_j|^2``."""
    values = by_stage(f)
    source, target = graph.edges.unbind()
    gaps = values.index_select(1, source) - values.index_select(1, target)
    energy = graph.affinity * (gaps * gaps).sum(0)
    by_node = energy.new_zeros(values.shape[1]).scatter_add(0, target, energy)
    return by_node.view(len(f), -1).sum(1)


def unit_variance(z: Tensor) -> Tensor:
    """``z`` scaled to a total variance of 1, so that shrinking it does not lower a distance."""
    centred = z - z.mean(1, keepdim=True)
    return centred * (centred.square().sum(-1).mean(-1) + 1e-12).rsqrt()[:, None, None]


def normalised(f: Tensor, floor: float = 0.0) -> Tensor:
    """Rows that sum to 1."""
    return torch.nn.functional.normalize(f + floor, p=1, dim=-1)
