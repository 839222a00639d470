"""Which kind of device a fit takes, and what makes it repeatable there."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from matchad.errors import InputError, counted
from matchad.settings import TrainerSettings


def accelerator(settings: TrainerSettings) -> str:
    """CUDA or the CPU. Apple's GPUs lack double precision, so ``auto`` must not pick them."""
    wanted = settings.accelerator
    if wanted in ("gpu", "cuda") and not torch.cuda.is_available():
        raise InputError("No CUDA GPU is available. Leave trainer.accelerator at auto.")
    if wanted == "cpu" or not torch.cuda.is_available():
        return "cpu"
    if settings.devices > (found := torch.cuda.device_count()):
        raise InputError(f"trainer.devices is {settings.devices}, with {counted(found, 'GPU')}.")
    return "cuda"


@contextmanager
def repeatable(settings: TrainerSettings) -> Iterator[None]:
    """On a GPU, add in a fixed order within the block, so that a seed gives one result."""
    if accelerator(settings) == "cpu" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
