"""The processes of one fit. Each holds the whole cohort, and they share out the members."""

from collections.abc import Callable
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any, TypeVar

import torch

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    """This process's place among them. By default it is alone, on the CPU."""

    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    def map(self, work: Callable[[int], T], count: int) -> list[T]:
        """``work(i)`` for each i below ``count``. All processes must call it, and all get all."""
        own = [work(i) for i in range(self.rank, count, self.size)]
        if self.size == 1:
            return own
        # Through a torch file, so that tensors arrive on the receiver's device.
        torch.save(own, sent := BytesIO())
        received: list[Any] = [None] * self.size
        torch.distributed.all_gather_object(received, sent.getvalue())
        parts = [torch.load(BytesIO(part), self.device, weights_only=False) for part in received]
        return [parts[i % self.size][i // self.size] for i in range(count)]
