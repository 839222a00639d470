"""The output of FreeSurfer's ``asegstats2table`` and ``aparcstats2table``."""

import re
from collections.abc import Collection

import pandas as pd

from matchad.cohort.names import DICTIONARY
from matchad.cohort.readers.sheet import Sheet
from matchad.errors import InputError
from matchad.notes import Account

SCAN_ID = "scan id"
_NAMES = DICTIONARY["freesurfer"]
_ASEG = r"(?:Measure:(\w+)|(volume))"
_ZERO = r"\s*(?:0+(?:[.,]0*)?)\s*"
_APARC = r"([lr]h)\.(.+)\.(\w+)"
_REGION = _NAMES["region"]
_SIDE = r"(?i)(?<![a-z])(?:(lh|left)|rh|right)(?![a-z])"


def kind_of(sheet: Sheet) -> str | None:
    """What the table measures, from the cell above its subjects; None for any other file."""
    corner = sheet.columns[0]
    if aseg := re.fullmatch(_ASEG, corner, re.IGNORECASE):
        regions = aseg[1] or any(re.fullmatch(_REGION, name) for name in sheet.columns)
        return f"aseg.{(aseg[1] or aseg[2]).lower()}" if regions else None
    return corner if re.fullmatch(_APARC, corner) else None


def read_freesurfer(
    sheet: Sheet, needed: Collection[str], account: Account
) -> tuple[pd.DataFrame, str]:
    """The measures under today's names, after a column ``SCAN_ID``; and what they measure.

    Subfields and nuclei get their side from the file's name, unless they are ``needed`` without.
    """
    kind = str(kind_of(sheet))
    cells = sheet.read()
    ids = cells.pop(sheet.columns[0]).str.strip()
    if any(re.fullmatch(_REGION, name) for name in ids.head(1000)):  # written with --transpose
        cells = cells.set_axis(ids.tolist()).T
        ids = cells.index.to_series()
        places = pd.Index([f"1 of {sheet.name}, under {name}" for name in ids], name="line")
        ids = ids.set_axis(places)
        cells = cells.set_axis(places)
    side = _side(sheet, cells.columns) if kind.startswith("aseg") else None
    names = [_name(name, kind) for name in cells.columns]
    if side and not any(name in needed and not _is_whole_head(name) for name in names):
        names = [name if _is_whole_head(name) else f"{side}_{name}" for name in names]
        kind = f"{kind}.{side}"
    cells = _merged(cells, names)

    # A region that is absent for a subject is written as 0. Only a tiny volume can truly be 0.
    zeros = {}
    for name in cells.columns:
        if not (kind.startswith("aseg.volume") and re.search(_NAMES["may_be_zero"], name)):
            absent = cells[name].str.fullmatch(_ZERO)
            zeros[name] = int(absent.sum())
            cells[name] = cells[name].mask(absent, "")
    account.count_by("zeros", zeros, file=sheet.name)

    ids = ids.str.replace(r"^.*[/\\](?=.)|/$", "", regex=True)
    return pd.concat([ids.rename(SCAN_ID), cells], axis="columns"), kind


def refuse_row_numbers(name: str, cells: pd.DataFrame) -> None:
    """Under ``--inputs``, FreeSurfer numbers the rows, and a join would pair the wrong people."""
    if cells[SCAN_ID].tolist() == [str(i) for i in range(len(cells))]:
        raise InputError(
            f"{name} numbers its rows from 0 where the subjects' names belong, as a table made "
            "with --inputs does. Make it again with --subjects, or write the names in."
        )


def with_subjects(cells: pd.DataFrame) -> pd.DataFrame:
    """Add ``subject`` and ``session`` where the scans' ids hold them."""
    scans = cells[SCAN_ID]
    subjects = scans.str.replace(r"^.*\.long\.", "", regex=True).str.replace(
        r"^(sub-[^_]+)_ses-.*", r"\1", regex=True
    )
    sessions = scans.str.extract(r"_ses-([a-zA-Z0-9]+)")[0]
    found = {} if subjects.equals(scans) else {"subject": subjects}
    found |= {} if sessions.isna().all() else {"session": sessions.fillna("")}
    return pd.concat([cells, pd.DataFrame(found, cells.index)], axis="columns")


def _is_whole_head(name: str) -> bool:
    return bool(re.fullmatch(_NAMES["whole_head"], name))


def _side(sheet: Sheet, columns: pd.Index) -> str | None:
    """``lh`` or ``rh``, if the file's name has a side and its columns have none."""
    sides = {"lh" if found[1] else "rh" for found in re.finditer(_SIDE, sheet.name)}
    return (
        sides.pop() if len(sides) == 1 and not any(re.search(_SIDE, n) for n in columns) else None
    )


def _merged(cells: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Under the new ``names``. A table of several releases has 0 under the name that one lacks."""
    columns: dict[str, pd.Series] = {}
    for name, (_, column) in zip(names, cells.items(), strict=True):
        earlier = columns.get(name)
        columns[name] = (
            column if earlier is None else earlier.mask(earlier.str.fullmatch(_ZERO), column)
        )
    return pd.DataFrame(columns)


def _name(column: str, kind: str) -> str:
    """A name that is the same in every release, and differs between hemispheres and measures."""
    for old, new in _NAMES["renamed"].items():
        column = re.sub(old, new, column)
    if _is_whole_head(column) or kind == "aseg.volume":
        return column
    if aparc := re.fullmatch(_APARC, kind):
        side, _, measure = aparc.groups()
        return column if column.startswith(f"{side}_") else f"{side}_{column}_{measure}"
    return f"{column}_{kind.removeprefix('aseg.')}"
