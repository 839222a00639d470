"""A cohort ready to train on, with an account of whatever was left out or guessed."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from matchad.cohort.cells import keys
from matchad.cohort.columns import type_columns
from matchad.cohort.restated import without_restated
from matchad.cohort.schema import Features, Schema, infer_schema
from matchad.cohort.stages import UNLABELLED, Stages, read_stages
from matchad.cohort.table import Account, Table
from matchad.errors import InputError, counted
from matchad.limits import check_size
from matchad.settings import MIN_SUBJECTS, ReadSettings


@dataclass(frozen=True)
class Cohort:
    """One row per visit, in input order."""

    ids: pd.Series
    schema: Schema
    features: Features
    blocks: dict[str, str]
    stages: Stages
    labels: np.ndarray
    """Each row's position in ``stages``, or ``UNLABELLED``."""
    subjects: np.ndarray
    """A number from 0 for each person; one person's visits share it."""
    sites: np.ndarray | None
    """Each row's position in ``site_names``."""
    site_names: list[str]
    reading: ReadSettings
    account: Account

    def __len__(self) -> int:
        return len(self.labels)

    def subjects_per_stage(self, labels: np.ndarray) -> list[int]:
        """How many people hold each stage in ``labels``."""
        return [len(np.unique(self.subjects[labels == i])) for i in range(len(self.stages))]

    def part(self, rows: np.ndarray, columns: list[str]) -> "Cohort":
        """The marked rows without their labels, with a schema that no other row has shaped."""
        people = pd.factorize(self.subjects[rows])[0]
        frame = self.features.frame.loc[rows, columns]
        schema, features = infer_schema(frame, people, columns, {}, Account())
        return replace(
            self,
            ids=self.ids[rows],
            schema=schema,
            features=features,
            blocks={name: self.blocks[name] for name in schema.columns},
            labels=np.full(len(people), UNLABELLED),
            subjects=people,
            sites=None if self.sites is None else self.sites[rows],
        )


def build_cohort(table: Table) -> Cohort:
    """Check a table's labels, and choose and type its features."""
    check_size("The table", *table.frame.shape)
    account, people = table.account, table.people
    stages, labels = read_stages(table.labels, table.order or table.settings.stages)
    note_blanks(table, labels)
    present = np.unique(labels[labels != UNLABELLED])
    if len(present) == 0:
        raise InputError(f"Column {table.labels.name!r} has no labels. Label at least two stages.")
    if len(present) == 1:
        raise InputError(
            f"Column {table.labels.name!r} has one stage only, {stages.names[present[0]]!r}. "
            "Training takes more than one class. Empty cells and -1 count as unlabelled."
        )
    if len(np.unique(people[labels != UNLABELLED])) < 2:
        raise InputError("All labels belong to one subject. Label at least two.")
    typed = usable_columns(table, stages, labels)
    schema, features = infer_schema(typed, people, list(table.frame.columns), table.assays, account)
    _note_rows(features, account)
    if not stages.ordered:
        account.notes.append(
            "The labels have no known order, so they are treated as unordered classes, with no "
            "severity. To order them, give --stages, mildest first."
        )
    sites, site_names = None, []
    if "site" in table.keys:
        sites = pd.factorize(keys(table.keys["site"]), use_na_sentinel=False)[0]
        firsts = table.keys["site"].iloc[np.unique(sites, return_index=True)[1]]
        site_names = firsts.astype("str").where(keys(firsts).notna(), "(empty)").tolist()
    blocks = {name: table.blocks[name] for name in schema.columns}
    return Cohort(
        table.keys["id"],
        schema,
        features,
        blocks,
        stages,
        labels,
        people,
        sites,
        site_names,
        table.settings,
        account,
    )


def usable_columns(table: Table, stages: Stages, labels: np.ndarray) -> pd.DataFrame:
    """The table's columns as floats or text, less dates, ids and restated diagnoses."""
    assays = list(table.assays.values())
    with table.locating():
        typed = type_columns(
            table.frame.drop(columns=assays), table.settings.categorical, table.account
        )
    if (labels != UNLABELLED).any():
        people = table.people
        typed = without_restated(typed, stages, labels, people, table.settings.keep, table.account)
    return pd.concat([typed, table.frame[assays]], axis="columns")


def note_blanks(table: Table, labels: np.ndarray) -> None:
    """Count the labels, such as ``unknown`` or 99, that were taken to mean none."""
    blanks = keys(table.labels)[labels == UNLABELLED].value_counts()
    table.account.count_by(
        "Labels taken as unlabelled", {str(k): n for k, n in blanks.items() if k != "-1"}
    )


def _note_rows(features: Features, account: Account) -> None:
    if sparse := int(features.mostly_missing.sum()):
        shaping = "" if features.reference.all() else ", and do not shape imputation or scaling"
        account.notes.append(
            f"Over half missing: {counted(sparse, 'row')}. They are flagged{shaping}."
        )
    account.count(
        f"Rows with a category or assay that under {MIN_SUBJECTS} subjects share, taken as missing",
        features.rare.sum(),
    )
    copies = pd.util.hash_pandas_object(features.frame, index=False).duplicated()
    account.count("Rows with the same features as an earlier row", copies.sum())
