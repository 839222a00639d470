"""The trained model: all that staging a new subject needs, and no subject's row or id."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd
import torch
from torch import Tensor

from matchad.cohort.schema import Schema
from matchad.cohort.stages import Stages
from matchad.features.landmarks import landmarks
from matchad.features.pipeline import Pipeline
from matchad.inference.predictions import Predictions, flag_rows
from matchad.nn import neighbors
from matchad.nn.network import Network, side_by_side
from matchad.nn.prior import Prior
from matchad.scoring.decision import decide
from matchad.settings import MIN_SUBJECTS, Method, ModelSettings, ReadSettings

_CHUNK_ROWS = 4096


@dataclass(frozen=True)
class Landmarks:
    """The training graph in outline: means over groups of at least five subjects."""

    embedding: Tensor
    probabilities: Tensor
    reached: Tensor
    """The share of each group that a label can reach through the graph."""

    @classmethod
    def of(cls, z: Tensor, probabilities: Tensor, reached: Tensor, subjects: Tensor) -> "Landmarks":
        """Summarise the rows of a training cohort."""
        return cls(*landmarks(z, subjects, probabilities, reached[:, None].float()))

    def spread(self, z: Tensor, seeds: Tensor, k: int, alpha: float) -> tuple[Tensor, Tensor]:
        """One step of eq. 8 from the nearest landmarks, and whether labels reach them."""
        if len(self.embedding) == 0:
            return seeds, torch.zeros(len(z), dtype=torch.bool)
        points = self.embedding.to(z)
        count = min(max(1, round(k / MIN_SUBJECTS)), len(points))
        near = neighbors.nearest(z[None], points[None], count)[0]
        distance = neighbors.distances(z, points, near)
        sigma = neighbors.bandwidth(distance)
        weights = neighbors.affinity(distance, sigma, sigma[:, None])[..., None]
        weights = weights / weights.sum(1, keepdim=True)
        f = torch.lerp(seeds, (weights * self.probabilities[near]).sum(1), alpha)
        return f, (weights * self.reached[near]).sum((1, 2)) >= 0.5


@dataclass(frozen=True)
class Model:
    """Prediction runs on the CPU in double precision, so that no row depends on its batch."""

    method: Method
    settings: ModelSettings
    stages: Stages
    reading: ReadSettings
    """How the training files were read, so that new ones are read the same way."""
    schema: Schema
    pipeline: Pipeline
    feature_weights: Tensor
    """[members, d]. The last member saw every label, and the prior takes its weights."""
    encoder: dict[str, Tensor]
    prior: Prior | None
    landmarks: Landmarks
    handicap: Tensor

    @cached_property
    def network(self) -> Network:
        """The encoder, rebuilt from its weights."""
        members, features = self.feature_weights.shape
        widths = [features, *self.settings.hidden]
        network = Network(members, widths, self.settings.batch_norm, torch.Generator())
        network.load_state_dict(self.encoder)
        return network.double().eval().requires_grad_(False)

    def predict(self, table: pd.DataFrame, check_units: bool = True) -> Predictions:
        """Stage the rows of ``table``, whose columns are matched by name."""
        features = self.schema.conform(table, check_units)
        prepared = self.pipeline(features.frame)
        chunks = [self._spread(x) for x in prepared.x.split(_CHUNK_ROWS)]
        probabilities, reached = (torch.cat(parts) for parts in zip(*chunks, strict=True))
        flags = flag_rows(features, prepared.outlier, reached.numpy())
        return Predictions(self.stages, decide(probabilities, self.handicap), probabilities, flags)

    def _spread(self, x: Tensor) -> tuple[Tensor, Tensor]:
        weights, count = self.feature_weights.to(x), len(self.stages)
        z = side_by_side(self.network(x * weights[:, None]))
        seeds = (
            self.prior(x * weights[-1]) if self.prior else x.new_full((len(x), count), 1 / count)
        )
        return self.landmarks.spread(z, seeds, self.settings.k, self.settings.alpha)
