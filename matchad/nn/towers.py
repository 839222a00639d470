"""The networks of DSSL and its baselines, and their choice of items."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from matchad.nn.network import Network
from matchad.settings import Method, ModelSettings

CONTRASTIVE = ("ccssl", "lassl")


def best_items(x: Tensor, labels: Tensor, stages: int, ordered: bool, count: int) -> Tensor:
    """The ``count`` columns of ``x`` [L, d] with the largest Pearson correlation with the stage.

    For unordered classes it is the largest correlation with any one class. A constant column has 0.
    """
    target = labels[:, None] if ordered else nn.functional.one_hot(labels, stages)
    x, target = (nn.functional.normalize(t - t.mean(0), dim=0, eps=1e-3) for t in (x, target.to(x)))
    return (x.T @ target).abs().amax(1).argsort(descending=True, stable=True)[:count]


class Tower(nn.Module):
    """An encoder with a two-layer head, for each member. Inputs are [members, n, items]."""

    def __init__(
        self, members: int, widths: Sequence[int], stages: int, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.encoder = Network(members, widths, False, generator)
        self.head = Network(members, [widths[-1], widths[-1], stages], False, generator)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The embedding, and the log probabilities."""
        z = self.encoder(x)
        return z, self.head(z.relu()).log_softmax(-1)


class Towers(nn.Module):
    """A method's one or two towers. DSSL's second is deeper and narrower than its first."""

    def __init__(
        self,
        method: Method,
        settings: ModelSettings,
        shape: tuple[int, int, int],
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        members, items, stages = shape
        encoders = [[items, *settings.hidden]]
        width = encoders[0][-1]
        if method == "dssl":
            deeper = [items, *[width] * (len(settings.hidden) + 1)]
            encoders.append(encoders[0] if settings.same_encoders else deeper)
        self.each = nn.ModuleList(Tower(members, own, stages, generator) for own in encoders)
        if method in CONTRASTIVE:
            self.projector = Network(members, [width] * 3, False, generator)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Embeddings [towers, members, n, e] and log probabilities [towers, members, n, stages]."""
        z, log_p = zip(*(tower(x) for tower in self.each), strict=True)
        return torch.stack(z), torch.stack(log_p)

    def project(self, z: Tensor) -> Tensor:
        """Onto the unit sphere, for a contrastive loss."""
        return nn.functional.normalize(self.projector(z.relu()), dim=-1)
