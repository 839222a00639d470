"""The loss terms of DSSL and its five baselines.

Inputs are [n_members, rows, columns], and a loss has one value per member. ``log_p`` are the log
probabilities that learn, and ``q`` are pseudo-labels, which carry no gradient. A masked row counts
in the mean as 0, so a batch without a confident one has a loss of 0.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from matchad.nn.objective import cross_entropy, normalised


def sharpen(q: Tensor) -> Tensor:
    """Sharpen probabilities, at a temperature of 0.5."""
    return normalised(q.square())


def confident(q: Tensor, threshold: float) -> Tensor:
    """[n_members, rows, 1]: whether the likeliest stage reaches ``threshold``."""
    return q.amax(-1, keepdim=True) >= threshold


def hardened(q: Tensor) -> Tensor:
    """The likeliest stage, one-hot."""
    return one_hot(q.argmax(-1), q.shape[-1]).to(q)


def pseudo_label_loss(log_p: Tensor, q: Tensor, threshold: float, soft: bool = False) -> Tensor:
    """FixMatch: the cross-entropy against each confident guess's likeliest stage, or all of it."""
    return cross_entropy(log_p, (q if soft else hardened(q)) * confident(q, threshold))


def cross_pseudo_label_loss(first: Tensor, second: Tensor, threshold: float) -> Tensor:
    """DSSL: each classifier learns from the other's confident guesses."""
    pairs = (first, second), (second, first)
    return torch.add(*(pseudo_label_loss(a, b.detach().exp(), threshold) for a, b in pairs))


def difference_loss(first: Tensor, second: Tensor) -> Tensor:
    """DSSL: one over the mean distance between the two embeddings, each at unit length."""
    gap = normalize(first, dim=-1) - normalize(second, dim=-1)
    return 1 / (torch.linalg.vector_norm(gap, dim=-1).mean(-1) + 1e-6)


def mix_up(values: Tensor, partners: Tensor, mixing: Tensor) -> Tensor:
    """MixMatch: each row blended with its partner, and keeping the larger of the two weights."""
    return torch.lerp(values[:, partners], values, mixing.maximum(1 - mixing)[:, None])


def squared_loss(log_p: Tensor, q: Tensor, threshold: float = 0.0) -> Tensor:
    """MixMatch and SimPLE: the squared error, as a mean over rows and stages."""
    return ((log_p.exp() - q).square() * confident(q, threshold)).mean((-2, -1))


def pair_loss(log_p: Tensor, q: Tensor, threshold: float, similar: float = 0.9) -> Tensor:
    """SimPLE: a confident guess also teaches each other row whose guess is like it."""
    n = q.shape[1]
    roots = q.sqrt()
    likeness = roots @ roots.mT
    weights = likeness * (likeness > similar) * confident(q, threshold) * ~_diagonal(likeness)
    pulls = (weights.mT @ roots) * (log_p / 2).exp()
    return 2 * (weights.sum((1, 2)) - pulls.sum((1, 2))) / max(1, n * (n - 1))


def class_contrast_loss(z: Tensor, q: Tensor, temperature: float = 0.07) -> Tensor:
    """CCSSL: views attract as far as they share a guess. ``z`` is two views of ``q``'s rows."""
    sure = (q * hardened(q)).repeat(1, 2, 1)
    weights = sure @ sure.mT
    itself = _diagonal(weights)
    weights = weights.masked_fill_(itself.roll(q.shape[1], 0), 1).masked_fill_(itself, 0)
    return _contrast(z, weights, temperature, without=itself)


def label_contrast_loss(
    z: Tensor, targets: Tensor, temperature: float = 0.2, similar: float = 0.8
) -> Tensor:
    """LaSSL: rows attract as far as their labels or guesses agree."""
    agreement = targets @ targets.mT
    weights = (agreement * (agreement >= similar)).masked_fill_(_diagonal(agreement), 1)
    return _contrast(z, weights, temperature)


def propagate_labels(
    z: Tensor, y0: Tensor, present: Tensor, k: int = 15, temperature: float = 0.2
) -> Tensor:
    """LaSSL: ``(I - 0.8 S)^-1 Y`` over each ``present`` row's ``k`` nearest, rows normalised."""
    w = (z @ z.mT / temperature).exp() * present * present[:, None]
    nearest = w.topk(min(k, w.shape[-1]))
    w = torch.zeros_like(w).scatter_(-1, nearest.indices, nearest.values)
    w = (w + w.mT).masked_fill_(_diagonal(w), 0)
    scale = w.sum(-1, keepdim=True).clamp_min(1e-12).rsqrt()
    system = _diagonal(w).to(w) - 0.8 * scale * w * scale.mT
    f = torch.cholesky_solve(y0 * present[:, None], torch.linalg.cholesky_ex(system).L)
    return normalised(f.clamp_min(0), 1e-12)


def _contrast(
    z: Tensor, weights: Tensor, temperature: float, without: Tensor | None = None
) -> Tensor:
    scores = z @ (z.mT / temperature)
    if without is not None:
        scores = scores.masked_fill_(without, -torch.inf)
    attraction = (z * (normalised(weights) @ z)).sum(-1) / temperature
    return (scores.logsumexp(-1) - attraction).mean(-1)


def _diagonal(square: Tensor) -> Tensor:
    return torch.eye(square.shape[-1], dtype=torch.bool, device=square.device)
