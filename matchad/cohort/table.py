"""A plain table on disk into a ``Cohort``: which column is the label, the id or a group."""

import re
from collections.abc import Sequence
from dataclasses import astuple, replace
from itertools import chain
from pathlib import Path

import pandas as pd

from matchad.cohort.cohort import Cohort, Roles, build_cohort
from matchad.cohort.delimited import UNNAMED, read_delimited
from matchad.cohort.names import DATA, DICTIONARY, require, usual
from matchad.errors import InputError, listing
from matchad.files import existing
from matchad.settings import DataSettings

EXAMPLE = Path(str(DATA / "craig_schapiro.csv"))
# A date can be saved as a plain number of days, so only its name gives it away.
_DATE_NAME = r"(?i:(?<![a-z])|exam|visit|scan|birth|vis)(?i:date)(?![a-z])|(?<=[a-z])Date(?![a-z])"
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
    roles = _find_roles(table, settings, taken=[*drop, *keep])
    spoken_for = {*astuple(roles), *drop, *keep}
    rest = [name for name in table.columns if name not in spoken_for]
    unnamed = [name for name in rest if name.startswith(UNNAMED)]
    ids = usual([*_USUAL["id"], *_USUAL["subject"], *_USUAL["row"]], rest)
    left_out = {
        "by --drop": drop,
        "as another diagnosis (--keep restores)": usual(_USUAL["label"], rest),
        "as ids or row numbers (--keep restores)": ids,
        "as dates (--keep restores)": [name for name in rest if re.search(_DATE_NAME, name)],
        "for want of a header": unnamed,
    }
    unused = {*astuple(roles), *chain(*left_out.values())}
    cohort = build_cohort(
        table[[name for name in table.columns if name not in unused]],
        table[roles.label],
        ids=table[roles.id].str.strip() if roles.id else None,
        subjects=table[roles.subject] if roles.subject else None,
        sites=table[roles.site] if roles.site else None,
        order=settings.stages,
        categorical=[name for name in categorical if name not in unused],
    )
    if cohort.subjects.max() + 1 < len(cohort):
        notes.append(f"Rows with the same {roles.subject!r} are one subject, and stay in one fold.")
    left_out = {why: names for why, names in left_out.items() if names} | cohort.left_out
    return replace(cohort, roles=roles, left_out=left_out, notes=notes + cohort.notes)


def _find_roles(table: pd.DataFrame, settings: DataSettings, taken: list[str]) -> Roles:
    """Only a column that the user has not ``taken`` for something else gets a role by its name."""
    label = _find_label(table.drop(columns=taken) if settings.label is None else table, settings)
    # Dropping an id or subject column must not undo the grouping of visits.
    subject, id_ = (
        find_column(table if named else table.drop(columns=label), role, named)
        for role, named in [("subject", settings.subject), ("id", settings.id)]
    )
    free = table if settings.site else table.drop(columns=[label, *taken])
    site = find_column(free, "site", settings.site)
    if label in (subject, site, id_):
        raise InputError(f"Column {label!r} cannot be the label and also an id, subject or site.")
    if subject is None and settings.id:  # a visit's id was named, so "id" may be the person's
        subject = find_column(table.drop(columns=label), "id", None)
    return Roles(label, id_ or subject, subject or id_, site)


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
