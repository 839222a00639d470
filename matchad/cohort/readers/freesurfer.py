"""The output of FreeSurfer's ``asegstats2table`` and ``aparcstats2table``."""

import re

import pandas as pd

from matchad.cohort.names import DICTIONARY
from matchad.cohort.readers.sheet import Sheet
from matchad.notes import Account

SCAN_ID = "scan id"
_NAMES = DICTIONARY["freesurfer"]
_ASEG = r"(?:Measure:(\w+)|(volume))"
_APARC = r"([lr]h)\.(.+)\.(\w+)"
_REGION = r"[lr]h_.*|(?:Left|Right)-.*|bankssts|entorhinal"


def kind_of(sheet: Sheet) -> str | None:
    """What the table measures, from the cell above its subjects; None for any other file."""
    corner = sheet.columns[0]
    if aseg := re.fullmatch(_ASEG, corner, re.IGNORECASE):
        regions = aseg[1] or any(re.fullmatch(_REGION, name) for name in sheet.columns)
        return f"aseg.{(aseg[1] or aseg[2]).lower()}" if regions else None
    return corner if re.fullmatch(_APARC, corner) else None


def read_freesurfer(sheet: Sheet, account: Account) -> pd.DataFrame:
    """The measures under today's names, after a column ``SCAN_ID``."""
    kind = str(kind_of(sheet))
    cells = sheet.read()
    ids = cells.pop(sheet.columns[0]).str.strip()
    if ids.str.fullmatch(_REGION).any():  # written with --transpose
        cells = cells.set_axis(ids.tolist()).T
        ids = cells.index.to_series()
        places = pd.Index([f"1 of {sheet.name}, under {name}" for name in ids], name="line")
        ids = ids.set_axis(places)
        cells = cells.set_axis(places)
    cells = cells.rename(columns=lambda name: _name(name, kind))
    cells = cells.loc[:, ~cells.columns.duplicated()]

    # A region that is absent for a subject is written as 0. Only a tiny volume can truly be 0.
    zeros = {}
    for name in cells.columns:
        if re.search(_NAMES["never_zero"], name) or not kind.startswith("aseg"):
            absent = cells[name].str.fullmatch(r"\s*0+(?:[.,]0*)?\s*")
            zeros[name] = int(absent.sum())
            cells[name] = cells[name].mask(absent, "")
    account.count_by("zeros", zeros, file=sheet.name)

    ids = ids.str.replace(r"^.*[/\\](?=.)|/$", "", regex=True)
    return pd.concat([ids.rename(SCAN_ID), cells], axis="columns")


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


def _name(column: str, kind: str) -> str:
    """A name that is the same in every release, and differs between hemispheres and measures."""
    for old, new in _NAMES["renamed"].items():
        column = re.sub(old, new, column)
    if re.fullmatch(_NAMES["whole_head"], column) or kind == "aseg.volume":
        return column
    if aparc := re.fullmatch(_APARC, kind):
        side, _, measure = aparc.groups()
        return column if column.startswith(f"{side}_") else f"{side}_{column}_{measure}"
    return f"{column}_{kind.removeprefix('aseg.')}"
