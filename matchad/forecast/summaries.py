"""What is known of a person at a visit. Nothing here reads a later visit."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from matchad.nn.visit_graph import NONE, History

_MEMORY = 8  # visits, and diagnoses
_FADING = 2  # in typical gaps between visits


class Observations(NamedTuple):
    """Each visit's own values."""

    x: np.ndarray
    """[n, d]: the preprocessed features."""
    is_missing: np.ndarray
    """[n, d]: those that were imputed."""
    proba: np.ndarray
    """[n, n_stages]: from the features alone, by a model that never saw the person's diagnoses."""
    reliability: np.ndarray
    """[n]"""


class Summaries(NamedTuple):
    """A row for each starting visit."""

    x: np.ndarray
    """The last measured value of each feature."""
    change: np.ndarray
    """``x`` less its mean over the recent visits."""
    severity: np.ndarray
    """On a probit scale, pooled with that of recent visits."""
    severity_change: np.ndarray
    time: np.ndarray
    stage: np.ndarray
    """The last diagnosis, or -1."""
    stage_age: np.ndarray
    """The time since that diagnosis."""
    past_stages: np.ndarray
    """[n, n_stages]: the shares of the recent diagnoses."""

    def take(self, rows: np.ndarray) -> "Summaries":
        """For some of the rows."""
        return Summaries(*(values[rows] for values in self))


def summarise(seen: Observations, history: History, starts: np.ndarray) -> Summaries:
    """The summaries at the rows ``starts``, from each one and its person's earlier visits."""
    rows = history.by_time
    position = rows.argsort()[starts]
    recent = _earlier(history, starts, rows, position)
    diagnosed = np.flatnonzero(history.labels[rows] != NONE)
    last = np.searchsorted(diagnosed, position, "right") - 1
    diagnoses = _earlier(history, starts, rows[diagnosed], last)

    x = seen.x[starts].astype(float)
    is_open = seen.is_missing[starts].copy()
    total = np.where(is_open, 0, x)
    count = (~is_open).astype(float)
    for earlier in recent.T[1:]:
        is_measured = ~seen.is_missing[earlier] & (earlier != NONE)[:, None]
        values = np.where(is_measured, seen.x[earlier], 0)
        x = np.where(is_open & is_measured, values, x)
        is_open &= ~is_measured
        total += values
        count += is_measured
    change = np.where(count > 0, x - total / count.clip(1), 0)

    below = seen.proba[recent].cumsum(2)[..., :-1].clip(1e-4, 1 - 1e-4)
    severity = np.where(recent == NONE, 0, -ndtri(below).mean(2))
    weights = _weights(history, starts, recent) * seen.reliability[recent]
    weights /= weights.sum(1, keepdims=True)
    pooled = (weights * severity).sum(1)

    stage = np.where(diagnoses == NONE, NONE, history.labels[diagnoses])
    indicators = stage[..., None] == np.arange(seen.proba.shape[1])
    shares = _weights(history, diagnoses[:, 0], diagnoses)
    shares /= shares.sum(1, keepdims=True).clip(1e-300)
    time = history.time[starts]
    return Summaries(
        x=x,
        change=change,
        severity=pooled,
        severity_change=seen.reliability[starts] * (severity[:, 0] - pooled),
        time=time,
        stage=stage[:, 0],
        stage_age=np.where(stage[:, 0] == NONE, 0, time - history.time[diagnoses[:, 0]]),
        past_stages=(shares[..., None] * indicators).sum(1),
    )


def _earlier(
    history: History, starts: np.ndarray, candidates: np.ndarray, last: np.ndarray
) -> np.ndarray:
    """[n, _MEMORY]: the ``candidates`` from place ``last`` back, while they are the person's."""
    places = last[:, None] - np.arange(_MEMORY)
    rows = np.append(candidates, NONE)[places.clip(NONE)]
    is_own = (rows != NONE) & (history.people[rows] == history.people[starts, None])
    return np.where(is_own, rows, NONE)


def _weights(history: History, starts: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    elapsed = np.where(earlier == NONE, np.inf, history.time[starts, None] - history.time[earlier])
    return np.asarray(np.exp(-elapsed / _FADING))
