"""Column statistics, and scaling by them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from matchad.chunks import chunk_size

_IQR_OF_NORMAL = 1.349
_CENTRAL_98_OF_NORMAL = 4.653


@dataclass(frozen=True, kw_only=True)
class Scaler:
    """``(x - centre) * gain``. A constant column has gain 0. NaN stays NaN."""

    kind: Literal["scale"] = "scale"
    centre: Tensor
    gain: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return (x - self.centre.to(x)) * self.gain.to(x)


def fit(kind: Callable[[Tensor], Scaler], x: Tensor, rows: Tensor) -> Scaler:
    """A scaler of the ``rows`` of ``x``. Columns go in blocks, which bounds the memory."""
    blocks = x.split(chunk_size(len(rows), torch.device("cpu")), dim=1)
    parts = [kind(block[rows].double()) for block in blocks]
    centre = torch.cat([part.centre for part in parts])
    return Scaler(centre=centre, gain=torch.cat([part.gain for part in parts]))


def robust_scaler(x: Tensor) -> Scaler:
    """Eq. 2: median and IQR. Where the IQR is 0 the range stands in, so 0/1 columns keep size."""
    low, lower, median, upper, high = _quantiles(x, 0, 0.25, 0.5, 0.75, 1)
    return _scaler(median, upper - lower, high - low)


def normal_scaler(x: Tensor) -> Scaler:
    """Median and IQR/1.349, or the standard deviation where the IQR is 0."""
    lower, median, upper = _quantiles(x, 0.25, 0.5, 0.75)
    return _scaler(median, (upper - lower) / _IQR_OF_NORMAL, _deviation(x - median))


def standard_scaler(x: Tensor) -> Scaler:
    """Mean and standard deviation."""
    return _scaler(x.nanmean(0), _deviation(x))


def extent_scaler(x: Tensor) -> Scaler:
    """Median, and a spread that allows for long tails and rare categories, to judge outliers."""
    low, first, median, last, high = _quantiles(x, 0, 0.01, 0.5, 0.99, 1)
    return _scaler(median, (last - first) / _CENTRAL_98_OF_NORMAL, high - low)


def _scaler(centre: Tensor, spread: Tensor, fallback: Tensor | None = None) -> Scaler:
    if fallback is not None:
        spread = torch.where(spread > 0, spread, fallback)
    return Scaler(centre=centre.nan_to_num(), gain=torch.where(spread > 1e-100, 1 / spread, 0))


def _deviation(x: Tensor) -> Tensor:
    return (x - x.nanmean(0)).square().nanmean(0).sqrt()


def _quantiles(x: Tensor, *levels: float) -> Tensor:
    return x.T.nanquantile(x.new_tensor(levels), dim=1)
