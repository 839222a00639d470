"""Independent random streams from one seed. None touches a global generator."""

import zlib

import numpy as np
import torch


def numpy_stream(seed: int, purpose: str, epoch: int = 0) -> np.random.Generator:
    """The stream for one purpose in one epoch, so that a resumed run draws the same numbers."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), epoch])


def torch_stream(
    seed: int, purpose: str, epoch: int = 0, device: torch.device | str = "cpu"
) -> torch.Generator:
    """As ``numpy_stream``, on a device."""
    return torch.Generator(device).manual_seed(
        int(numpy_stream(seed, purpose, epoch).integers(2**63))
    )
