"""The trained weights of each kind of method. Both turn prepared rows into probabilities."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from matchad.nn.network import Network
from matchad.nn.prior import Prior
from matchad.nn.towers import Towers
from matchad.settings import Method, ModelSettings


@dataclass(frozen=True)
class GraphWeights:
    """MATCH-AD's encoder, and the prior that seeds its graph. Both take weighted features."""

    feature_weights: Tensor
    encoder: dict[str, Tensor]
    prior: Prior | None

    def network(self, method: Method, settings: ModelSettings, stages: int) -> nn.Module:
        widths = [len(self.feature_weights), *settings.hidden]
        network = Network(1, widths, settings.batch_norm, torch.Generator())
        network.load_state_dict(self.encoder)
        return network

    def read(self, network: nn.Module, x: Tensor, stages: int) -> tuple[Tensor, Tensor]:
        """The embedding [n, e] and the seeds [1, n, stages]."""
        x = x * self.feature_weights.to(x)
        seeds = self.prior(x) if self.prior else x.new_ones(len(x), stages) / stages
        return network(x[None])[0], seeds[None]


@dataclass(frozen=True)
class TowerWeights:
    """The items and the averaged towers of DSSL or one of its baselines."""

    items: Tensor
    towers: dict[str, Tensor]

    def network(self, method: Method, settings: ModelSettings, stages: int) -> nn.Module:
        towers = Towers(method, settings, (1, len(self.items), stages), torch.Generator())
        towers.load_state_dict(self.towers)
        return towers

    def read(self, network: nn.Module, x: Tensor, stages: int) -> tuple[Tensor, Tensor]:
        """The embedding [n, e] and each tower's probabilities [towers, n, stages]."""
        z, log_p = network(x[None, :, self.items])
        return torch.cat(tuple(z[:, 0]), dim=1), log_p[:, 0].exp()
