"""Randomised trees, grown a level at a time as batched tensor operations."""

from dataclasses import dataclass

import torch
from torch import Tensor

_TREES = 96
_DEPTH = 8
_CANDIDATES = 12
_IN_BAG = 0.8
_LEAF_SUBJECTS = 3
_CHUNK_CELLS = 2**18


@dataclass(frozen=True)
class Forest:
    """Complete binary trees. Node i has children 2i + 1 and 2i + 2.

    A node that is not split has an infinite threshold, and passes all rows to its first child.
    """

    features: Tensor
    """[trees, nodes]"""
    thresholds: Tensor
    """[trees, nodes]"""
    leaves: Tensor
    """[trees, nodes + 1, stages]: the stages' shares among each leaf's subjects."""

    def __call__(self, x: Tensor) -> Tensor:
        """Probabilities [n, stages] for rows ``x`` [n, d]."""
        features, thresholds = self.features.to(x.device), self.thresholds.to(x)
        (trees, nodes), columns = features.shape, x.T.contiguous()
        node = features.new_zeros(trees, len(x))
        for _ in range(nodes.bit_length()):
            node = 2 * node + 1 + _above(columns, features, thresholds, node)
        tree = torch.arange(trees, device=x.device)[:, None]
        return self.leaves.to(x)[tree, node - nodes].mean(0)


def fit_forest(
    x: Tensor,
    labels: Tensor,
    subjects: Tensor,
    shares: Tensor,
    odds: Tensor,
    generator: torch.Generator,
) -> tuple[Forest, Tensor]:
    """Fit on rows ``x`` [L, d], trying each feature as often as its ``odds`` [d] say.

    A tree takes one visit of each subject, so that a leaf never describes one person. Also returns
    each row's probabilities from the trees that were grown without its subject's labels.
    """
    stages, rows = len(shares), torch.arange(len(x), device=x.device)
    person = subjects.unique(return_inverse=True)[1].expand(_TREES, -1)
    visit = _pick(person, len(x), torch.ones_like(person), generator).gather(1, person)
    in_bag = torch.rand(person.shape, generator=generator, device=x.device) < _IN_BAG
    in_bag, taken = in_bag.gather(1, person), visit == rows
    kinds = torch.where(taken, torch.where(in_bag, labels, stages), stages + 1)
    step, columns = max(1, _CHUNK_CELLS // (_CANDIDATES * len(x))), x.T.contiguous()
    groves = [_grow(columns, part, shares, odds, generator) for part in kinds.split(step)]
    features, thresholds, leaf = (torch.cat(parts) for parts in zip(*groves, strict=True))

    cells = leaf * (stages + 1) + torch.where(taken, labels, stages)
    counts = _count(cells, 2**_DEPTH * (stages + 1)).to(x).unflatten(1, (-1, stages + 1))[..., :-1]
    own = (
        torch.nn.functional.one_hot(labels[visit], stages)
        * (leaf.gather(1, visit) == leaf)[..., None]
    )
    others = counts[torch.arange(_TREES, device=x.device)[:, None], leaf] - own
    votes = (_shares(others) * ~in_bag[..., None]).sum(0)
    return Forest(features, thresholds, _shares(counts)), _shares(votes + 1e-6 * shares)


def _grow(
    columns: Tensor, labels: Tensor, shares: Tensor, odds: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """Features, thresholds and each row's leaf.

    After the stages, ``labels`` [trees, L] has a code for out of bag and one for other visits.
    A node draws a cut for each candidate feature, between two of its rows that differ in stage, and
    keeps the one with the least Gini impurity, in which all stages weigh the same.
    """
    (trees, rows), kinds = labels.shape, len(shares) + 2
    node, in_bag = torch.zeros_like(labels), labels < len(shares)
    features, thresholds = [], []
    for level in range(_DEPTH):
        shape = (trees, _CANDIDATES, 2**level)
        tried = torch.multinomial(odds, trees * _CANDIDATES, True, generator=generator)
        values = columns.index_select(0, tried).view(trees, _CANDIDATES, rows)
        first = _pick(node, 2**level, in_bag, generator)
        rivals = in_bag & (labels != labels.gather(1, first).gather(1, node))
        second = _pick(node, 2**level, rivals, generator)
        start, end = (values.gather(2, row[:, None].expand(shape)) for row in (first, second))
        cuts = start.lerp(end, torch.rand(shape, generator=generator, device=columns.device))
        cuts.masked_fill_((cuts == start) | (cuts == end), torch.inf)  # never a row's own value

        above = values > cuts.gather(2, node[:, None].expand_as(values))
        cells = (2 * kinds * node + labels)[:, None].add(above, alpha=kinds)
        counts = _count(cells, 2**level * 2 * kinds).view(*shape, 2, kinds)
        seen, sizes = counts[..., :-2], counts[..., :-1].sum(-1)
        purity = (seen.square() @ (1 / shares) / seen.sum(-1).clamp_min(1)).sum(-1)
        best, choice = purity.masked_fill_(sizes.amin(-1) < _LEAF_SUBJECTS, -1).max(1)
        features.append(tried.view(trees, -1).gather(1, choice))
        thresholds.append(cuts.gather(1, choice[:, None])[:, 0].masked_fill_(best < 0, torch.inf))
        node = 2 * node + _above(columns, features[-1], thresholds[-1], node)
    return torch.cat(features, 1), torch.cat(thresholds, 1), node


def _above(columns: Tensor, features: Tensor, thresholds: Tensor, node: Tensor) -> Tensor:
    """[trees, n]: whether each row passes the threshold of its ``node``."""
    return columns.gather(0, features.gather(1, node)) > thresholds.gather(1, node)


def _pick(node: Tensor, nodes: int, wanted: Tensor, generator: torch.Generator) -> Tensor:
    """[trees, nodes]: a random row of each node, and a ``wanted`` one where there is any."""
    rows = node.shape[1]
    rank = torch.randint(2**20, node.shape, generator=generator, device=node.device)
    tickets = (rank + 2**20 * wanted) * rows + torch.arange(rows, device=node.device)
    return node.new_zeros(len(node), nodes).scatter_reduce_(1, node, tickets, "amax") % rows


def _count(cells: Tensor, size: int) -> Tensor:
    """How often each number below ``size`` occurs along the last dimension of ``cells``."""
    counts = torch.zeros(*cells.shape[:-1], size, device=cells.device)
    return counts.scatter_add_(-1, cells, counts.new_ones(()).expand_as(cells))


def _shares(counts: Tensor) -> Tensor:
    return counts / counts.sum(-1, keepdim=True).clamp_min(1e-12)
