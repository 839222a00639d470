"""The trained weights of each kind of method. Both turn prepared rows into probabilities."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from matchad.nn.network import Network, side_by_side
from matchad.nn.prior import Prior
from matchad.nn.towers import Towers
from matchad.settings import Method, ModelSettings


@dataclass(frozen=True)
class GraphWeights:
    """MATCH-AD's encoders, and the prior that seeds its graph."""

    feature_weights: Tensor
    """[members, d]. The last member saw every label, and the prior takes its weights."""
    encoder: dict[str, Tensor]
    prior: Prior | None

    def network(self, method: Method, settings: ModelSettings, stages: int) -> nn.Module:
        members, features = self.feature_weights.shape
        widths = [features, *settings.hidden]
        network = Network(members, widths, settings.batch_norm, torch.Generator())
        network.load_state_dict(self.encoder)
        return network

    def read(self, network: nn.Module, x: Tensor, stages: int) -> tuple[Tensor, Tensor]:
        """The embedding [n, e] and the seeds [1, n, stages]."""
        weights = self.feature_weights.to(x)
        seeds = self.prior(x * weights[-1]) if self.prior else x.new_ones(len(x), stages) / stages
        return side_by_side(network(x * weights[:, None])), seeds[None]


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
        return side_by_side(z[:, 0]), log_p[:, 0].exp()
