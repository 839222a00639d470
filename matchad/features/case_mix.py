"""Whether new rows' column means are those of some mix of the training cohort's stages.

A sicker, older or all-female cohort moves many columns together, as training showed that it would.
A column in other units, or from another pipeline, moves where no such mix takes it.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy.optimize import linprog
from scipy.special import ndtri
from torch import Tensor

from matchad.chunks import chunk_size
from matchad.features.scale import Scaler
from matchad.settings import MIN_SUBJECTS
from matchad.threads import parallel_map

MAX_ROWS = 2000
"""As many rows give a mean to within a few hundredths of a standard deviation."""
_ENOUGH_SUBJECTS = 8
_MAX_VISITS = 20
_CLIP = 4.0
_COVARIATE_CLIP = 2.0
_EXTRAPOLATION = 1.2  # a cohort may be this much further from the mean than a stage's average
_FALSE_ALARMS = 0.001
_MAX_ROWS_TO_COMPARE = 400
_MAX_COLUMNS_TO_FIT = 500
_BLOCK_ELEMENTS = 2**17


@dataclass(frozen=True, kw_only=True)
class CaseMix:
    """Means of the training cohort, on the ``scaler``'s scale and adjusted for age and sex."""

    scaler: Scaler
    covariates: Tensor
    """The positions of age and sex among the columns, where they are features."""
    slopes: Tensor
    """[n_covariates, d]"""
    mean: Tensor
    """[d]"""
    stage_offsets: Tensor
    """[n_stages, d]: each stage's mean less ``mean``, or 0 if under five subjects would give it."""
    n_subjects: Tensor
    """[d]: how many have each column. It is 0 for a column that is not checked."""
    alike_below: float
    """The distance within which only 2% of pairs of subjects lie."""

    @classmethod
    def of(
        cls, raw: Tensor, proba: Tensor, *, scaler: Scaler, covariates: Tensor, is_checked: Tensor
    ) -> "CaseMix":
        """From one row [n, d] of each subject, and its probabilities [n, n_stages]."""
        scaled = scaler(raw)
        design = _design(scaled, covariates)
        inverse = torch.linalg.pinv(design - design.mean(0))
        summarise = partial(_summarise_columns, design=design, inverse=inverse, proba=proba)
        blocks = scaled.split(chunk_size(len(raw), raw.device, _BLOCK_ELEMENTS), dim=1)
        parts = zip(*parallel_map(summarise, blocks, raw.device), strict=True)
        counts, slopes, mean, offsets = (torch.cat(part, dim=-1) for part in parts)
        distances = _pair_distances(scaled[:_MAX_ROWS_TO_COMPARE].clamp(-_CLIP, _CLIP))
        return cls(
            scaler=scaler,
            covariates=covariates,
            slopes=slopes,
            mean=mean,
            stage_offsets=offsets,
            n_subjects=counts * is_checked,
            alike_below=distances[distances > 0].quantile(0.02).item() if distances.any() else 0,
        )

    def unexplained(self, raw: Tensor) -> np.ndarray:
        """[d]: the shift of new rows [n, d] beyond the best mix and sampling error, in SDs.

        A column that under eight subjects have, here or in training, gets 0.
        """
        x = self.scaler(raw)
        adjusted = _adjusted(x, _design(x, self.covariates), self.slopes)
        # Rows that are much alike may be one subject's visits, and count as one.
        n_alike = (_pair_distances(x) <= self.alike_below).sum(1)
        counts = x.isfinite().sum(0) * (1 / n_alike).mean().clamp_min(1 / _MAX_VISITS)
        is_judged = counts.minimum(self.n_subjects) >= _ENOUGH_SUBJECTS
        unexplained = np.zeros(x.shape[1])
        if is_judged.any():
            mean = adjusted.nanmean(0)
            variance = (adjusted - mean).square().nanmean(0).clamp_min(1)
            standard_error = (variance / counts + 1 / self.n_subjects).sqrt()
            margin = -ndtri(_FALSE_ALARMS / 2 / int(is_judged.sum())) * standard_error
            unexplained[is_judged.numpy()] = _beyond_best_mix(
                (mean - self.mean)[is_judged].numpy(),
                _EXTRAPOLATION * self.stage_offsets[:, is_judged].numpy(),
                margin[is_judged].numpy(),
            )
        return unexplained


def _design(x: Tensor, covariates: Tensor) -> Tensor:
    """Clipped, so that an age far outside the cohort's explains nothing, itself included."""
    return x[:, covariates].nan_to_num().clamp(-_COVARIATE_CLIP, _COVARIATE_CLIP)


def _adjusted(x: Tensor, design: Tensor, slopes: Tensor) -> Tensor:
    return (x - design @ slopes).clamp(-_CLIP, _CLIP)


def _summarise_columns(
    x: Tensor, *, design: Tensor, inverse: Tensor, proba: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The subjects, slopes, mean and stage offsets of each scaled column of ``x`` [n, d].

    ``inverse`` is the pseudo-inverse of the centred ``design``.
    """
    x = x.T.contiguous().T
    is_measured = (~x.isnan()).to(x)
    counts = is_measured.sum(0)
    clipped = x.clamp(-_CLIP, _CLIP)
    centred = (clipped - clipped.nansum(0) / counts).nan_to_num_()
    # Over all rows, a column with gaps would get a slope that is too small by their share.
    slopes = inverse @ centred * (len(x) / counts.clamp_min(1))
    slopes *= counts >= 4 * MIN_SUBJECTS
    adjusted = _adjusted(x, design, slopes)
    mean = adjusted.nansum(0) / counts.clamp_min(1)
    deviations = (adjusted - mean).nan_to_num_()
    offsets = []
    for weights in proba.T.contiguous():
        mass = weights[:, None] * is_measured
        # No subject counts for more than the fifth weightiest.
        mass.clamp_max_(mass.topk(min(MIN_SUBJECTS, len(x)), dim=0).values[-1])
        offsets.append((mass * deviations).sum(0) / mass.sum(0).clamp_min(1e-12))
    return counts, slopes, mean, torch.stack(offsets)


def _pair_distances(x: Tensor) -> Tensor:
    """The mean squared difference between each two of the first rows, over the measured columns."""
    rows = x[:_MAX_ROWS_TO_COMPARE]
    rows = rows[:, rows.isfinite().any(0)]
    rows = (rows - rows.nanmedian(0).values).nan_to_num().clamp(-_CLIP, _CLIP)
    return torch.cdist(rows, rows).square().fill_diagonal_(0) / max(1, rows.shape[1])


def _beyond_best_mix(shift: np.ndarray, offsets: np.ndarray, margin: np.ndarray) -> np.ndarray:
    """How far each ``shift`` [d] lies beyond its ``margin`` around a mix of the ``offsets`` [k, d].

    The mix has weights that sum to at most 1, and the least total excess: a linear program.
    """
    fitted = slice(None, None, 1 + len(shift) // _MAX_COLUMNS_TO_FIT)
    design = offsets.T[fitted]
    n_columns, n_stages = design.shape
    excess = -np.eye(n_columns)
    total = np.r_[np.ones(n_stages), np.zeros(n_columns)]
    solution = linprog(
        1 - total,
        A_ub=np.block([[design, excess], [-design, excess], [total]]),
        b_ub=np.r_[(margin + shift)[fitted], (margin - shift)[fitted], 1],
    )
    return np.asarray(np.abs(shift - solution.x[:n_stages] @ offsets) - margin).clip(0)
