"""Algorithm 1: typed columns into a complete, scaled matrix. No step sees a label."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial, reduce

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from matchad.chunks import by_chunks
from matchad.cohort.schema import SITE_COLUMN, Features
from matchad.features import scale
from matchad.features.covariance import fit_gaussian
from matchad.features.derive import Ratio, find_ratios, positions_of, to_matrix
from matchad.features.impute import impute
from matchad.features.landmarks import landmarks
from matchad.features.scale import Scaler
from matchad.features.steps import Clip, Imputer, SoftClip, Step
from matchad.settings import OwnMarker
from matchad.settings.model import MIN_SUBJECTS, PreprocessSettings
from matchad.threads import Task

_CLIP = Clip(limit=1e6)  # keeps squared distances finite in single precision
_MAX_SAMPLE = 8192  # rows behind the landmarks and the covariance


@dataclass(frozen=True, kw_only=True)
class Preprocessed:
    """Rows as the models take them."""

    x: Tensor
    """[n, d], complete and scaled."""
    is_missing: Tensor
    """[n, d]: the cells that were imputed."""
    is_outlier: np.ndarray
    landmarks: Tensor | None = None
    """For a training cohort, the imputer's landmarks on the scale of ``x``."""
    x_hot_deck: Tensor | None = None
    """``x`` with each gap of a labelled row copied from the nearest subject who has the value.

    A mean of neighbours lies closer to the centre than real values do. A nonlinear model would spot
    that, and learn which stage skips which test. A copied value gives nothing away.
    """


@dataclass(frozen=True, kw_only=True)
class OutlierDetector:
    """Marks rows that lie far from the training cohort, before any clipping or imputation."""

    scaler: Scaler
    threshold: float

    def __call__(self, raw: Tensor) -> Tensor:
        return _root_mean_square(self.scaler, raw) > self.threshold


@dataclass(frozen=True, kw_only=True)
class Preprocessor:
    """The fitted steps. They hold column statistics and landmarks, never a subject's row."""

    ratios: list[Ratio]
    steps: list[Step]
    outliers: OutlierDetector
    site_indicators: list[int] = field(default_factory=list)
    """Their columns. An unknown site counts as the average one, and is never imputed."""

    def __call__(self, frame: pd.DataFrame) -> Preprocessed:
        """Preprocess new rows, each on its own, in double precision."""
        raw = torch.from_numpy(to_matrix(frame, self.ratios)).contiguous()  # layout sways rounding
        is_missing = raw.isnan()
        x = _average_unknown(_apply(self.steps, raw), is_missing, self.site_indicators)
        return Preprocessed(x=x, is_missing=is_missing, is_outlier=self.outliers(raw).numpy())


class _ScaleThenImpute:
    """The default recipe, in which units and outliers do not decide who is a neighbour."""

    dtype = torch.float
    last_scaler = staticmethod(scale.standard_scaler)

    def first_steps(self, scaler: Scaler) -> list[Step]:
        return [scaler, SoftClip(limit=3.0)]

    def impute(self, x_missing: Tensor, search: "_DonorSearch") -> tuple[Imputer, Tensor]:
        sample = x_missing[search.sample]
        filled = impute(sample, search.donors, search.n_neighbors)
        grouping = Task(partial(search.landmarks, filled), filled.device)
        # No more axes than landmarks: with one for each subject, they would span the rows.
        max_axes = len(search.subjects[search.sample].unique()) // MIN_SUBJECTS
        gaussian = fit_gaussian(filled, sample.isnan(), max_axes, search.generator)
        donors = grouping.result()
        imputer = Imputer(donors=donors, n_neighbors=search.n_landmarks, gaussian=gaussian)
        # Fill again as prediction will, so that a saved model sees what training saw.
        return imputer, by_chunks(imputer, x_missing)


class _ImputeThenScale:
    """The paper's recipe, which imputes in the columns' own units."""

    dtype = torch.double
    last_scaler = staticmethod(scale.robust_scaler)

    def first_steps(self, scaler: Scaler) -> list[Step]:
        # Centring moves no distance.
        return [Scaler(centre=scaler.centre, gain=(scaler.gain > 0).to(scaler.gain))]

    def impute(self, x_missing: Tensor, search: "_DonorSearch") -> tuple[Imputer, Tensor]:
        x = impute(x_missing, search.donors, search.n_neighbors)
        donors = search.landmarks(x[search.sample])
        return Imputer(donors=donors, n_neighbors=search.n_landmarks, gaussian=None), x


