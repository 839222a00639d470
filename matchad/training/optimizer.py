"""The learning rate's schedules, and the two things that the optimiser does to members."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from pytorch_lightning import Trainer
from torch import Tensor, nn

from matchad.training.batches import n_pretraining_batches


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The steps of a run, and the learning rate at each as a share of its peak."""

    pretrain_epochs: int = 0
    steps_per_pretraining_epoch: int = 0
    n_joint_steps: int

    @property
    def n_pretraining_steps(self) -> int:
        return self.pretrain_epochs * self.steps_per_pretraining_epoch

    def progress(self, step: float) -> float:
        """The share of the joint steps that lies before ``step``."""
        return min(1, (step - self.n_pretraining_steps) / self.n_joint_steps)

    def step_decay(self, step: int) -> float:
        """Algorithm 2, line 21: 5% less after each ten epochs of pre-training."""
        epoch = step // max(1, self.steps_per_pretraining_epoch)
        return float(0.95 ** (min(epoch, self.pretrain_epochs) // 10))

    def warm_up_then_cosine(self, step: int) -> float:
        """After any pre-training, a linear rise over a tenth of the steps, and a cosine to 0."""
        if step < self.n_pretraining_steps:
            return self.step_decay(step)
        done = self.progress(step + 0.5)
        return min(10 * done, (1 + math.cos(math.pi * done)) / 2)


def plan_steps(trainer: Trainer) -> Schedule:
    """The steps that the Trainer's limits leave. Without any, those that the settings ask for."""
    data = trainer.datamodule.training_data  # type: ignore[attr-defined]
    settings = data.settings.model
    pretrain_epochs = getattr(settings, "pretrain_epochs", 0)
    total = trainer.estimated_stepping_batches
    per_pretraining_epoch = int(min(trainer.num_training_batches, n_pretraining_batches(data)))
    per_round = min(trainer.num_training_batches, settings.steps)
    n_joint_steps = total - pretrain_epochs * per_pretraining_epoch
    if trainer.max_epochs is not None and trainer.max_epochs >= 0:
        n_joint_steps = min(n_joint_steps, (trainer.max_epochs - pretrain_epochs) * per_round)
    elif math.isinf(total):
        n_joint_steps = settings.rounds * per_round
    return Schedule(
        pretrain_epochs=pretrain_epochs,
        steps_per_pretraining_epoch=per_pretraining_epoch,
        n_joint_steps=max(1, int(n_joint_steps)),
    )


def copy_pretrained_weights(
    single: nn.Module, members: nn.Module, optimizer: torch.optim.Optimizer
) -> None:
    """Start every member from one pre-trained network, with its optimiser's moments."""
    for source, target in zip(single.parameters(), members.parameters(), strict=True):
        target.detach().copy_(source)
        optimizer.state[target] = {
            name: (value.expand_as(target) if value.ndim else value).clone()
            for name, value in optimizer.state[source].items()
        }


@contextmanager
def frozen(network: nn.Module, members: Tensor) -> Iterator[None]:
    """Undo whatever the block does to the parameters of the marked ``members`` [n_members]."""
    before = [parameter.detach().clone() for parameter in network.parameters()]
    yield
    for parameter, old in zip(network.parameters(), before, strict=True):
        parameter.detach().copy_(torch.where(members[:, None, None], old, parameter.detach()))
