"""The one pair of table augmentations. All members get the same random numbers."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Augment:
    """Views of rows [members, n, items]."""

    donors: Tensor
    """[members, rows, items]: the training rows."""
    noise: Tensor
    """[members, 1, items]: the noise's standard deviation, which is 0 for a category."""
    leaders: Tensor
    """[members, 1, items]: the first item from each item's column."""
    corruption: float
    generator: torch.Generator

    def weak(self, x: Tensor) -> Tensor:
        """Gaussian noise on the numeric items."""
        return x + self.noise * torch.randn(x.shape[1:], generator=self.generator, device=x.device)

    def strong(self, x: Tensor) -> Tensor:
        """``weak``, and then some cells from random rows. A category's indicators go as one."""
        lots = torch.rand((2, 1, *x.shape[1:]), generator=self.generator, device=x.device)
        chance, donor = lots.take_along_dim(self.leaders[None], dim=-1)
        rows = (donor * self.donors.shape[1]).long().clamp_max(self.donors.shape[1] - 1)
        return torch.where(chance < self.corruption, self.donors.gather(1, rows), self.weak(x))
