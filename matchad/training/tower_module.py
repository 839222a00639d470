"""The LightningModule of DSSL and its baselines. ``nn.recipes`` has what sets them apart."""

from copy import deepcopy

import torch
from torch import Tensor

from matchad.features.derive import matrix_columns
from matchad.inference.weights import TowerWeights
from matchad.nn.augment import Augment
from matchad.nn.objective import normalised
from matchad.nn.recipes import RECIPES, Step
from matchad.nn.towers import Towers, best_items
from matchad.training.base import CohortModule, check_finite
from matchad.training.datamodule import Batch, CohortDataModule
from matchad.training.randomness import torch_stream
from matchad.training.staging import Staging


class TowerModule(CohortModule):
    """Each member picks its items from the labels that it sees. A running average predicts."""

    def __init__(self, data: CohortDataModule) -> None:
        super().__init__(data)
        self.term_weights = {
            "supervised": 1.0,
            "unlabelled": self.parts.unlabelled_weight,
            "difference": self.parts.difference_weight,
            "pairs": self.parts.pair_weight,
        }

    def configure_model(self) -> None:
        data, views, stages = self.data, self.data.views, self.data.cohort.stages
        x, kinds = data.prepared.x, (len(stages), stages.ordered, self.parts.items)
        chosen = zip(views.visible, views.seeds.argmax(-1), strict=True)
        self.items = torch.stack([best_items(x[own], y[own], *kinds) for own, y in chosen])
        shape = len(self.items), self.items.shape[1], len(stages)
        generator = torch_stream(data.settings.seed, "weights")
        self.towers = Towers(data.settings.method, self.parts, shape, generator)
        self.teacher = deepcopy(self.towers).requires_grad_(False)

        names, columns = matrix_columns(data.cohort.features.frame, data.pipeline.ratios)
        numeric = [names[i] not in data.cohort.schema.categories for i in columns]
        sources = torch.tensor(columns, device=x.device)[self.items]
        self._augmentation = (
            x[:, self.items].transpose(0, 1).contiguous(),
            self.parts.noise * x.new_tensor(numeric)[self.items][:, None],
            (sources[..., None] == sources[:, None]).int().argmax(-1)[:, None],
        )

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self.augment = Augment(*self._augmentation, self.parts.corruption, self.generator)
        self.memory: dict[str, Tensor] = {}

    def terms(self, batch: Batch, step: int) -> dict[str, Tensor]:
        views, count = self.data.views, batch.labelled
        x, u = self._inputs(batch.rows).tensor_split([count], dim=1)
        y = views.seeds.take_along_dim(batch.rows[:, :count, None], dim=1)
        shares = normalised(views.counts[:, None].to(x))
        progress = self._done(step) / (self.parts.rounds * self.parts.steps)
        tools = self.towers, self.teacher, self.augment, self.parts.threshold
        return RECIPES[self.data.settings.method](
            Step(x, y, u, shares, *tools, progress, self.memory)
        )

    def update(self, optimizer: torch.optim.Optimizer, step: int) -> None:
        optimizer.step()
        # Short at first, or a run of hundreds of steps would keep much of its random start.
        decay = min(self.parts.average, (1 + self._done(step)) / (10 + self._done(step)))
        for mean, own in zip(self.teacher.parameters(), self.towers.parameters(), strict=True):
            mean.lerp_(own.detach(), 1 - decay)

    def stage_rows(self, rows: Tensor) -> Staging:
        chunks = (self.teacher(self._inputs(own)) for own in self.chunks(rows))
        outputs = zip(*((z.movedim(0, 2).flatten(2), log_p) for z, log_p in chunks), strict=True)
        z, log_p = (torch.cat(parts, dim=-2) for parts in outputs)
        check_finite(log_p)
        p = normalised(log_p.double().exp().mean(0))
        return Staging(z, p, torch.ones(p.shape[:2], dtype=torch.bool))

    def kept_weights(self) -> TowerWeights:
        last = {name: values[-1:] for name, values in self.teacher.state_dict().items()}
        return TowerWeights(self.items[-1], last)

    def _inputs(self, rows: Tensor) -> Tensor:
        return self.data.inputs(rows).take_along_dim(self.items[:, None], dim=-1)

    def _done(self, step: int) -> int:
        return self.current_epoch * self.parts.steps + step
