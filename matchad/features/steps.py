"""Fitted preprocessing steps that see no label. Each maps rows [n, d] to rows, one by one."""

from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from matchad.features.covariance import Gaussian
from matchad.features.impute import impute
from matchad.features.scale import Scaler


@dataclass(frozen=True, kw_only=True)
class SoftClip:
    """``x / sqrt(1 + (x / limit)^2)``: nearly ``x`` around 0, and never past ``limit``."""

    kind: Literal["soft_clip"] = "soft_clip"
    limit: float

    def __call__(self, x: Tensor) -> Tensor:
        return x / torch.hypot(x / self.limit, x.new_ones(()))


@dataclass(frozen=True, kw_only=True)
class Clip:
    """Keeps values within ``limit`` of 0."""

    kind: Literal["clip"] = "clip"
    limit: float

    def __call__(self, x: Tensor) -> Tensor:
        return x.clamp(-self.limit, self.limit)


@dataclass(frozen=True, kw_only=True)
class Imputer:
    """kNN imputation (eq. 1) from landmarks, refined by a Gaussian's conditional mean."""

    kind: Literal["impute"] = "impute"
    donors: Tensor
    """[n_landmarks, d]"""
    n_neighbors: int
    gaussian: Gaussian | None

    def __call__(self, x: Tensor) -> Tensor:
        filled = impute(x, self.donors.to(x), self.n_neighbors)
        return self.gaussian.conditional_mean_impute(filled, x.isnan()) if self.gaussian else filled


Step = Annotated[Scaler | SoftClip | Clip | Imputer, Field(discriminator="kind")]
