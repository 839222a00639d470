"""What each ensemble member may know of the labels.

Member ``m`` is blind to fold ``m``, and the last member sees every label. All that training takes
from labels passes through here, which is why out-of-fold scores need no second fit.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from matchad.cohort.stages import Stages
from matchad.features.pipeline import Prepared
from matchad.nn import prior as priors
from matchad.nn.linear import Denoised
from matchad.settings import FitSettings
from matchad.training.randomness import torch_stream
from matchad.training.team import Team

_CHUNK_ROWS = 4096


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

    def take(self, rows: Tensor) -> "Views":
        """For some of the rows."""
        return replace(self, visible=self.visible[:, rows], seeds=self.seeds[:, rows])


def build_views(
    prepared: Prepared,
    labels: Tensor,
    folds: Tensor,
    subjects: Tensor,
    stages: Stages,
    settings: FitSettings,
    team: Team,
) -> Views:
    """Fit each member's feature weights and prior on the labels outside its fold."""
    x, parts, count = prepared.x, settings.model, len(stages)
    members = torch.arange(int(folds.max()) + 2, device=x.device)
    visible = (labels >= 0) & (folds != members[:, None])
    fit_prior = None
    if parts.prior:
        generator = torch_stream(settings.seed, "prior", device=x.device)
        frequencies = priors.random_frequencies(x.shape[1], generator)
        cohort, decked = (
            Denoised.of(x, generator),
            x if prepared.decked is None else prepared.decked,
        )
        fit_prior = priors.PriorFitter(
            cohort, decked, subjects, frequencies, count, stages.ordered, parts.feature_weights
        )

    def view(member: int) -> tuple[Tensor, Tensor, priors.Prior | None]:
        rows, others = (own.nonzero()[:, 0] for own in (visible[member], ~visible[member]))
        indicators = torch.nn.functional.one_hot(labels[rows], count).to(x)
        weights, prior = x.new_ones(x.shape[1]), None
        seeds = x.new_full((len(x), count), 1 / count).index_copy_(0, rows, indicators)
        if parts.feature_weights:
            weights = priors.feature_weights(x[rows], indicators)
        if fit_prior:
            generator = torch_stream(settings.seed, "forest", member, x.device)
            prior = fit_prior(rows, labels[rows], weights, generator)
            for chunk in others.split(_CHUNK_ROWS):
                seeds[chunk] = prior(x[chunk] * weights)
        return weights, seeds, prior if member == len(members) - 1 else None

    each_weights, each_seeds, each_prior = zip(*team.map(view, len(members)), strict=True)
    seeds = torch.stack(each_seeds)
    counts = (seeds * visible[..., None]).sum(1).long()
    return Views(visible, counts, torch.stack(each_weights), seeds, each_prior[-1])
