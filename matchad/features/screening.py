"""The features that each member's networks take, where a table has more than they should."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from matchad.features.adjust import Adjustment
from matchad.features.supervised import FeatureSelection, FeatureWeights, SupervisedStep


@dataclass(frozen=True, kw_only=True)
class Screening:
    """The weightiest features (sure independence screening; Fan and Lv 2008).

    A batch then reads only these and any covariates, so a step costs the same at any width.
    """

    selected: Tensor
    """[n_members, n_inputs]: their positions among all features."""
    columns: Tensor
    """[n_members, n_inputs + n_covariates]: those, and then the covariates."""
    steps: list[SupervisedStep]
    """From ``columns`` to the values that the steps on all features give at ``selected``."""

    @classmethod
    def of(cls, weights: Tensor, adjustment: Adjustment | None, n_inputs: int) -> "Screening":
        """For features that any ``adjustment`` and then ``weights`` [n_members, d] apply to."""
        if adjustment is not None:
            weights = weights.index_fill(1, adjustment.covariates, 0)  # it sets them to 0
        selected = weights.argsort(dim=1, descending=True, stable=True)[:, :n_inputs].sort().values
        weighting = FeatureWeights(weights=weights.gather(1, selected))
        if adjustment is None:
            return cls(selected=selected, columns=selected, steps=[weighting])
        columns = torch.cat([selected, adjustment.covariates.expand(len(weights), -1)], dim=1)
        places = torch.arange(columns.shape[1], device=columns.device)
        slopes = adjustment.slopes.take_along_dim(columns[:, None], dim=2)
        steps: list[SupervisedStep] = [
            replace(adjustment, covariates=places[n_inputs:], slopes=slopes),
            FeatureSelection(selected=places[:n_inputs].expand_as(selected)),
            weighting,
        ]
        return cls(selected=selected, columns=columns, steps=steps)
