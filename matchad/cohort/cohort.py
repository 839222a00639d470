"""A cohort ready to train on, with an account of whatever was left out or guessed."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from matchad.cohort.cells import keys
from matchad.cohort.schema import Features, Schema, infer_schema
from matchad.cohort.stages import UNLABELLED, Label, Stages, read_stages
from matchad.errors import InputError, counted, listing
from matchad.settings import MIN_SUBJECTS


@dataclass(frozen=True)
class Roles:
    """The names of a table's columns that are not features."""

    label: str | None = None
    id: str | None = None
    subject: str | None = None
    site: str | None = None


@dataclass(frozen=True)
class Cohort:
    """One row per visit, in input order."""

    ids: pd.Series
    schema: Schema
    features: Features
    stages: Stages
    labels: np.ndarray
    """Each row's position in ``stages``, or ``UNLABELLED``."""
    subjects: np.ndarray
    """A number from 0 for each person; one person's visits share it."""
    sites: np.ndarray | None
    roles: Roles = field(default_factory=Roles)
    left_out: dict[str, list[str]] = field(default_factory=dict)
    """The columns that are not used, by reason."""
    notes: list[str] = field(default_factory=list)
    """Sentences on whatever else was dropped or guessed."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def account(self) -> list[str]:
        """``left_out`` and ``notes`` as sentences."""
        columns = [f"Left out, {why}: {listing(names)}." for why, names in self.left_out.items()]
        return columns + self.notes

    def subjects_per_stage(self, labels: np.ndarray) -> list[int]:
        """How many people hold each stage in ``labels``."""
        return [len(np.unique(self.subjects[labels == i])) for i in range(len(self.stages))]


def build_cohort(
    table: pd.DataFrame,
    labels: pd.Series,
    *,
    ids: pd.Series | None = None,
    subjects: pd.Series | None = None,
    sites: pd.Series | None = None,
    order: Sequence[Label] = (),
    categorical: Collection[str] = (),
) -> Cohort:
    """Check and type a table of candidate features and the columns that go with it."""
    stages, codes = read_stages(labels, order)
    people = np.arange(len(table)) if subjects is None else number_people(subjects)
    if len(np.unique(people[codes != UNLABELLED])) < 2:
        raise InputError("All labels belong to one subject. Label at least two.")
    schema, features, left_out = infer_schema(table, people, categorical)
    notes = _row_notes(features)
    if not stages.ordered:
        notes.append(
            "The labels have no known order, so they are treated as unordered classes, with no "
            "severity. To order them, give --stages, mildest first."
        )
    site_codes = None if sites is None else pd.factorize(keys(sites), use_na_sentinel=False)[0]
    ids = row_numbers(table) if ids is None else ids
    return Cohort(
        ids, schema, features, stages, codes, people, site_codes, Roles(), left_out, notes
    )


def row_numbers(table: pd.DataFrame) -> pd.Series:
    """Ids for a table that has none, from 1."""
    return pd.Series(np.arange(1, len(table) + 1).astype(str))


def number_people(subjects: pd.Series) -> np.ndarray:
    """Number people from 0. A row without a subject is a person of its own."""
    # Compared as text, since 007 and 7 can be different people.
    codes = pd.factorize(subjects.astype("str").str.strip().where(keys(subjects).notna()))[0]
    codes[codes < 0] = codes.max() + 1 + np.arange((codes < 0).sum())
    return codes


def _row_notes(features: Features) -> list[str]:
    notes = []
    if sparse := int(features.mostly_missing.sum()):
        shaping = "" if features.reference.all() else ", and do not shape imputation or scaling"
        notes.append(f"Over half missing: {counted(sparse, 'row')}. They are flagged{shaping}.")
    if rare := int(features.rare.sum()):
        notes.append(
            f"With a category that under {MIN_SUBJECTS} subjects share: {counted(rare, 'row')}. "
            "It is treated as missing."
        )
    if copies := int(pd.util.hash_pandas_object(features.frame, index=False).duplicated().sum()):
        notes.append(f"With the same features as an earlier row: {counted(copies, 'row')}.")
    return notes
