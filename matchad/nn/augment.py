"""The one pair of table augmentations. All members get the same random numbers."""

from typing import NamedTuple

import torch
from torch import Tensor


class Augment(NamedTuple):
    """Random views of rows [n_members, n, n_inputs]."""

    donors: Tensor
    """[n_members, rows, n_inputs]: the training rows."""
    noise: Tensor
    """[n_members, 1, n_inputs]: the noise's standard deviation, which is 0 for a category."""
    leaders: Tensor
    """[n_members, 1, n_inputs]: the first item from each item's column."""
    corruption: float
    generator: torch.Generator

    def weak(self, x: Tensor) -> Tensor:
        """Gaussian noise on the numeric items."""
        return x + self.noise * torch.randn(x.shape[1:], generator=self.generator, device=x.device)

    def strong(self, x: Tensor) -> Tensor:
        """``weak``, then cells from random rows, as in SCARF. A category's indicators go as one."""
        uniform = torch.rand((2, 1, *x.shape[1:]), generator=self.generator, device=x.device)
        chance, donor = uniform.take_along_dim(self.leaders[None], dim=-1)
        rows = (donor * self.donors.shape[1]).long().clamp_max(self.donors.shape[1] - 1)
        return torch.where(chance < self.corruption, self.donors.gather(1, rows), self.weak(x))
