"""The trained model: all that staging a new subject needs, and no subject's row or id."""

from copy import deepcopy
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
from matchad.inference.weights import GraphWeights, TowerWeights
from matchad.nn import neighbors
from matchad.scoring.decision import Rule
from matchad.settings import MIN_SUBJECTS, Method, ModelSettings, ReadSettings

_CHUNK_ROWS = 4096
_CHUNK_CELLS = 2**21


@dataclass(frozen=True)
class Landmarks:
    """The training graph in outline: means over groups of at least five subjects."""

    embedding: Tensor
    probabilities: Tensor
    """Before calibration."""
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
        f = torch.lerp(seeds, (weights * self.probabilities.to(z)[near]).sum(1), alpha)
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
    weights: GraphWeights | TowerWeights
    landmarks: Landmarks
    rule: Rule

    @cached_property
    def network(self) -> torch.nn.Module:
        """The network, rebuilt from its weights."""
        network = self.weights.network(self.method, self.settings, len(self.stages))
        return network.double().eval().requires_grad_(False)

    @cached_property
    def _single(self) -> torch.nn.Module:
        """Twice as fast, for attributions."""
        return deepcopy(self.network).float()

    def predict(self, table: pd.DataFrame, check_units: bool = True) -> Predictions:
        """Stage the rows of ``table``, whose columns are matched by name."""
        features = self.schema.conform(table, check_units)
        step, parts = max(1, _CHUNK_CELLS // features.frame.shape[1]), []
        for start in range(0, len(table), step):
            prepared = self.pipeline(features.frame.iloc[start : start + step])
            parts.append((*self.raw(prepared.x), torch.from_numpy(prepared.outlier)))
        raw, reached, outlier = map(torch.cat, zip(*parts, strict=True))
        flags = flag_rows(features, outlier.numpy(), reached.numpy())
        return Predictions(**vars(self.rule(raw)), stages=self.stages, flags=flags)

    def probabilities(self, x: Tensor, encoder: int | None = None) -> Tensor:
        """For prepared rows. ``encoder`` picks one of DSSL's, from 0."""
        return self.rule.calibration(self.raw(x, encoder)[0])

    def raw(self, x: Tensor, encoder: int | None = None) -> tuple[Tensor, Tensor]:
        """Probabilities before calibration, and whether labels reach each row."""
        chunks = [self._spread(rows, encoder) for rows in x.split(_CHUNK_ROWS)]
        probabilities, reached = (torch.cat(parts) for parts in zip(*chunks, strict=True))
        return probabilities, reached

    def _spread(self, x: Tensor, encoder: int | None) -> tuple[Tensor, Tensor]:
        z, each = self.weights.read(
            self.network if x.dtype == torch.double else self._single, x, len(self.stages)
        )
        p = each.mean(0) if encoder is None else each[encoder]
        if isinstance(self.weights, TowerWeights):
            return p, torch.ones(len(x), dtype=torch.bool)
        return self.landmarks.spread(z, p, self.settings.k, self.settings.alpha)
