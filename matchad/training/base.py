"""What every method's LightningModule shares: the step, the logs and the staged cohort."""

from abc import ABC, abstractmethod
from collections import defaultdict

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from matchad.errors import InputError
from matchad.inference.weights import GraphWeights, TowerWeights
from matchad.settings import ModelSettings
from matchad.training.datamodule import Batch, CohortDataModule
from matchad.training.optimizer import learning_rate
from matchad.training.randomness import torch_stream
from matchad.training.staging import Staging
from matchad.training.verdicts import Judged, judge


class CohortModule(LightningModule, ABC):
    """An ensemble whose members share nothing but their random numbers.

    An epoch is a pass of pre-training or a round of steps. Train for ``epochs`` of them, with
    ``data`` as the Trainer's datamodule.
    """

    term_weights: dict[str, float]

    def __init__(self, data: CohortDataModule) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.data, self.parts = data, data.settings.model
        self.epochs = self.parts.pretrain_epochs + self.parts.rounds
        self.generator = torch_stream(data.settings.seed, "steps")
        self._stagings: dict[int, Staging] = {}
        self._logs: defaultdict[str, list[Tensor]] = defaultdict(list)

    @abstractmethod
    def terms(self, batch: Batch, step: int) -> dict[str, Tensor]:
        """The loss terms [members] of a batch, which is number ``step`` of its epoch."""

    @abstractmethod
    def stage_rows(self, rows: Tensor) -> Staging:
        """These ``rows`` as the present weights stage them, with no other row in their graph."""

    @abstractmethod
    def kept_weights(self) -> GraphWeights | TowerWeights:
        """What staging a new subject takes."""

    def update(self, optimizer: torch.optim.Optimizer, step: int) -> None:
        """Apply the gradients."""
        optimizer.step()

    @property
    def pretraining(self) -> bool:
        return self.current_epoch < self.parts.pretrain_epochs

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(
            self.parameters(),
            weight_decay=self.parts.weight_decay,
            decoupled_weight_decay=self.data.settings.method != "paper",
            fused=True,
        )

    def training_step(self, batch: Batch, batch_idx: int) -> None:
        terms, weights = self.terms(batch, batch_idx), self.term_weights
        loss = sum(weights[name] * term.sum() for name, term in terms.items() if weights[name])
        optimizer = self.optimizers()
        assert isinstance(optimizer, torch.optim.Optimizer) and isinstance(loss, Tensor)
        rate = learning_rate(self.data.settings, self.current_epoch, batch_idx)
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        if loss.requires_grad:  # without layers there may be nothing to train
            self.manual_backward(loss)
        self.update(optimizer, batch_idx)
        self._stagings.clear()
        for name, term in terms.items():
            self._logs[f"loss/{name}"].append(term.detach())

    @torch.no_grad()
    def staging(self) -> Staging:
        """The whole cohort, kept until the weights change."""
        return self._staged(np.arange(len(self.data.cohort)))

    @torch.no_grad()
    def glance(self) -> Staging:
        """``data.watched`` alone, at a cost that does not grow with the cohort."""
        return self._staged(self.data.watched)

    def _staged(self, rows: np.ndarray) -> Staging:
        if len(rows) not in self._stagings:
            self._stagings[len(rows)] = self.stage_rows(torch.tensor(rows, device=self.device))
        return self._stagings[len(rows)]

    def judged(self) -> Judged:
        """The calibrated probabilities, stages and sets that follow from ``staging``."""
        return judge(self.staging().raw, self.data, self.parts)

    def restage(self, parts: ModelSettings) -> None:
        """Stage with another alpha or k from now on. The networks stay as they were trained."""
        if parts != self.parts:
            self.parts, self._stagings = parts, {}

    def chunks(self, rows: Tensor, size: int = 4096) -> tuple[Tensor, ...]:
        """``rows`` for each member, in parts of [members, size]."""
        return rows.expand(len(self.data.views.visible), -1).split(size, dim=1)

    def on_train_epoch_start(self) -> None:
        self.generator = self.data.stream("steps", self.current_epoch)

    def on_train_epoch_end(self) -> None:
        if self.logger is not None:
            means = {name: float(torch.stack(own).mean()) for name, own in self._logs.items()}
            self.logger.log_metrics(means, self.current_epoch + 1)
        self._logs.clear()


def check_finite(values: Tensor) -> None:
    """Refuse the output of a network that has diverged."""
    if not values.square().sum().isfinite():
        raise InputError("Training diverged. Lower model.learning_rate or the loss weights.")
