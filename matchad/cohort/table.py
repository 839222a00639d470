"""A plain table on disk into a ``Cohort``: which column is the label, the id or a group."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from matchad.cohort.cohort import Cohort, build_cohort, number_people
from matchad.cohort.delimited import read_delimited
from matchad.cohort.names import DATA, DICTIONARY, require, usual
from matchad.errors import InputError, listing
from matchad.files import existing
from matchad.settings import DataSettings

EXAMPLE = Path(str(DATA / "craig_schapiro.csv"))
_USUAL = DICTIONARY["columns"]


def find_table(paths: Sequence[Path]) -> Path:
    """The one table that ``paths`` hold; the built-in cohort if there are no paths."""
    tables = []
    for path in map(existing, paths or [EXAMPLE]):
        tables += sorted(path.glob("*.[cCtT][sS][vV]")) if path.is_dir() else [path]
    if not tables:
        raise InputError(f"There is no CSV or TSV file in {listing(paths)}.")
    if len(tables) > 1:
        raise InputError(f"Give one table, with all its columns joined, not {listing(tables)}.")
    return tables[0]


def find_column(table: pd.DataFrame, role: str, named: str | None) -> str | None:
    """The column that the user named for a role, or else the one with a usual name for it."""
    if named is not None:
        return require(named, table.columns, f"--{role}")
    return next(iter(usual(_USUAL[role], table.columns)), None)


def read_cohort(settings: DataSettings) -> Cohort:
    """Read the table that ``settings`` name."""
    table, notes = read_delimited(find_table(settings.data))
    drop, keep, categorical = (
        [require(name, table.columns, f"--{option}") for name in getattr(settings, option)]
        for option in ("drop", "keep", "categorical")
    )
    label = _find_label(table.drop(columns=drop) if settings.label is None else table, settings)
    free = table.drop(columns=[label, *drop, *keep])
    subject, site, id_ = (
        find_column(free if named is None else table, role, named)
        for role, named in [
            ("subject", settings.subject),
            ("site", settings.site),
            ("id", settings.id),
        ]
    )
    if label in (subject, site, id_):
        raise InputError(f"Column {label!r} cannot be the label and also an id, subject or site.")
    id_, subject = id_ or subject, subject or id_
    rest = free.drop(columns=[name for name in (subject, site, id_) if name], errors="ignore")
    suspect = {
        "another diagnosis": usual(_USUAL["label"], rest.columns),
        "ids or row numbers": [
            *usual([*_USUAL["id"], *_USUAL["subject"], *_USUAL["row"]], rest.columns),
            *(name for name in rest.columns if name.startswith("(unnamed column")),
        ],
    }
    unused = {name for names in suspect.values() for name in names} | {
        *drop,
        label,
        subject,
        site,
        id_,
    }
    for why, names in suspect.items():
        if names:
            notes.append(f"Left out as {why}: {listing(names)}. --keep restores a column.")
    if drop:
        notes.append(f"Left out by --drop: {listing(drop)}.")
    if subject and number_people(table[subject]).max() + 1 < len(table):
        notes.append(f"Rows with the same {subject!r} are one subject, and stay in one fold.")
    return build_cohort(
        table[[name for name in table.columns if name not in unused]],
        table[label],
        ids=table[id_].str.strip() if id_ else None,
        subjects=table[subject] if subject else None,
        sites=table[site] if site else None,
        order=settings.stages,
        categorical=[name for name in categorical if name not in unused],
        notes=notes,
    )


def _find_label(table: pd.DataFrame, settings: DataSettings) -> str:
    if settings.label is not None:
        return require(settings.label, table.columns, "--label")
    candidates = usual(_USUAL["label"], table.columns)
    if len(candidates) > 1:
        raise InputError(f"Each of {listing(candidates)} could be the label. Choose with --label.")
    if not candidates:
        raise InputError(
            f"No column is named {', '.join(_USUAL['label'][:-1])} or {_USUAL['label'][-1]}. Name "
            f"the column of stages with --label. The columns are {listing(table.columns, 12)}."
        )
    return candidates[0]
