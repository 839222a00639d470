"""What every reader returns: the files joined into one table, with an account of how."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from matchad.cohort.cells import CellError, keys
from matchad.cohort.names import block_of
from matchad.cohort.stages import Label
from matchad.errors import InputError, counted, listing
from matchad.settings import ReadSettings

_COUNT = r"(.*): ([\d,]+)( rows?)?\."


@dataclass
class Account:
    """Whatever was dropped, masked or guessed on the way."""

    notes: list[str] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=dict)
    """Columns, by reason."""

    def leave_out(self, why: str, columns: list[str]) -> None:
        if columns:
            self.left_out[why] = list(dict.fromkeys([*self.left_out.get(why, []), *columns]))

    def count(self, what: str, rows: int | float) -> None:
        """Note a number of rows or cells, unless it is 0."""
        if rows:
            self.notes.append(f"{what}: {int(rows):,}.")

    def count_by(self, what: str, counts: dict[str, int]) -> None:
        """Note a total with its largest parts."""
        parts = sorted(((n, name) for name, n in counts.items() if n), key=lambda part: -part[0])
        if parts:
            detail = listing(f"{name} {n:,}" for n, name in parts)
            self.notes.append(f"{what}: {sum(counts.values()):,} ({detail}).")

    def absorb(self, piece: "Account") -> None:
        """Add the notes on the next piece of a file: counts add up, and the rest is said once."""
        for note in piece.notes:
            count = re.fullmatch(_COUNT, note)
            start = (
                f"{count[1]}: " if count else "Columns: " if note.startswith("Columns: ") else note
            )
            i = next((i for i, old in enumerate(self.notes) if old.startswith(start)), None)
            if i is None:
                self.notes.append(note)
            elif count and (old := re.fullmatch(_COUNT, self.notes[i])):
                total = sum(int(own[2].replace(",", "")) for own in (old, count))
                self.notes[i] = f"{start}{counted(total, 'row') if count[3] else f'{total:,}'}."

    @property
    def sentences(self) -> list[str]:
        columns = [f"Left out, {why}: {listing(names)}." for why, names in self.left_out.items()]
        return self.notes + columns


@dataclass
class Table:
    """One row per subject or visit."""

    keys: pd.DataFrame
    """Text: ``id``, and whichever of ``label``, ``subject`` and ``site`` are known."""
    frame: pd.DataFrame
    """The candidate features, as text or as numbers."""
    blocks: dict[str, str]
    """Each feature's block."""
    settings: ReadSettings
    """The settings with whatever the reader chose filled in, to read further files the same way."""
    account: Account
    assays: dict[str, str] = field(default_factory=dict)
    """For a feature whose scale depends on its assay, the column of ``frame`` that names it."""
    places: dict[str, pd.Series] = field(default_factory=dict)
    """For a column joined from another file, where each of its cells stands in that file."""
    roles: dict[str, str] = field(default_factory=dict)
    """The columns of a plain table from which the ``keys`` came."""
    order: Sequence[Label] = ()
    """Stages that are not text, in their order. It overrides ``settings.stages``."""

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        labels: pd.Series,
        subjects: pd.Series | None = None,
        order: Sequence[Label] = (),
    ) -> "Table":
        """A table of features already in memory. The columns go together by position."""
        roles = pd.DataFrame(
            {"id": np.arange(1, len(frame) + 1).astype(str), "label": labels.array}
        )
        if subjects is not None:
            roles["subject"] = subjects.array
        return cls(
            roles,
            frame,
            {name: block_of(name) for name in frame.columns},
            ReadSettings(),
            Account(),
            order=order,
        )

    @property
    def labels(self) -> pd.Series:
        """The labels, under the name that the user knows; empty if there are none."""
        labels = self.keys.get("label", pd.Series("", self.keys.index))
        return labels.rename(self.settings.label or "label")

    @property
    def people(self) -> np.ndarray:
        """A number from 0 for each row's person. A row without a subject is a person of its own."""
        if "subject" not in self.keys:
            return np.arange(len(self.keys))
        subjects = self.keys["subject"]
        # Compared as text, since 007 and 7 can be different people.
        text = subjects.astype("str").str.strip().str.lower()
        codes = pd.factorize(text.where(keys(subjects).notna()))[0]
        codes[codes < 0] = codes.max() + 1 + np.arange((codes < 0).sum())
        return codes

    def take(self, rows: pd.Series) -> None:
        """Keep only the marked rows."""
        marked = rows.to_numpy()
        self.keys, self.frame = self.keys[marked], self.frame[marked]
        self.places = {name: places[marked] for name, places in self.places.items()}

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
