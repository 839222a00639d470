"""Algorithm 1: typed columns into a complete, scaled matrix. No step sees a label."""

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


@dataclass(frozen=True)
class Prepared:
    """Rows as the model takes them."""

    x: Tensor
    """[n, d], complete and scaled."""
    outlier: np.ndarray
    """Rows far from the training cohort."""
    decked: Tensor | None = None
    """For training, ``x`` with each gap copied from the nearest subject who has the value.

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
        x = impute(_condition(raw, self.before, self.clip), self.donors.to(raw), self.neighbors)
        if self.gaussian:
            x = self.gaussian.refill(x, raw.isnan())
        outlier = _distance(raw, self.extent) > self.farthest
        return Prepared(_finish(x, self.after), outlier.numpy())


def fit_pipeline(
    features: Features, subjects: np.ndarray, settings: ModelSettings, generator: torch.Generator
) -> tuple[Pipeline, Prepared]:
    """Fit the steps on the reference rows, and prepare all rows on the generator's device."""
    device, soft = generator.device, settings.scaling == "soft"
    ratios = find_ratios(features.frame)
    raw = torch.from_numpy(to_matrix(features.frame, ratios)).to(device)
    reference = torch.from_numpy(np.flatnonzero(features.reference)).to(device)

    before = scale.normal_scaler(raw[reference])
    if not soft:  # The paper imputes in the columns' own units; centring moves no distance.
        before = Scaler(before.centre, (before.gain > 0).to(raw))
    gappy = _condition(raw, before, soft)
    if soft:
        gappy = gappy.float()
    shuffled = reference[torch.randperm(len(reference), generator=generator, device=device)]
    pool = gappy[shuffled[: settings.impute_donors]]
    x = impute(gappy, pool, settings.impute_neighbors)
    (donors,) = landmarks(x[reference], torch.from_numpy(subjects[features.reference]))
    neighbors = max(1, round(settings.impute_neighbors / MIN_SUBJECTS))
    gaussian = None
    if soft:  # Fill again as prediction will, so that a saved model sees what training saw.
        missing = gappy.isnan()
        # No more axes than landmarks: with one for each subject, they would span the rows.
        gaussian = fit_gaussian(x[reference], missing[reference], len(donors), generator)
        x = gaussian.refill(impute(gappy, donors.to(gappy), neighbors), missing)
    after = (scale.standard_scaler if soft else scale.robust_scaler)(x[reference].double())

    extent = scale.extent_scaler(raw[reference])
    distance = _distance(raw, extent)
    farthest = 2 * max(distance[reference].nanquantile(0.95).nan_to_num().item(), 1.5)
    decked = None
    if settings.hot_deck and gappy.isnan().any():
        decked = _finish(impute(gappy, pool, 1), after).float()
    prepared = Prepared(_finish(x, after).float(), (distance > farthest).cpu().numpy(), decked)
    pipeline = Pipeline(ratios, before, soft, donors, neighbors, gaussian, after, extent, farthest)
    return pipeline, prepared


def _finish(filled: Tensor, scaler: Scaler) -> Tensor:
    return scaler(filled.double()).clamp_(-_LARGEST, _LARGEST)


def _condition(raw: Tensor, scaler: Scaler, clip: bool) -> Tensor:
    """Into the space where neighbours are found and gaps are filled."""
    return scale.soft_clip(scaler(raw)) if clip else scaler(raw)


def _distance(raw: Tensor, extent: Scaler) -> Tensor:
    """Root mean square distance from the cohort's centre, before any clipping or imputation."""
    return extent(raw).square_().nanmean(1).sqrt()
