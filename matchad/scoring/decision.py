"""From probabilities to a stage."""

import torch
from torch import Tensor


def decide(probabilities: Tensor, handicap: Tensor) -> Tensor:
    """The stage with the highest probability less its handicap. No row depends on another."""
    return (probabilities - handicap.to(probabilities)).argmax(-1)


def fit_handicap(probabilities: Tensor, counts: Tensor, for_kappa: bool) -> Tensor:
    """Each stage's handicap, from the cohort's ``probabilities`` and the label ``counts``.

    ``(1 - kappa) * share`` maximises expected kappa; kappa is what the probabilities themselves
    expect under that rule, found by iteration. Otherwise the likeliest stage wins. A stage without
    a label is never chosen.
    """
    barred = 2.0 * (counts == 0).to(probabilities)
    if not for_kappa:
        return barred
    shares, expected = (counts / counts.sum()).to(probabilities), probabilities.mean(0)
    handicap = barred + shares
    for _ in range(5):
        stage = decide(probabilities, handicap)
        agreement, chance = probabilities.gather(1, stage[:, None]).mean(), expected[stage].mean()
        kappa = (agreement - chance) / (1 - chance).clamp_min(1e-9)
        handicap = barred + (1 - kappa.clamp(0, 1)) * shares
    return handicap


def severity(probabilities: Tensor) -> Tensor:
    """The expected position among ordered stages, from 0 for the mildest."""
    return probabilities @ torch.arange(probabilities.shape[-1]).to(probabilities)
