"""Propagation along a person's visits, as a differentiable layer.

It first pools each visit's evidence with that of its neighbours in time. It then propagates the
residuals of the person's diagnoses: someone who was normal despite a small hippocampus stays
normal until something changes.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.special import ndtr, ndtri

from matchad.nn.visit_graph import N_DIAGNOSES, N_NEIGHBOURS, NONE, VisitGraph

_MIN_PROBABILITY = 1e-5
_FAR = 6.0  # a probit beyond any that probabilities give


class Evidence(NamedTuple):
    """What each visit's own features say, by a model that saw none of its person's diagnoses."""

    proba: Tensor
    """[n, n_stages]"""
    reliability: Tensor
    """[n]: from 1 for a complete row, down to 0 for one that lacks all that matters."""


class Propagated(NamedTuple):
    """Each has a first dimension of members."""

    blind: Tensor
    """[n_members, n, n_stages]: log-probabilities from all of the person's features."""
    reliability: Tensor
    """[n_members, n]: of ``blind``."""
    informed: Tensor
    """[n_members, n, n_stages]: log-probabilities from the person's other diagnoses too."""


def _priors(n_stages: int, ordered: bool) -> dict[str, tuple[Tensor, float]]:
    """Each weight's starting value, and the strength of the penalty that holds it there.

    The starting values serve a cohort with one diagnosis a person, which can teach few of them.
    Times are in typical gaps between visits.
    """
    # Unordered classes have no residual, so only the transitions carry a diagnosis.
    staying = torch.eye(n_stages) * (0 if ordered else 2)
    return {
        "log_neighbour_weight": (torch.tensor([-1.0, -1.0]), 1),
        "log_pooling_time": (torch.tensor([1.5]), 1),
        "log_inverse_temperature": (torch.zeros(2), 10),
        "bias": (torch.zeros(2, n_stages), 12),
        "severity_by_time": (torch.zeros(2), 8),
        "stage_by_time": (torch.zeros(2, n_stages), 3),
        "residual_shares": (torch.tensor([0.7, 0.7]), 1),
        "log_residual_time": (torch.tensor([1.5]), 1),
        "transitions": (torch.stack([staying, staying]), 3),
        "log_transition_time": (torch.tensor([2.5]), 1),
        "recovery": (torch.zeros(1), 1),
        "staying": (torch.zeros(1), 1),
    }


