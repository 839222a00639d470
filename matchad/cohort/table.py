"""What every reader returns: the files joined into one table, with an account of how."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from matchad.cohort.meta import Role
from matchad.cohort.names import block_of
from matchad.cohort.stages import Label
from matchad.cohort.values import CellError, normalise_values
from matchad.errors import InputError
from matchad.notes import Account
from matchad.settings import ReadSettings


@dataclass(kw_only=True)
class Table:
    """The joined files, with one row per subject or visit."""

    meta: pd.DataFrame
    """A column for each ``Role`` that is known, and always ``id``. All but ``time`` are text."""
    frame: pd.DataFrame
    """The candidate features, as text or as numbers."""
    blocks: dict[str, str]
    """Each feature's block."""
    settings: ReadSettings
    """The settings with whatever the reader chose filled in, to read further files the same way."""
    account: Account
    covariates: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Columns of age, sex and head size that lie outside the chosen blocks, as they were read."""
    assays: dict[str, str] = field(default_factory=dict)
    """For a feature whose scale depends on its assay, the column of ``frame`` that names it."""
    places: dict[str, pd.Series] = field(default_factory=dict)
    """For a column joined from another file, where each of its cells stands in that file."""
    roles: dict[str, str] = field(default_factory=dict)
    """The columns of a plain table from which ``meta`` came, by role."""
    order: Sequence[Label] = ()
    """Stages that are not text, in their order. It overrides ``settings.stages``."""

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        labels: pd.Series,
        *,
        order: Sequence[Label] = (),
        **roles: pd.Series,
    ) -> "Table":
        """A table of features already in memory. The columns go together by position."""
        meta = pd.DataFrame({Role.ID: np.arange(1, len(frame) + 1).astype(str)})
        meta = meta.assign(label=labels.array, **{role: roles[role].array for role in roles})
        return cls(
            meta=meta,
            frame=frame,
            blocks={name: block_of(name) for name in frame.columns},
            settings=ReadSettings(),
            account=Account(),
            order=order,
        )

    @property
    def labels(self) -> pd.Series:
        """The labels, under the name that the user knows; empty if there are none."""
        labels = self.meta.get(Role.LABEL, pd.Series("", self.meta.index))
        return labels.rename(self.settings.label or "label")

    @property
    def subjects(self) -> np.ndarray:
        """A number from 0 for each row's subject. A row without one is a subject of its own."""
        if Role.SUBJECT not in self.meta:
            return np.arange(len(self.meta))
        names = self.meta[Role.SUBJECT]
        # Compared as text, since 007 and 7 can be different people.
        text = names.astype("str").str.strip().str.lower()
        codes = pd.factorize(text.where(normalise_values(names).notna()))[0]
        codes[codes < 0] = codes.max() + 1 + np.arange((codes < 0).sum())
        return codes

    def take(self, rows: pd.Series) -> None:
        """Keep only the marked rows."""
        marked = rows.to_numpy()
        self.meta = self.meta[marked]
        self.frame = self.frame[marked]
        self.places = {name: places[marked] for name, places in self.places.items()}
        if not self.covariates.empty:
            self.covariates = self.covariates[marked]

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Make an error about a cell name the file and line that the cell came from."""
        try:
            yield
        except CellError as error:
            if error.column not in self.places:
                raise
            place = f"line {self.places[error.column].iloc[error.row]}"
            raise InputError(error.at(place)) from None
