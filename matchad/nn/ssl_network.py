"""The networks of DSSL and its baselines."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from matchad.nn.network import Network


class EncoderClassifier(nn.Module):
    """An encoder with a two-layer head, for each member."""

    def __init__(
        self, n_members: int, widths: Sequence[int], n_stages: int, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.encoder = Network(n_members, widths, generator)
        self.head = Network(n_members, [widths[-1], widths[-1], n_stages], generator)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The embedding and the log probabilities of ``x`` [n_members, n, n_inputs]."""
        z = self.encoder(x)
        return z, self.head(z.relu()).log_softmax(-1)


class SSLNetwork(nn.ModuleList):
    """One classifier for each list of ``widths``: two for DSSL, and one for its baselines."""

    def __init__(
        self,
        n_members: int,
        widths: Sequence[Sequence[int]],
        n_stages: int,
        generator: torch.Generator,
    ) -> None:
        super().__init__(EncoderClassifier(n_members, one, n_stages, generator) for one in widths)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Embeddings and log probabilities, each [n_encoders, n_members, n, ...]."""
        z, log_p = zip(*(classifier(x) for classifier in self), strict=True)
        return torch.stack(z), torch.stack(log_p)


def side_by_side(z: Tensor) -> Tensor:
    """The encoders' embeddings [n_encoders, n_members, n, e] as one, [n_members, n, ...]."""
    return torch.cat(tuple(z), dim=-1)