@dataclass(frozen=True, kw_only=True)
class _DonorSearch:
    """Whom training imputes from, and the sample of rows that shapes the saved imputer."""

    donors: Tensor
    n_neighbors: int
    sample: Tensor
    subjects: Tensor
    generator: torch.Generator

    @property
    def n_landmarks(self) -> int:
        """As many landmarks as hold about ``n_neighbors`` subjects."""
        return max(1, round(self.n_neighbors / MIN_SUBJECTS))

    def landmarks(self, filled_sample: Tensor) -> Tensor:
        return landmarks(filled_sample, self.subjects[self.sample])[0]


def fit_preprocessor(
    features: Features,
    subjects: np.ndarray,
    settings: PreprocessSettings,
    generator: torch.Generator,
    hot_deck_rows: np.ndarray | None = None,
    own_markers: Sequence[OwnMarker] = (),
) -> tuple[Preprocessor, Preprocessed]:
    """Fit the steps on the reference rows, and preprocess all rows on the generator's device."""
    device = generator.device
    recipe = _ScaleThenImpute() if settings.scaling == "soft" else _ImputeThenScale()
    ratios = find_ratios(features.frame, own_markers)
    raw = torch.from_numpy(to_matrix(features.frame, ratios)).to(device)
    reference = torch.from_numpy(np.flatnonzero(features.reference(subjects))).to(device)
    subject = torch.tensor(subjects, device=device)

    extent = scale.fit(scale.extent_scaler, raw, reference, subject)
    distance = by_chunks(partial(_root_mean_square, extent), raw)
    usual = scale.smooth_quantiles(distance[reference, None], 0.95)
    threshold = 2 * max(usual.nan_to_num().item(), 1.5)

    first_steps = recipe.first_steps(scale.fit(scale.normal_scaler, raw, reference, subject))
    x_missing = by_chunks(lambda rows: _apply(first_steps, rows).to(recipe.dtype), raw)
    del raw

    shuffled = reference[torch.randperm(len(reference), generator=generator, device=device)]
    search = _DonorSearch(
        donors=x_missing[shuffled[: settings.impute_donors]],
        n_neighbors=settings.impute_neighbors,
        sample=shuffled[:_MAX_SAMPLE].sort().values,
        subjects=subject,
        generator=generator,
    )
    imputer, x = recipe.impute(x_missing, search)
    last_steps: list[Step] = [scale.fit(recipe.last_scaler, x, reference, subject), _CLIP]

    def finish(rows: Tensor) -> Tensor:
        return _apply(last_steps, rows.double()).float()

    x = by_chunks(finish, x)
    is_missing = x_missing.isnan()
    x_hot_deck = None
    if settings.hot_deck and hot_deck_rows is not None and is_missing.any():
        marked = torch.tensor(hot_deck_rows, device=device)
        x_hot_deck = x.clone()
        x_hot_deck[marked] = by_chunks(
            lambda rows: finish(impute(rows, search.donors, 1)), x_missing[marked]
        )
    site_indicators = positions_of([SITE_COLUMN], features.frame, ratios)
    for rows in [x] if x_hot_deck is None else [x, x_hot_deck]:
        _average_unknown(rows, is_missing, site_indicators)

    preprocessor = Preprocessor(
        site_indicators=site_indicators,
        ratios=ratios,
        steps=[*first_steps, imputer, *last_steps],
        outliers=OutlierDetector(scaler=extent, threshold=threshold),
    )
    is_outlier = (distance > threshold).cpu().numpy()
    return preprocessor, Preprocessed(
        x=x,
        is_missing=is_missing,
        is_outlier=is_outlier,
        landmarks=finish(imputer.donors.to(device)),
        x_hot_deck=x_hot_deck,
    )


def _average_unknown(x: Tensor, is_missing: Tensor, columns: list[int]) -> Tensor:
    """Set the missing cells of some ``columns`` of the scaled ``x`` to 0, in place."""
    if columns:
        x[:, columns] = x[:, columns].masked_fill(is_missing[:, columns], 0)
    return x


def _apply(steps: Sequence[Step], x: Tensor) -> Tensor:
    return reduce(lambda rows, step: step(rows), steps, x)


def _root_mean_square(scaler: Scaler, raw: Tensor) -> Tensor:
    """Each row's distance from the centre, over the columns that it has."""
    return scaler(raw).square_().nanmean(1).sqrt()
