"""Moving a new cohort's columns to where the stored model expects them, given its mix of stages.

A column's mean differs between cohorts because of the site, and because one cohort is sicker.
Centring would remove both. So the mix is estimated first, and only the rest is removed.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from matchad.features import scale
from matchad.features.preprocessor import Preprocessor
from matchad.features.scale import Scaler
from matchad.features.steps import Imputer
from matchad.inference.model import Model
from matchad.prior.pooled import normal_scores
from matchad.settings import MIN_SUBJECTS

_N_MIXES = 4096
_PRIOR_LABELS = 5  # the stored cohort's mix counts as so many local labels
_CHOSEN = 0.05  # the prior probability that the labelled subjects were picked by their stage
_MIN_SITE_VARIANCE = 0.02
_DEGREES_OF_FREEDOM = 4
_ENOUGH_SUBJECTS = 2 * MIN_SUBJECTS
_FALSE_ALARMS = 0.05
_SPREAD_TOLERANCE = 2.0
_CENTRE_TOLERANCE = 4.0  # in standard deviations


class Mix(NamedTuple):
    """The new cohort's shares of the stages."""

    shares: Tensor
    """[n_stages], among all its subjects."""
    labelled: Tensor
    """[n_stages], among those who get a label. They differ if labels were picked by stage."""


class Alignment(NamedTuple):
    """A first step for the preprocessor, and the mix that it assumes."""

    step: Scaler
    mix: Mix
    offset: Tensor
    """[d]: what was taken from each column's mean, in standard deviations."""
    is_beyond_chance: Tensor
    """[d]: whether sampling error would hardly give any of the columns such an offset."""


def stage_shares(model: Model) -> Tensor:
    """[n_stages]: the mix that the model's calibrated probabilities assume."""
    calibration = model.postprocessor.calibration
    if model.domain is None and len(model.landmarks.probabilities):  # format 1 kept no shares
        return calibration(model.landmarks.probabilities.double()).mean(0)
    return calibration(model.postprocessor.class_prior.double())


def stage_means(model: Model) -> Tensor:
    """[n_stages, d], preprocessed. Where they were not stored, the landmarks tell them."""
    if model.domain is not None and len(model.domain.stage_means) == len(model.stages):
        return model.domain.stage_means.double()
    points = _landmarks(model.preprocessor)
    proba = model.postprocessor.calibration(model.classify(points).proba.mean(0))
    return normalize(proba, p=1, dim=0).T @ points


