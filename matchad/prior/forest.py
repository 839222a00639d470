"""Extremely randomised trees (Geurts et al. 2006), grown a level at a time as tensor operations.

scikit-learn's would not do: a tree here takes one visit of each subject, runs on a GPU, and is
saved without a pickle.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from matchad.chunks import chunk_size

_N_TREES = 96
_DEPTH = 8
_N_CANDIDATES = 12
_IN_BAG = 0.8
# A row's lot in a draw is an integer: its position, above that random bits, and above those a 1
# if the row is wanted. The largest lot of a node wins.
_POSITIONS = 2**32
_WANTED = 2**52


@dataclass(frozen=True, kw_only=True)
class Forest:
    """Complete binary trees. Node i has children 2i + 1 and 2i + 2.

    A node that is not split has an infinite threshold, and passes all rows to its first child.
    """

    features: Tensor
    """[n_trees, n_nodes]"""
    thresholds: Tensor
    """[n_trees, n_nodes]"""
    leaves: Tensor
    """[n_trees, n_nodes + 1, n_stages]: the stages' proportions among each leaf's subjects."""

    def __call__(self, x: Tensor) -> Tensor:
        """Probabilities [n, n_stages] for rows ``x`` [n, d]."""
        n_trees, n_nodes = self.features.shape
        levels = [2**level for level in range(n_nodes.bit_length())]
        features = self.features.to(x.device).split(levels, dim=1)
        thresholds = self.thresholds.to(x).split(levels, dim=1)
        columns = x.detach().T.contiguous()
        node = features[0].new_zeros(n_trees, len(x))
        for level in zip(features, thresholds, strict=True):
            node = _child(columns, *level, node)
        node += (n_nodes + 1) * torch.arange(n_trees, device=x.device)[:, None]
        return embedding_bag(node.T, self.leaves.to(x).flatten(0, 1), mode="sum") / n_trees


def fit_forest(
    x: Tensor,
    labels: Tensor,
    *,
    subjects: Tensor,
    class_prior: Tensor,
    feature_probs: Tensor,
    min_leaf_subjects: int,
    generator: torch.Generator,
) -> tuple[Forest, Tensor]:
    """Fit on rows ``x`` [L, d], trying features in proportion to ``feature_probs`` [d].

    A tree takes one visit of each subject, so that a leaf's size counts subjects. Also returns
    each row's out-of-bag probabilities, from the trees grown without its subject's labels.
    """
    n_stages = len(class_prior)
    subject = subjects.unique(return_inverse=True)[1].expand(_N_TREES, -1)
    rows = torch.arange(len(x), device=x.device)
    lots = _random_bits(subject.shape, generator) + rows
    visit = _winners(lots, subject, len(x)).gather(1, subject)
    is_taken = visit == rows
    uniform = torch.rand(subject.shape, generator=generator, device=x.device)
    in_bag = (uniform < _IN_BAG).gather(1, subject)
    codes = torch.where(is_taken, torch.where(in_bag, labels, n_stages), n_stages + 1)

    columns = x.T.contiguous()
    max_trees = chunk_size(_N_CANDIDATES * len(x), x.device, 2**19)
    tree_batches = codes.tensor_split(-(-_N_TREES // max_trees))
    grown = [
        _grow(columns, batch, class_prior, feature_probs, min_leaf_subjects, generator)
        for batch in tree_batches
    ]
    features, thresholds, leaf = (torch.cat(parts) for parts in zip(*grown, strict=True))

    bins = leaf * (n_stages + 1) + torch.where(is_taken, labels, n_stages)
    counts = _bincount(bins, 2**_DEPTH * (n_stages + 1)).to(x)
    counts = counts.unflatten(1, (-1, n_stages + 1))[..., :-1]
    others = counts.gather(1, leaf[..., None].expand(-1, -1, n_stages))
    is_with_own_visit = (leaf.gather(1, visit) == leaf).to(x)
    others.scatter_add_(2, labels[visit][..., None], -is_with_own_visit[..., None])
    votes = (others * (~in_bag / others.sum(2).clamp_min(1))[..., None]).sum(0)
    forest = Forest(features=features, thresholds=thresholds, leaves=_proportions(counts))
    return forest, _proportions(votes + 1e-6 * class_prior)


def _grow(
    columns: Tensor,
    codes: Tensor,
    class_prior: Tensor,
    feature_probs: Tensor,
    min_leaf_subjects: int,
    generator: torch.Generator,
) -> tuple[Tensor, Tensor, Tensor]:
    """Features, thresholds and each row's leaf.

    ``codes`` [n_trees, L] are the stages, then a code for out of bag, and one for other visits.
    A node draws a cut for each candidate feature, between two of its rows that differ in stage, and
    keeps the one with the least Gini impurity, in which all stages weigh the same.
    """
    n_trees, n_rows = codes.shape
    n_stages = len(class_prior)
    n_codes = n_stages + 2
    in_bag = codes < n_stages
    lots = _random_bits(codes.shape, generator) + torch.arange(n_rows, device=codes.device)
    lots_of_bag = lots.add(in_bag, alpha=_WANTED)
    # To flip the same random bits in all lots makes a new draw, without new numbers for each row.
    flips = iter(_random_bits((2 * _DEPTH, n_trees, 1), generator))
    n_draws = _DEPTH * n_trees * _N_CANDIDATES
    candidates = torch.multinomial(feature_probs, n_draws, replacement=True, generator=generator)
    stage_weights = 1 / class_prior[:, None]
    node = torch.zeros_like(codes)
    features = []
    thresholds = []
    for level, tried in enumerate(candidates.view(_DEPTH, n_trees, _N_CANDIDATES)):
        n_nodes = 2**level
        shape = (n_trees, _N_CANDIDATES, n_nodes)
        values = columns.index_select(0, tried.flatten()).view(n_trees, _N_CANDIDATES, n_rows)
        first = _winners(lots_of_bag ^ next(flips), node, n_nodes)
        of_other_stage = in_bag & (codes != codes.gather(1, first).gather(1, node))
        second = _winners((lots ^ next(flips)).add_(of_other_stage, alpha=_WANTED), node, n_nodes)
        start = values.gather(2, first[:, None].expand(shape))
        end = values.gather(2, second[:, None].expand(shape))
        cuts = start.lerp(end, torch.rand(shape, generator=generator, device=columns.device))
        cuts.masked_fill_((cuts == start) | (cuts == end), torch.inf)  # never a row's own value

        above = values.gt_(cuts.gather(2, node[:, None].expand_as(values)))

        # Counts are [side, n_trees, n_candidates, n_codes, n_nodes].
        bins = node.add(codes, alpha=n_nodes)[:, None]
        counts = values.new_zeros(2, n_trees, _N_CANDIDATES, n_codes * n_nodes)
        n_below, n_above = counts.unbind()
        n_above.scatter_add_(2, bins.expand_as(above), above)
        torch.sub(_bincount(bins, n_codes * n_nodes), n_above, out=n_below)
        by_stage, out_of_bag, _ = counts.unflatten(3, (n_codes, -1)).split([n_stages, 1, 1], dim=3)
        n_in_bag = by_stage.sum(3, keepdim=True)
        sizes = (n_in_bag + out_of_bag).amin((0, 3))
        squares = by_stage.square_().mul_(stage_weights).sum(3, keepdim=True)
        purity = squares.div_(n_in_bag.clamp_min_(1)).sum((0, 3))
        best, choice = purity.masked_fill_(sizes < min_leaf_subjects, -1).max(1)
        features.append(tried.gather(1, choice))
        thresholds.append(cuts.gather(1, choice[:, None])[:, 0].masked_fill_(best < 0, torch.inf))
        node = _child(columns, features[-1], thresholds[-1], node)
    return torch.cat(features, 1), torch.cat(thresholds, 1), node


def _child(columns: Tensor, features: Tensor, thresholds: Tensor, node: Tensor) -> Tensor:
    """[n_trees, n]: where each row goes from its ``node``. Both count from 0 within their level."""
    is_above = columns.gather(0, features.gather(1, node)).gt_(thresholds.gather(1, node))
    return is_above.long().add_(node, alpha=2)


def _random_bits(shape: Sequence[int], generator: torch.Generator) -> Tensor:
    """The random part of a lot."""
    draws = torch.randint(
        _WANTED // _POSITIONS, shape, generator=generator, device=generator.device
    )
    return draws.mul_(_POSITIONS)


def _winners(lots: Tensor, node: Tensor, n_nodes: int) -> Tensor:
    """[n_trees, n_nodes]: the row with the largest lot in each node."""
    largest = node.new_zeros(len(node), n_nodes).scatter_reduce_(1, node, lots, "amax")
    return largest & (_POSITIONS - 1)


def _bincount(bins: Tensor, n_bins: int) -> Tensor:
    """How often each number below ``n_bins`` occurs along the last dimension of ``bins``."""
    counts = torch.zeros(*bins.shape[:-1], n_bins, device=bins.device)
    return counts.scatter_add_(-1, bins, counts.new_ones(()).expand_as(bins))


def _proportions(counts: Tensor) -> Tensor:
    return counts / counts.sum(-1, keepdim=True).clamp_min(1e-12)
