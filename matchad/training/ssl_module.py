"""The LightningModule of DSSL and its baselines. ``nn.ssl_losses`` has what sets them apart."""

from copy import deepcopy
from typing import Any

import torch
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from matchad.crossfit.data import TrainingData
from matchad.crossfit.outputs import MemberOutputs
from matchad.inference.classifiers import SSLClassifier
from matchad.nn.network import Network
from matchad.nn.objective import normalised
from matchad.nn.ssl_losses import SSL_LOSSES, SSLStep
from matchad.nn.ssl_network import SSLNetwork, side_by_side
from matchad.randomness import torch_stream
from matchad.settings.model import ContrastiveSettings, SSLSettings
from matchad.training.base import CohortModule, check_finite
from matchad.training.batches import SSLBatch, ssl_settings


class PseudoLabelModule(CohortModule):
    """A student learns from labels and pseudo-labels, and the EMA of its weights predicts."""

    settings: SSLSettings

    def __init__(self, **hyper_parameters: Any) -> None:
        super().__init__(**hyper_parameters)
        settings = self.settings
        n_members = self.hparams["n_members"]
        generator = torch_stream(self.hparams["seed"], "weights")
        self.n_inputs = min(settings.items, self.hparams["n_features"])
        self.widths = settings.encoder_widths(self.n_inputs)
        self.student = SSLNetwork(n_members, self.widths, len(self.hparams["stages"]), generator)
        self.teacher = deepcopy(self.student).requires_grad_(False)
        n_projector_widths = 3 if isinstance(settings, ContrastiveSettings) else 0
        self.projector = Network(n_members, self.widths[0][-1:] * n_projector_widths, generator)
        self.memory: dict[str, Tensor] = {}
        self.term_weights = {
            "supervised": 1.0,
            "unlabelled": getattr(settings, "unlabelled_weight", 0.0),
            "difference": getattr(settings, "difference_weight", 0.0),
            "pairs": getattr(settings, "pair_weight", 0.0),
        }

    def configure_optimizers(self) -> OptimizerLRScheduler:
        data = self.trainer.datamodule.training_data  # type: ignore[attr-defined]
        self.settings = ssl_settings(data)
        return super().configure_optimizers()

    def training_step(self, batch: SSLBatch, batch_idx: int) -> None:
        done = self.global_step
        step = SSLStep(
            **batch._asdict(),
            student=self.student,
            teacher=self.teacher,
            projector=self.projector,
            threshold=getattr(self.settings, "threshold", 0.0),
            progress=self.schedule.progress(done),
            memory=self.memory,
        )
        self.descend(SSL_LOSSES[self.settings.method](step))
        # Short at first, or a run of hundreds of steps would keep much of its random start.
        decay = min(self.settings.average, (1 + done) / (10 + done))
        for mean, weight in zip(self.teacher.parameters(), self.student.parameters(), strict=True):
            mean.lerp_(weight.detach(), 1 - decay)

    def on_train_epoch_end(self) -> None:
        self.memory.clear()  # so that a resumed run needs none of it
        super().on_train_epoch_end()

    @property
    def prediction_network(self) -> nn.Module:
        return self.teacher

    def embed(self, x: Tensor) -> Tensor:
        return side_by_side(self.teacher(x)[0])

    @torch.no_grad()
    def transduce(self, data: TrainingData, rows: Tensor) -> MemberOutputs:
        chunks = self.apply_to_rows(self.teacher, data, rows)
        log_p = torch.cat([log_p for _, log_p in chunks], dim=-2)
        check_finite(log_p)
        return MemberOutputs(
            embeddings=torch.cat([side_by_side(z) for z, _ in chunks], dim=-2),
            uncalibrated_proba=normalised(log_p.double().exp().mean(0)),
            reached=torch.ones(log_p.shape[1:3], dtype=torch.bool),
        )

    def classifier(self) -> SSLClassifier:
        n_stages = len(self.hparams["stages"])
        return SSLClassifier(
            state_dict=self.final_state_dict(), n_stages=n_stages, widths=self.widths
        )
