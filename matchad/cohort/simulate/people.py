"""The hidden truth behind a simulated study: people, their visits, and how ill they are at each."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import pandas as pd

from matchad.cohort.readers.dictionary import Entry, items


@dataclass(frozen=True)
class Visits:
    """One entry per visit, sorted by person and date."""

    rng: np.random.Generator
    person: np.ndarray
    number: np.ndarray
    """From 0."""
    date: pd.DatetimeIndex
    age: np.ndarray
    disease: np.ndarray

    def __len__(self) -> int:
        return len(self.person)

    def take(self, rows: np.ndarray, days: int = 0) -> "Visits":
        """Some of the visits, each moved by up to ``days`` as a scan or a sample would be."""
        shift = pd.to_timedelta(self.rng.integers(-days, days + 1, rows.sum()), "D")
        parts = self.person[rows], self.number[rows], self.date[rows] + shift
        return Visits(self.rng, *parts, self.age[rows], self.disease[rows])

    def chance(self, share: float) -> np.ndarray:
        return self.rng.random(len(self)) < share

    def time_invariant(
        self, options: Sequence[object], shares: Sequence[float] | None = None
    ) -> np.ndarray:
        """A trait that each person keeps."""
        return self.rng.choice(np.array(options), self.person.max(initial=0) + 1, p=shares)[
            self.person
        ]

    def stages(self, shares: Sequence[float]) -> np.ndarray:
        """A noisy diagnosis, as positions among stages of about these shares."""
        cuts = [NormalDist(0, 1.2).inv_cdf(share) for share in np.cumsum(shares)[:-1]]
        return np.searchsorted(cuts, self.disease + self.rng.normal(0, 0.65, len(self)))

    def measure(self, typical: float, slope: float, noise: float) -> np.ndarray:
        """A positive quantity whose logarithm moves by ``slope`` per unit of disease."""
        return typical * np.exp(slope * self.disease + self.rng.normal(0, noise, len(self)))

    def score(self, entry: Entry, slope: float) -> np.ndarray:
        """Values that the entry allows, moving by ``slope`` deviations per unit of disease."""
        if ";" in entry.values:
            levels = np.array([float(value) for value in items(entry.values)])
        else:
            low, _, high = entry.values.partition("..")
            levels = np.arange(float(low or 0), float(high or 20) + 1)
        position = 1 / (1 + np.exp(-slope * self.disease - self.rng.normal(0, 0.8, len(self))))
        return levels[(position * len(levels)).astype(int).clip(0, len(levels) - 1)]


def draw_visits(subjects: int, seed: int) -> Visits:
    """One to four yearly visits for each of so many people."""
    rng = np.random.default_rng(seed)
    person = np.arange(subjects).repeat(rng.integers(1, 5, subjects))
    number = np.arange(len(person)) - np.searchsorted(person, person)
    days = rng.integers(0, 4000, subjects)[person] + 365 * number + rng.integers(0, 40, len(person))
    ageing, frailty = rng.normal(size=(2, subjects))[:, person]
    dates = pd.Timestamp("2006-01-01") + pd.to_timedelta(days, "D")
    age = (73 + 7 * ageing).clip(50, 95) + number
    return Visits(
        rng, person, number, dates, age, 0.35 * ageing + 0.9 * frailty + 0.12 * (number - 1)
    )


def atrophy(name: str, markers: Sequence[str], ventricles: Sequence[str]) -> float:
    """The slope of a region: down where its name has a marker, up for a ventricle, else slight."""
    if any(part in name for part in ventricles):
        return 0.08
    return -0.075 if any(part in name for part in markers) else -0.008
