"""One multilayer perceptron for each member, with each layer as one batched product."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import torch
from torch import Tensor, nn


class Linear(nn.Module):
    """One Xavier-initialised linear layer per member: [n_members, n, in] to [n_members, n, out]."""

    def __init__(
        self, n_members: int, in_features: int, out_features: int, generator: torch.Generator
    ) -> None:
        super().__init__()
        bound = (6 / (in_features + out_features)) ** 0.5
        weight = torch.empty(n_members, in_features, out_features, device=generator.device)
        weight.uniform_(-bound, bound, generator=generator)
        self.weight = nn.Parameter(weight.to(torch.get_default_device()))
        self.bias = nn.Parameter(torch.zeros(n_members, 1, out_features))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


class BatchNorm(nn.Module):
    """Batch normalisation per member. Evaluation uses the statistics of the last batch seen."""

    mean: Tensor
    variance: Tensor

    def __init__(self, n_members: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(n_members, 1, width))
        self.bias = nn.Parameter(torch.zeros(n_members, 1, width))
        self.register_buffer("mean", torch.zeros(n_members, 1, width))
        self.register_buffer("variance", torch.ones(n_members, 1, width))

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
        self,
        n_members: int,
        widths: Sequence[int],
        generator: torch.Generator,
        *,
        batch_norm: bool = False,
    ) -> None:
        layers: list[nn.Module] = []
        for in_features, out_features in pairwise(widths):
            if layers:
                layers += (
                    [BatchNorm(n_members, in_features), nn.ReLU()] if batch_norm else [nn.ReLU()]
                )
            layers.append(Linear(n_members, in_features, out_features, generator))
        super().__init__(*layers)


class Autoencoder(nn.Module):
    """An encoder and its mirror image (eq. 3 and 4), for each member."""

    def __init__(
        self,
        n_members: int,
        widths: Sequence[int],
        generator: torch.Generator,
        *,
        batch_norm: bool = False,
    ) -> None:
        super().__init__()
        self.encoder = Network(n_members, widths, generator, batch_norm=batch_norm)
        self.decoder = Network(n_members, widths[::-1], generator, batch_norm=batch_norm)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The embedding and the reconstruction of ``x`` [n_members, n, d]."""
        z = self.encoder(x)
        return z, self.decoder(z)


@contextmanager
def in_mode(network: nn.Module, *, training: bool) -> Iterator[None]:
    """Run the block with ``network`` in training or evaluation mode, and then as it was."""
    before = network.training
    network.train(training)
    try:
        yield
    finally:
        network.train(before)