class VisitPropagation(nn.Module):
    """One set of weights for each member."""

    def __init__(self, n_members: int, n_stages: int, *, ordered: bool) -> None:
        super().__init__()
        self.ordered = ordered
        self.shapes = {}
        starts = []
        strengths = []
        for name, (start, strength) in _priors(n_stages, ordered).items():
            self.shapes[name] = start.shape
            starts.append(start.flatten())
            strengths.append(torch.full((start.numel(),), float(strength)))
        self.start: Tensor
        self.strength: Tensor
        self.register_buffer("start", torch.cat(starts), persistent=False)
        self.register_buffer("strength", torch.cat(strengths), persistent=False)
        self.weight = nn.Parameter(self.start.repeat(n_members, 1))

    def named(self, weight: Tensor | None = None) -> dict[str, Tensor]:
        """The weights by name, each with a first dimension of members."""
        weight = self.weight if weight is None else weight
        parts = weight.split([shape.numel() for shape in self.shapes.values()], dim=1)
        return {
            name: part.unflatten(1, shape)
            for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }

    def penalty(self) -> Tensor:
        """[n_members]: the weights' negative log prior."""
        return (self.strength * (self.weight - self.start).square()).sum(1)

    def summary(self) -> dict[str, Tensor]:
        """The weights that are worth watching, each [n_members], on their natural scales."""
        weights = self.named()
        shares = _residual_shares(weights)
        return {
            "earlier_visit_weight": weights["log_neighbour_weight"][:, 0].exp(),
            "later_visit_weight": weights["log_neighbour_weight"][:, 1].exp(),
            "fading_residual_share": shares[:, 0],
            "lasting_residual_share": shares[:, 1],
            "residual_time": weights["log_residual_time"][:, 0].exp(),
            "recovery": weights["recovery"][:, 0],
        }

    def forward(
        self,
        evidence: Evidence,
        graph: VisitGraph,
        class_prior: Tensor,
        weight: Tensor | None = None,
    ) -> Propagated:
        """``class_prior`` is [n_members, n_stages]. A ``weight`` replaces the layer's own."""
        weights = self.named(weight)
        log_prior = class_prior.log()[:, None]
        graph = graph._replace(time=graph.time.to(evidence.proba))
        blind, reliability = self._pool(weights, evidence, graph, log_prior)
        conditioned = condition(weights, blind, graph) if self.ordered else blind
        return Propagated(blind, reliability, self._transit(weights, conditioned, graph))

    def _pool(
        self,
        weights: Mapping[str, Tensor],
        evidence: Evidence,
        graph: VisitGraph,
        log_prior: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """A weighted mean of the visits' logits, and a correction for the time since the first."""
        ends = graph.neighbours
        gap = (graph.time[ends] - graph.time[:, None]).abs()
        side = weights["log_neighbour_weight"].repeat_interleave(N_NEIGHBOURS, dim=1)
        edge = (side[:, None] - gap / weights["log_pooling_time"].exp()[:, None]).exp()
        edge = edge * (evidence.reliability[ends] * (ends != NONE))
        total = evidence.reliability + edge.sum(-1)
        logits = evidence.proba.clamp_min(_MIN_PROBABILITY).log()
        # One product gives the pull of the neighbours on the logits and on the reliability.
        own = torch.cat([logits, evidence.reliability[:, None]], dim=1)
        pull = (edge[..., None] * (own[ends] - own[:, None])).sum(2) / total[..., None]
        logits = logits + pull[..., :-1]
        reliability = evidence.reliability + pull[..., -1].clamp_min(0)

        sharpness = weights["log_inverse_temperature"][:, 0, None, None].exp()
        logits = log_prior + sharpness * (logits - log_prior) + weights["bias"][:, 0, None]
        slopes = weights["stage_by_time"]
        if self.ordered:
            slopes = slopes + weights["severity_by_time"][..., None] * _ranks(logits)
        elapsed = graph.time.log1p()[:, None] - 1
        is_first = (graph.time == 0).to(logits)[:, None] - 0.3
        logits = logits + elapsed * slopes[:, 0, None] + is_first * slopes[:, 1, None]
        return logits.log_softmax(-1), reliability

    def _transit(
        self, weights: Mapping[str, Tensor], log_proba: Tensor, graph: VisitGraph
    ) -> Tensor:
        """What the last and the next diagnosis add, such as that dementia seldom reverts."""
        sharpness = weights["log_inverse_temperature"][:, 1, None, None].exp()
        logits = sharpness * log_proba + weights["bias"][:, 1, None]
        ranks = _ranks(logits)
        rise = ranks - ranks[:, None]
        for side, ends in enumerate(graph.diagnoses[:, N_DIAGNOSES - 1 : N_DIAGNOSES + 1].T):
            is_there = (ends != NONE).to(logits)[:, None]
            stage = graph.labels[ends].clamp_min(0)
            gap = (graph.time[ends] - graph.time).abs()
            fading = (-gap / weights["log_transition_time"].exp()).exp()[..., None]
            table = weights["transitions"][:, side] + weights["staying"][..., None] * (rise == 0)
            logits = logits + is_there * fading * table.index_select(1, stage)
            if self.ordered:
                is_recovery = (rise > 0 if side else rise < 0)[stage]
                logits = logits + is_there * is_recovery * weights["recovery"][..., None]
        return logits.log_softmax(-1)


def condition(weights: Mapping[str, Tensor], log_proba: Tensor, graph: VisitGraph) -> Tensor:
    """Each visit's log-probabilities, given its person's diagnoses, by moment matching.

    A visit's cumulative probabilities, as probits, cut a standard normal residual into stages, and
    a diagnosis says which piece it fell in. Residuals correlate as ``a exp(-gap / tau) + b``.
    """
    cuts = ndtri(log_proba.exp().cumsum(-1)[..., :-1].clamp(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
    edges = pad(pad(cuts, (1, 0), value=-_FAR), (0, 1), value=_FAR)
    stage = graph.labels.clamp_min(0)[:, None] + torch.arange(2, device=cuts.device)
    piece = edges.gather(2, stage.expand(len(edges), -1, -1))

    # The diagnoses from the farthest to the nearest, and last the visit itself.
    n = N_DIAGNOSES
    ends = [graph.diagnoses[:, j] for i in range(n) for j in (i, 2 * n - 1 - i)]
    time = torch.stack([*(graph.time[end] for end in ends), graph.time])
    gap = (time - time[:, None]).abs()[:, :, None]
    fading, lasting, passing = _residual_shares(weights).T[..., None]
    identity = torch.eye(len(time), device=time.device)[..., None, None]
    covariance = fading * (-gap / weights["log_residual_time"].exp()).exp() + lasting
    covariance = covariance + passing * identity
    mean = torch.zeros_like(covariance[0])
    for end in ends:
        deviation = covariance[0, 0].sqrt()
        bounds = (piece.index_select(1, end.clamp_min(0)) - mean[0, ..., None]) / deviation[
            ..., None
        ]
        shift, narrowing = _truncated_normal(*bounds.unbind(-1))
        gain = covariance[0, 1:] * ((end != NONE) / deviation)
        mean = mean[1:] + gain * shift
        covariance = covariance[1:, 1:] - gain * narrowing * gain[:, None]
    below = ndtr((cuts - mean[0, ..., None]) / covariance[0, 0, ..., None].sqrt())
    return pad(pad(below, (1, 0)), (0, 1), value=1).diff().clamp_min(_MIN_PROBABILITY).log()


def _truncated_normal(low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """The mean of a standard normal between two bounds, and 1 less its variance."""
    # Further into a tail, single precision could not tell the bounds' probabilities apart.
    low = low.clamp(-_FAR, 4)
    high = high.clamp(-4, _FAR).maximum(low + 0.02)
    mass = (ndtr(high) - ndtr(low)).clamp_min(1e-6) * math.sqrt(2 * math.pi)
    at_low, at_high = ((-bound.square() / 2).exp() / mass for bound in (low, high))
    mean = at_low - at_high
    return mean, (mean.square() - low * at_low + high * at_high).clamp(0, 1)


def _residual_shares(weights: Mapping[str, Tensor]) -> Tensor:
    """[n_members, 3]: of a residual's variance, what fades, what lasts, and what is one visit's."""
    return pad(weights["residual_shares"], (0, 1)).softmax(1)


def _ranks(logits: Tensor) -> Tensor:
    n_stages = logits.shape[-1]
    return torch.arange(n_stages, device=logits.device).to(logits) - (n_stages - 1) / 2
