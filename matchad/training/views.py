"""What each ensemble member may know of the labels.

Member ``m`` is blind to fold ``m``, and the last member sees every label. All that training takes
from labels passes through here, which is why out-of-fold scores need no second fit.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from matchad.features.pipeline import Prepared
from matchad.nn import prior as priors
from matchad.nn.linear import Denoised
from matchad.settings import ModelSettings


@dataclass(frozen=True)
class Views:
    """Tensors have a first dimension of members."""

    visible: Tensor
    """[members, n]: the rows whose labels the member sees."""
    counts: Tensor
    """[members, stages]: how many of those labels each stage has."""
    feature_weights: Tensor
    """[members, d]"""
    seeds: Tensor
    """[members, n, stages]: Y, one-hot where visible, and the prior or uniform elsewhere."""
    prior: priors.Prior | None
    """The last member's."""


def build_views(
    prepared: Prepared,
    labels: Tensor,
    folds: Tensor,
    subjects: Tensor,
    stages: int,
    ordered: bool,
    settings: ModelSettings,
    generator: torch.Generator,
) -> Views:
    """Fit each member's feature weights and prior on the labels outside its fold."""
    x = prepared.x
    decked = x if prepared.decked is None else prepared.decked
    members = torch.arange(int(folds.max()) + 2, device=x.device)
    visible = (labels >= 0) & (folds != members[:, None])
    weights = x.new_ones(len(members), x.shape[1])
    seeds = x.new_full((len(members), len(x), stages), 1 / stages)
    prior = fit_prior = None
    if settings.prior:
        frequencies = priors.random_frequencies(x.shape[1], generator)
        cohort, weighted = Denoised.of(x, generator), settings.feature_weights
        fit_prior = priors.PriorFitter(
            cohort, decked, subjects, frequencies, stages, ordered, weighted, generator
        )
    for member, rows in enumerate(visible):
        known = labels[rows]
        indicators = torch.nn.functional.one_hot(known, stages).to(x)
        if settings.feature_weights:
            weights[member] = priors.feature_weights(x[rows], indicators)
        if fit_prior:
            prior = fit_prior(rows, known, weights[member])
            seeds[member, ~rows] = prior(x[~rows] * weights[member])
        seeds[member, rows] = indicators
    counts = (seeds * visible[..., None]).sum(1).long()
    return Views(visible, counts, weights, seeds, prior)
