"""DSSL, its five baselines and the supervised run: what each does with one batch."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from matchad.nn import consistency as losses
from matchad.nn.augment import Augment
from matchad.nn.objective import cross_entropy, normalised
from matchad.nn.towers import Towers

Terms = dict[str, Tensor]


@dataclass(frozen=True)
class Step:
    """One batch, and what a method may use on it. Tensors have a first dimension of members."""

    x: Tensor
    y: Tensor
    """The labelled rows ``x`` and their one-hot stages."""
    u: Tensor
    """Rows drawn from the whole cohort, without labels."""
    shares: Tensor
    """[members, 1, stages], of all visible labels."""
    towers: Towers
    teacher: Towers
    augment: Augment
    threshold: float
    progress: float
    """The share of all steps that is done."""
    memory: dict[str, Tensor]
    """Kept from step to step within a round."""

    def forward(self, *views: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The first tower's embedding and log probabilities for each view, in one pass."""
        sizes = [view.shape[1] for view in views]
        z, log_p = self.towers.each[0](torch.cat(views, dim=1))
        return list(z.split(sizes, dim=1)), list(log_p.split(sizes, dim=1))

    @torch.no_grad()
    def guess(self, u: Tensor, towers: Towers, views: int = 1) -> Tensor:
        """The mean prediction over weak views."""
        _, log_p = towers.each[0](self.augment.weak(u.repeat(1, views, 1)))
        return torch.stack(log_p.exp().chunk(views, dim=1)).mean(0)

    @property
    def few(self) -> Tensor:
        """As many unlabelled rows as labelled ones."""
        return self.u[:, : self.x.shape[1]]


def supervised(step: Step) -> Terms:
    _, (log_x,) = step.forward(step.augment.weak(step.x))
    return {"supervised": cross_entropy(log_x, step.y)}


def dssl(step: Step) -> Terms:
    """Wang et al. 2023, reconstructed. The guesses' weight rises over the run."""
    z, log_p = step.towers(step.augment.weak(torch.cat([step.x, step.u], dim=1)))
    log_x, log_u = log_p.tensor_split([step.x.shape[1]], dim=2)
    guessed = losses.cross_pseudo_label_loss(log_u[0], log_u[1], step.threshold)
    return {
        "supervised": cross_entropy(log_x, step.y).sum(0),
        "unlabelled": step.progress * guessed,
        "difference": losses.difference_loss(z[0], z[1]),
    }


def mixmatch(step: Step) -> Terms:
    """Berthelot et al. 2019. The ramp takes the whole run, so that labels are learned first."""
    q, count = losses.sharpen(step.guess(step.few, step.towers, views=2)), step.x.shape[1]
    rows = step.augment.weak(torch.cat([step.x, step.few, step.few], dim=1))
    lots = torch.rand((2, rows.shape[1]), generator=step.augment.generator, device=rows.device)
    pairing = lots[0].argsort(), torch.sin(lots[1] * math.pi / 2).square()  # Beta(0.5, 0.5)
    targets = losses.mix_up(torch.cat([step.y, q, q], dim=1), *pairing)
    _, (log_p,) = step.forward(losses.mix_up(rows, *pairing))
    return {
        "supervised": cross_entropy(log_p[:, :count], targets[:, :count]),
        "unlabelled": step.progress * losses.squared_loss(log_p[:, count:], targets[:, count:]),
    }


def fixmatch(step: Step) -> Terms:
    """Sohn et al. 2020."""
    q = step.guess(step.u, step.towers)
    _, (log_x, log_u) = step.forward(step.augment.weak(step.x), step.augment.strong(step.u))
    return {
        "supervised": cross_entropy(log_x, step.y),
        "unlabelled": losses.pseudo_label_loss(log_u, q, step.threshold),
    }


def simple(step: Step) -> Terms:
    """Hu et al. 2021, with seven strong views, and MixMatch's ramp."""
    q = losses.sharpen(step.guess(step.few, step.teacher, views=2)).repeat(1, 7, 1)
    strong = step.augment.strong(step.few.repeat(1, 7, 1))
    _, (log_x, log_u) = step.forward(step.augment.weak(step.x), strong)
    return {
        "supervised": cross_entropy(log_x, step.y),
        "unlabelled": step.progress * losses.squared_loss(log_u, q, step.threshold),
        "pairs": step.progress * losses.pair_loss(log_u, q, step.threshold),
    }


def ccssl(step: Step) -> Terms:
    """Yang et al. 2022."""
    q, strong = step.guess(step.u, step.towers), step.augment.strong(step.u.repeat(1, 2, 1))
    (_, z), (log_x, log_u) = step.forward(step.augment.weak(step.x), strong)
    return {
        "supervised": cross_entropy(log_x, step.y),
        "unlabelled": losses.pseudo_label_loss(log_u[:, : q.shape[1]], q, step.threshold),
        "pairs": losses.class_contrast_loss(step.towers.project(z), q),
    }


def lassl(step: Step) -> Terms:
    """Zhao et al. 2022. The run stands for the first 256 epochs of its ramp."""
    ramp = math.exp(-(max(0, 256 * step.progress - 30) ** 2) / 994)
    views = step.augment.weak(step.x), step.augment.weak(step.x), step.augment.strong(step.u)
    (_, z_x, z_u), (log_x, _, log_u) = step.forward(*views)
    q = _lassl_guess(step, propagate=ramp > 0.3)
    terms = {
        "supervised": cross_entropy(log_x, step.y),
        "unlabelled": losses.pseudo_label_loss(log_u, q, step.threshold, soft=True),
    }
    if ramp >= 0.1:
        z, targets = (
            step.towers.project(torch.cat([z_x, z_u], dim=1)),
            torch.cat([step.y, q], dim=1),
        )
        active = losses.confident(q, step.threshold).flatten(1).any(1)
        terms["pairs"] = ramp * active * losses.label_contrast_loss(z, targets)
    return terms


@torch.no_grad()
def _lassl_guess(step: Step, propagate: bool) -> Tensor:
    """Guesses aligned to the stage shares, and blended with labels spread over two batches."""
    memory, count = step.memory, step.x.shape[1]
    (z,), (log_p,) = step.forward(step.augment.weak(torch.cat([step.x, step.u], dim=1)))
    p = log_p[:, count:].exp()
    mean = p.mean(1, keepdim=True)
    memory["mean"] = mean.lerp(memory.get("mean", mean), 0.99)
    q = normalised(p * step.shares / memory["mean"].clamp_min(1e-12))
    if not propagate:
        return q
    z, earlier, known = step.towers.project(z), memory.get("z"), memory.get("targets")
    memory.update(z=z, targets=torch.cat([step.y, q], dim=1))
    if earlier is None or known is None:
        return q
    nodes = torch.cat([z, earlier], dim=1)
    seeds = torch.cat([step.y, torch.zeros_like(q), known * losses.confident(known, 0.98)], dim=1)
    subsets = (
        torch.rand((3, nodes.shape[1]), generator=step.augment.generator, device=z.device) < 0.8
    )
    subsets[:, : z.shape[1]] = True
    spread = torch.stack([losses.spread_labels(nodes, seeds, present) for present in subsets])
    return q.lerp(spread.mean(0)[:, count : z.shape[1]], 0.2)


RECIPES: dict[str, Callable[[Step], Terms]] = {
    recipe.__name__: recipe
    for recipe in (dssl, mixmatch, fixmatch, simple, ccssl, lassl, supervised)
}
