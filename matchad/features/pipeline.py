"""Algorithm 1: typed columns into a complete, scaled matrix. No step sees a label."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from matchad.cohort.schema import Features
from matchad.features import scale
from matchad.features.covariance import Gaussian, fit_gaussian
from matchad.features.derive import Ratio, find_ratios, to_matrix
from matchad.features.impute import impute
from matchad.features.landmarks import landmarks
from matchad.features.scale import Scaler
from matchad.settings import MIN_SUBJECTS, ModelSettings

_LARGEST = 1e6  # keeps squared distances finite in single precision
_SAMPLE = 8192  # most rows behind the landmarks and the covariance
_CHUNK_CELLS = 2**21


@dataclass(frozen=True)
class Prepared:
    """Rows as the model takes them."""

    x: Tensor
    """[n, d], complete and scaled."""
    outlier: np.ndarray
    """Rows far from the training cohort."""
    decked: Tensor | None = None
    """``x`` with each gap of a labelled row copied from the nearest subject who has the value.

    A mean of neighbours lies closer to the centre than real values do. A nonlinear model would spot
    that, and learn which stage skips which test. A copied value gives nothing away.
    """


@dataclass(frozen=True)
class Pipeline:
    """The fitted steps. They hold column statistics and landmarks, never a subject's row."""

    ratios: list[Ratio]
    before: Scaler
    clip: bool
    donors: Tensor
    neighbors: int
    gaussian: Gaussian | None
    after: Scaler
    extent: Scaler
    farthest: float

    def __call__(self, frame: pd.DataFrame) -> Prepared:
        """Prepare new rows, each on its own, imputing from the landmarks and the covariance."""
        raw = torch.from_numpy(to_matrix(frame, self.ratios))
        gappy = _condition(raw, self.before, self.clip)
        x = _fill(gappy, self.donors, self.neighbors, self.gaussian)
        outlier = _distance(raw, self.extent) > self.farthest
        return Prepared(_finish(x, self.after), outlier.numpy())


def fit_pipeline(
    features: Features,
    subjects: np.ndarray,
    settings: ModelSettings,
    generator: torch.Generator,
    deck: np.ndarray | None = None,
) -> tuple[Pipeline, Prepared]:
    """Fit the steps on the reference rows, and prepare all rows on the generator's device.

    ``deck`` marks the rows to fill in ``Prepared.decked``.
    """
    device, soft = generator.device, settings.scaling == "soft"
    ratios = find_ratios(features.frame)
    raw = torch.from_numpy(to_matrix(features.frame, ratios)).to(device)
    reference = torch.from_numpy(np.flatnonzero(features.reference)).to(device)

    extent = scale.fit(scale.extent_scaler, raw, reference)
    distance = _by_chunks(lambda rows: _distance(rows, extent), raw)
    farthest = 2 * max(distance[reference].nanquantile(0.95).nan_to_num().item(), 1.5)
    before = scale.fit(scale.normal_scaler, raw, reference)
    if not soft:  # The paper imputes in the columns' own units; centring moves no distance.
        before = Scaler(before.centre, (before.gain > 0).to(raw))
    precision = torch.float if soft else torch.double
    gappy = _by_chunks(lambda rows: _condition(rows, before, soft).to(precision), raw)
    del raw

    shuffled = reference[torch.randperm(len(reference), generator=generator, device=device)]
    pool, sample = gappy[shuffled[: settings.impute_donors]], shuffled[:_SAMPLE].sort().values
    x = impute(gappy[sample] if soft else gappy, pool, settings.impute_neighbors)
    people = torch.tensor(subjects, device=device)[sample]
    (donors,) = landmarks(x if soft else x[sample], people)
    neighbors, gaussian = max(1, round(settings.impute_neighbors / MIN_SUBJECTS)), None
    if soft:  # Fill again as prediction will, so that a saved model sees what training saw.
        # No more axes than landmarks: with one for each subject, they would span the rows.
        gaussian = fit_gaussian(x, gappy[sample].isnan(), len(donors), generator)
        x = _by_chunks(lambda rows: _fill(rows, donors, neighbors, gaussian), gappy)
    after = scale.fit(scale.standard_scaler if soft else scale.robust_scaler, x, reference)

    x, decked = _by_chunks(lambda rows: _finish(rows, after).float(), x), None
    if settings.hot_deck and deck is not None and gappy.isnan().any():
        rows, decked = torch.tensor(deck, device=device), x.clone()
        decked[rows] = _by_chunks(lambda r: _finish(impute(r, pool, 1), after).float(), gappy[rows])
    pipeline = Pipeline(ratios, before, soft, donors, neighbors, gaussian, after, extent, farthest)
    return pipeline, Prepared(x, (distance > farthest).cpu().numpy(), decked)


def _by_chunks(step: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """``step(x)``, without intermediate values as large as the cohort."""
    return torch.cat([step(rows) for rows in x.split(max(1, _CHUNK_CELLS // x.shape[1]))])


def _fill(gappy: Tensor, donors: Tensor, neighbors: int, gaussian: Gaussian | None) -> Tensor:
    x = impute(gappy, donors.to(gappy), neighbors)
    return gaussian.refill(x, gappy.isnan()) if gaussian else x


def _finish(filled: Tensor, scaler: Scaler) -> Tensor:
    return scaler(filled.double()).clamp_(-_LARGEST, _LARGEST)


def _condition(raw: Tensor, scaler: Scaler, clip: bool) -> Tensor:
    """Into the space where neighbours are found and gaps are filled."""
    return scale.soft_clip(scaler(raw)) if clip else scaler(raw)


def _distance(raw: Tensor, extent: Scaler) -> Tensor:
    """Root mean square distance from the cohort's centre, before any clipping or imputation."""
    return extent(raw).square_().nanmean(1).sqrt()
