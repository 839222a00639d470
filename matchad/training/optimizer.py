"""The optimiser's schedule, and the two things that it does to members."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from matchad.settings import FitSettings


def learning_rate(settings: FitSettings, epoch: int, step: int) -> float:
    """A function of position alone, so that a resumed run needs no scheduler state."""
    model = settings.model
    if settings.method == "paper" or epoch < model.pretrain_epochs:  # Algorithm 2, line 21
        return model.learning_rate * 0.95 ** (min(epoch, model.pretrain_epochs) // 10)
    joint_steps = (epoch - model.pretrain_epochs) * model.steps + step
    done = (joint_steps + 0.5) / (model.rounds * model.steps)
    return model.learning_rate * min(10 * done, (1 + math.cos(math.pi * done)) / 2)


def hand_over(single: nn.Module, ensemble: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    """Start every member from one pre-trained network, with its optimiser's moments."""
    for source, target in zip(single.parameters(), ensemble.parameters(), strict=True):
        target.detach().copy_(source)
        optimizer.state[target] = {
            name: (value.expand_as(target) if value.ndim else value).clone()
            for name, value in optimizer.state[source].items()
        }


@contextmanager
def frozen(network: nn.Module, members: Tensor) -> Iterator[None]:
    """Undo whatever the block does to the marked members' parameters."""
    before = [parameter.detach().clone() for parameter in network.parameters()]
    yield
    for parameter, old in zip(network.parameters(), before, strict=True):
        parameter.detach().copy_(torch.where(members[:, None, None], old, parameter.detach()))
