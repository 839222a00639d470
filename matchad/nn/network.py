"""An ensemble of multilayer perceptrons in which each layer is one batched product."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


class Linear(nn.Module):
    """One Xavier-initialised linear layer per member: [members, n, a] to [members, n, b]."""

    def __init__(self, members: int, a: int, b: int, generator: torch.Generator) -> None:
        super().__init__()
        bound = (6 / (a + b)) ** 0.5
        weight = torch.empty(members, a, b, device=generator.device)
        weight.uniform_(-bound, bound, generator=generator)
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.zeros(members, 1, b))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


class BatchNorm(nn.Module):
    """Batch normalisation per member. Evaluation uses the statistics of the last batch seen."""

    mean: Tensor
    variance: Tensor

    def __init__(self, members: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(members, 1, width))
        self.bias = nn.Parameter(torch.zeros(members, 1, width))
        self.register_buffer("mean", torch.zeros(members, 1, width))
        self.register_buffer("variance", torch.ones(members, 1, width))

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            gain = self.weight * (self.variance + 1e-5).rsqrt()
            return torch.addcmul(self.bias, x - self.mean, gain)
        # Members side by side are the channels of one ordinary batch norm.
        state = (t.view(-1) for t in (self.mean, self.variance, self.weight, self.bias))
        wide = x.transpose(0, 1).flatten(1)
        wide = nn.functional.batch_norm(wide, *state, training=True, momentum=1.0)  # type: ignore[misc, arg-type]
        return wide.unflatten(1, (len(x), -1)).transpose(0, 1)


class Network(nn.Sequential):
    """Eq. 3, for each member: linear layers of the given widths, with ReLU between them."""

    def __init__(
        self, members: int, widths: Sequence[int], batch_norm: bool, generator: torch.Generator
    ) -> None:
        layers: list[nn.Module] = []
        for a, b in pairwise(widths):
            if layers:
                layers += [BatchNorm(members, a), nn.ReLU()] if batch_norm else [nn.ReLU()]
            layers.append(Linear(members, a, b, generator))
        super().__init__(*layers)


class Autoencoder(nn.Module):
    """An encoder and its mirror image (eq. 3 and 4), for each member."""

    def __init__(
        self, members: int, widths: Sequence[int], batch_norm: bool, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.encoder = Network(members, widths, batch_norm, generator)
        self.decoder = Network(members, widths[::-1], batch_norm, generator)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The embedding and the reconstruction of ``x`` [members, n, d]."""
        z = self.encoder(x)
        return z, self.decoder(z)