@dataclass(frozen=True, kw_only=True)
class Aligner:
    """What the alignments of all folds share. No local label shapes it."""

    model: Model
    raw: Tensor
    """[m, d]: one row of each subject in a sample, before preprocessing."""
    is_movable: Tensor
    """[d]"""
    seed: int

    def __call__(self, raw: Tensor, labels: Tensor) -> Alignment:
        """Given one labelled row of some subjects."""
        means = self.stage_means
        counts = one_hot(labels, len(means)).sum(0).double()
        mixes = self._mixes(counts)
        is_chosen, posterior = self._posterior(mixes, raw, counts)
        shares = posterior @ mixes
        labelled = torch.lerp(shares, normalize(counts + 0.1, p=1, dim=0), is_chosen)

        offset = (self._mean - shares @ means) * self._is_known
        spread = (mixes - shares).T * posterior @ (mixes - shares)
        noise = self._noise + (means * (spread @ means)).sum(0)
        is_beyond_chance = offset.abs() > -ndtri(_FALSE_ALARMS / 2 / len(offset)) * noise.sqrt()
        signal = self._site_variance + (offset.square() - 4 * noise).clamp_min(0)
        offset = offset * signal / (signal + noise) * self.is_movable
        step = self._step(self._mean - offset)
        return Alignment(step, Mix(shares, labelled), offset, is_beyond_chance)

    @cached_property
    def stage_means(self) -> Tensor:
        return stage_means(self.model)

    @cached_property
    def _is_known(self) -> Tensor:
        """[d]: the columns that enough local subjects have."""
        return self.raw.isfinite().sum(0) >= _ENOUGH_SUBJECTS

    @cached_property
    def _noise(self) -> Tensor:
        """[d]: the sampling variance of a column's mean."""
        return 1 / self.raw.isfinite().sum(0).clamp_min(1).double()

    @cached_property
    def _rescaling(self) -> Scaler:
        """Gives the stored cohort's centre and spread to a column whose spread is far off."""
        stored = self.model.preprocessor.outliers.scaler
        local = scale.extent_scaler(self.raw)
        is_judged = self._is_known & self.is_movable & (stored.gain > 0) & (local.gain > 0)
        ratio = torch.where(is_judged, local.gain / stored.gain, 1).double()
        # A cohort can be narrow or wide by its choice of subjects. Other units move the centre too.
        distance = (local.centre - stored.centre).abs() * local.gain.maximum(stored.gain)
        is_off = (ratio.log().abs() > np.log(_SPREAD_TOLERANCE)) & (distance > _CENTRE_TOLERANCE)
        return Scaler(
            centre=torch.where(is_off, local.centre - stored.centre / ratio, 0),
            gain=torch.where(is_off, ratio, 1),
        )

    @cached_property
    def _mean(self) -> Tensor:
        """[d], on the model's scale."""
        return self._scaled(self._rescaling(self.raw)).nanmean(0).nan_to_num()

    @cached_property
    def _site_variance(self) -> Tensor:
        """The mean squared offset that no mix explains, beyond sampling error."""
        mixes = self._mixes(torch.zeros(len(self.stage_means)))[:256]
        excess = (self._mean - mixes @ self.stage_means).square() - self._noise
        return excess[:, self._is_known].mean(1).nan_to_num().min().clamp_min(0)

    @cached_property
    def _centring(self) -> Scaler:
        return self._step(stage_shares(self.model) @ self.stage_means)

    def _scaled(self, raw: Tensor) -> Tensor:
        """On the model's scale, with the gaps left open. Each column is mapped on its own."""
        for step in self.model.preprocessor.steps:
            raw = raw if isinstance(step, Imputer) else step(raw)
        return raw

    def _step(self, target: Tensor) -> Scaler:
        """The step after which the movable columns have the ``target`` means [d], by bisection."""
        stored = self.model.preprocessor.outliers.scaler
        raw = self._rescaling(self.raw)
        is_moved = self._is_known & self.is_movable & (stored.gain > 0) & (target != self._mean)
        middle = raw.nanmedian(0).values - stored.centre
        width = 4 / stored.gain
        for _ in range(12):
            is_above = self._scaled(raw - middle).nanmean(0) > target
            middle = middle + torch.where(is_above, width, -width)
            width = width / 2
        shift = torch.where(is_moved, middle / self._rescaling.gain, 0)
        return replace(self._rescaling, centre=self._rescaling.centre + shift)

    def _mixes(self, counts: Tensor) -> Tensor:
        """Draws [n, n_stages]: half from the prior, and half given a random sample's ``counts``."""
        rng = np.random.default_rng(self.seed)
        prior = self._concentration
        draws = [rng.dirichlet(alpha.numpy(), _N_MIXES) for alpha in (prior, prior + counts)]
        return torch.from_numpy(np.concatenate(draws))

    @cached_property
    def _concentration(self) -> Tensor:
        return _PRIOR_LABELS * stage_shares(self.model) + 1

    def _posterior(self, mixes: Tensor, raw: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        """The probability that labels were picked by stage, and that of each of the ``mixes``.

        Along the direction in which the stages differ, a mix must explain how the labelled rows
        lie among all rows, and should leave no larger offset than the other directions have.
        """
        shares = stage_shares(self.model)
        targets = normal_scores(shares, self.model.stages.ordered).double()
        centred = (self.stage_means - shares @ self.stage_means) * self._is_known
        axes = centred.T @ (shares[:, None] * targets)
        x = self._scaled(self._centring(self.raw))
        scores = (x - x.nanmean(0)).nan_to_num() @ axes
        precision = torch.linalg.pinv(scores.T @ scores / len(x), rtol=1e-4, hermitian=True)

        def distance(gaps: Tensor) -> Tensor:
            return (gaps @ precision * gaps).sum(1)

        by_stage = self.stage_means @ axes
        labelled = (self._scaled(self._centring(raw)) - x.nanmean(0)).nan_to_num() @ axes
        n = counts.sum().clamp_min(1)
        misfit = n * distance((labelled.sum(0) - counts @ by_stage) / n + mixes @ by_stage)
        variance = self._site_variance + _MIN_SITE_VARIANCE + 1 / len(x)
        offset = distance(self._mean @ axes - mixes @ by_stage) / variance
        tail = (_DEGREES_OF_FREEDOM + axes.shape[1]) * (offset / _DEGREES_OF_FREEDOM).log1p()
        odds = torch.tensor([np.log(_CHOSEN), np.log1p(-_CHOSEN)])
        odds[1] += _log_evidence(self._concentration, counts)
        odds[0] += _log_evidence(torch.full_like(counts, 0.3), counts)
        fit = -(misfit * counts.any() + tail) / 2
        posterior = (odds.repeat_interleave(_N_MIXES) + fit).softmax(0)
        return posterior[:_N_MIXES].sum(), posterior


def _log_evidence(concentration: Tensor, counts: Tensor) -> Tensor:
    """Of labels with these ``counts``, under a Dirichlet prior on their shares."""

    def log_beta(alpha: Tensor) -> Tensor:
        return alpha.lgamma().sum() - alpha.sum().lgamma()

    return log_beta(concentration + counts) - log_beta(concentration)


def _landmarks(preprocessor: Preprocessor) -> Tensor:
    """The imputer's landmarks as preprocessed rows, or else one typical row."""
    position = next(i for i, s in enumerate(preprocessor.steps) if isinstance(s, Imputer))
    imputer = preprocessor.steps[position]
    assert isinstance(imputer, Imputer)
    points = imputer.donors.double()
    for step in preprocessor.steps[position + 1 :]:
        points = step(points)
    return points if len(points) else points.new_zeros(1, points.shape[1])
