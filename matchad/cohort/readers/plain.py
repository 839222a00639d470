"""Tables that follow no dictionary: joined, and screened for what must not be a feature."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from matchad.cohort.cells import ENOUGH_TO_JUDGE
from matchad.cohort.names import DICTIONARY, bare, block_of, require, usual
from matchad.cohort.readers import freesurfer
from matchad.cohort.readers.dictionary import leaks
from matchad.cohort.readers.join import combine
from matchad.cohort.readers.pairing import Part
from matchad.cohort.readers.roles import counts_rows, find_roles, id_columns, read_roles
from matchad.cohort.readers.sheet import UNNAMED, Sheet
from matchad.cohort.table import Account, Table
from matchad.errors import counted
from matchad.settings import ReadSettings

_USUAL, _PATTERNS = DICTIONARY["columns"], DICTIONARY["patterns"]


def read_plain(sheets: Sequence[Sheet], settings: ReadSettings, screen: bool) -> Table:
    """Join the sheets and find the roles. With ``screen``, leave out what must not be a feature."""
    account = Account()
    parts = [_part(sheet, account) for sheet in sheets]
    whole = _combine(parts, settings, account)
    cells = whole.cells
    drop, keep, categorical = (
        [require(name, cells.columns, f"--{option}") for name in getattr(settings, option)]
        for option in ("drop", "keep", "categorical")
    )
    roles = find_roles(cells, settings, taken=[*drop, *keep])
    account.leave_out("by --drop", drop)
    frame = cells.drop(columns=[*roles.values(), *drop])
    scanned = {name for part in parts if part.kind for name in part.cells}
    blocks = {name: "mri" if name in scanned else block_of(name) for name in frame.columns}
    if screen:
        _screen(frame.drop(columns=keep, errors="ignore"), "NACCID" in cells, account)
        leave_out_other_blocks(blocks, settings.features, keep, account)
        frame = frame.drop(
            columns=[name for names in account.left_out.values() for name in names], errors="ignore"
        )

    keyed = read_roles(cells, roles, settings.subject is None, account)
    resolved = roles | {"keep": tuple(keep), "categorical": tuple(categorical)}
    blocks = {name: blocks[name] for name in frame.columns}
    table = Table(
        keyed,
        frame,
        blocks,
        settings.model_copy(update=resolved),
        account,
        places=whole.places,
        roles=roles,
    )
    if settings.visits == "first":
        later = pd.Series(table.people).duplicated()
        account.count("Later rows of a subject, dropped by --visits first", later.sum())
        table.take(~later)
    return table


def leave_out_other_blocks(
    blocks: dict[str, str], chosen: Sequence[str], keep: Sequence[str], account: Account
) -> list[str]:
    """Note and return the columns outside the ``chosen`` blocks, if any are chosen."""
    outside = [n for n, block in blocks.items() if chosen and block not in chosen and n not in keep]
    account.leave_out("as outside the chosen blocks", outside)
    return outside


def _combine(parts: list[Part], settings: ReadSettings, account: Account) -> Part:
    """Join FreeSurfer's tables scan by scan, then all onto the table that has the labels."""
    labels = [settings.label] if settings.label else _USUAL["label"]
    others = [part for part in parts if not part.kind]
    others.sort(key=lambda part: not usual(labels, part.cells.columns))
    named = [name for name in (settings.id, settings.subject) if name]
    if len(others) == len(parts):
        return combine(others, named, account)
    scans = combine([part for part in parts if part.kind], [], account)
    scans.cells = freesurfer.with_subjects(scans.cells)
    whole = combine([*others, scans], named, account)
    # Someone without a scan is known by their own id.
    own = whole.cells[id_columns(whole.cells.columns)].replace("", None)
    for name in own.columns.intersection([freesurfer.SCAN_ID, "subject"]):
        whole.cells[name] = own[name].fillna(own.bfill(axis="columns").iloc[:, 0]).fillna("")
    return whole


def _part(sheet: Sheet, account: Account) -> Part:
    kind = freesurfer.kind_of(sheet)
    cells = freesurfer.read_freesurfer(sheet, account) if kind else sheet.read()
    account.notes += [f"Read {sheet.name}: {counted(len(cells), 'row')}.", *sheet.notes]
    corner = cells.columns[0]
    row_names = corner.startswith(UNNAMED) and not counts_rows(cells[corner])  # from pandas or R
    if row_names and not id_columns(cells.columns):
        cells = cells.rename(columns={corner: "id"})
    unnamed = [name for name in cells.columns if name.startswith(UNNAMED)]
    account.leave_out("for want of a header", unnamed)
    if "participant_id" in cells:  # BIDS caps ages, to keep the oldest anonymous
        for name in usual(["age"], cells.columns):
            account.count(
                "Ages of 89+ taken as 89", cells[name].str.contains("89+", regex=False).sum()
            )
            cells[name] = cells[name].str.replace("89+", "89")
    return Part(sheet.name, cells.drop(columns=unnamed), kind)


def _screen(frame: pd.DataFrame, from_nacc: bool, account: Account) -> None:
    """Leave out columns by their names, and row numbers by their values. No label is looked at."""
    names = list(frame.columns)
    # NACC's shorter names, such as PCA or CORT, mean other things in other tables.
    known = [
        n for n in names if bare(n) in leaks() and (from_nacc or re.search(_PATTERNS["study"], n))
    ]
    diagnoses = [name for name in names if re.search(_PATTERNS["diagnosis"], name)]
    ids = [*id_columns(frame.columns), *usual([*_USUAL["row"], *_USUAL["visit"], "site_id"], names)]
    counters = [name for name in names if _identifies(frame[name])]
    reasons = {
        "as another diagnosis": [*usual(_USUAL["label"], names), *diagnoses, *known],
        "as ids or row numbers": [*ids, *counters],
        "as dates": [name for name in names if re.search(_PATTERNS["date"], name)],
    }
    for why, columns in reasons.items():
        account.leave_out(f"{why} (--keep restores)", columns)


def _identifies(column: pd.Series) -> bool:
    """Whether whole numbers count the rows, or are too long to be anything but ids or dates."""
    if len(column) < ENOUGH_TO_JUDGE or not column.iloc[0].strip().isdecimal():
        return False
    digits = column.str.strip()
    if not digits.str.fullmatch("[0-9]{1,18}").all():
        return False
    numbers = np.sort(digits.astype("int64"))
    consecutive = (np.diff(numbers) == 1).all() and not 1 < numbers[0] <= 100  # those may be ages
    return bool(consecutive or (numbers[0] >= 10**7 and digits.str.len().nunique() == 1))
