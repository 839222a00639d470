"""Tables that follow no dictionary: joined, and screened for what must not be a feature."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from matchad.cohort.meta import covariate_columns
from matchad.cohort.missing_codes import MissingCodes
from matchad.cohort.names import DICTIONARY, bare, block_of, match, require, usual
from matchad.cohort.readers import freesurfer
from matchad.cohort.readers.dictionary import leaks
from matchad.cohort.readers.join import combine
from matchad.cohort.readers.pairing import Part
from matchad.cohort.readers.roles import (
    counts_rows,
    find_roles,
    id_columns,
    read_roles,
    subject_by_structure,
)
from matchad.cohort.readers.sheet import UNNAMED, Sheet
from matchad.cohort.screening import site_columns
from matchad.cohort.table import Table
from matchad.cohort.values import ENOUGH_TO_JUDGE
from matchad.notes import Account
from matchad.settings import ReadSettings

_USUAL = DICTIONARY["columns"]
_PATTERNS = DICTIONARY["patterns"]


def read_plain(
    sheets: Sequence[Sheet], settings: ReadSettings, needed: Collection[str] | None
) -> Table:
    """Join the sheets and find the roles, for a model with the ``needed`` columns.

    For training, which needs none yet, whatever must not be a feature is left out.
    """
    account = Account()
    parts = [_part(sheet, account) for sheet in sheets]
    whole = _combine(parts, settings, account)
    cells = whole.cells
    drop, keep, categorical = (
        [require(name, cells.columns, f"--{option}") for name in getattr(settings, option)]
        for option in ("drop", "keep", "categorical")
    )
    features = list(match(needed or (), cells.columns).values())
    roles = find_roles(cells, settings, taken=[*drop, *keep, *features])
    key = None
    if settings.subject is None and (needed is None or settings.visits == "first"):
        key = subject_by_structure(cells, roles, [*keep, *features])
    if key:
        roles["subject"] = key.column
    account.leave_out("dropped", drop)
    frame = cells.drop(columns=[*roles.values(), *drop])
    scanned = {name for part in parts if part.kind for name in part.cells}
    blocks = {name: "mri" if name in scanned else block_of(name) for name in frame.columns}
    outside = []
    if needed is None:
        screened = _screen(frame.drop(columns=keep, errors="ignore"), "NACCID" in cells, account)
        outside = leave_out_other_blocks(blocks, settings.features, keep, account)
        frame = frame.drop(columns=[*screened, *outside])

    # The codes of a column that is left out, or that new files lack, have nothing to mask.
    known = MissingCodes().plus(settings.missing if needed is None else (), cells.columns)
    used = {*frame.columns, *covariate_columns(outside).values(), roles.get("label")}
    by_column = {name: codes for name, codes in known.by_column.items() if name in used}
    resolved = roles | {
        "keep": tuple(keep),
        "categorical": tuple(categorical),
        "missing": replace(known, by_column=by_column).entries,
    }
    table = Table(
        meta=read_roles(
            cells, roles, key=key, guess_subjects=settings.subject is None, account=account
        ),
        frame=frame,
        blocks={name: blocks[name] for name in frame.columns},
        settings=settings.model_copy(update=resolved),
        account=account,
        covariates=cells[list(covariate_columns(outside).values())],
        places=whole.places,
        roles=roles,
    )
    table.subjects_given = bool(settings.subject) or table.subjects.max() + 1 < len(cells)
    if settings.visits == "first":
        later = pd.Series(table.subjects).duplicated()
        account.count("later_rows", later.sum())
        table.take(~later)
    return table


def leave_out_other_blocks(
    blocks: dict[str, str], chosen: Sequence[str], keep: Sequence[str], account: Account
) -> list[str]:
    """Note and return the columns outside the ``chosen`` blocks, if any are chosen."""
    outside = [n for n, block in blocks.items() if chosen and block not in chosen and n not in keep]
    account.leave_out("other_blocks", outside)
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
    ids = whole.cells[id_columns(whole.cells.columns)].replace("", None)
    for name in ids.columns.intersection([freesurfer.SCAN_ID, "subject"]):
        whole.cells[name] = ids[name].fillna(ids.bfill(axis="columns").iloc[:, 0]).fillna("")
    return whole


def _part(sheet: Sheet, account: Account) -> Part:
    kind = freesurfer.kind_of(sheet)
    cells = freesurfer.read_freesurfer(sheet, account) if kind else sheet.read()
    account.count("read", len(cells), file=sheet.name)
    account.add(*sheet.notes)
    corner = cells.columns[0]
    row_names = corner.startswith(UNNAMED) and not counts_rows(cells[corner])  # from pandas or R
    if row_names and not id_columns(cells.columns):
        cells = cells.rename(columns={corner: "id"})
    unnamed = [name for name in cells.columns if name.startswith(UNNAMED)]
    account.leave_out("no_header", unnamed)
    if "participant_id" in cells:  # BIDS caps ages, to keep the oldest anonymous
        for name in usual(["age"], cells.columns):
            account.count("capped_ages", cells[name].str.contains("89+", regex=False).sum())
            cells[name] = cells[name].str.replace("89+", "89")
    return Part(sheet.name, cells.drop(columns=unnamed), kind)


def _screen(frame: pd.DataFrame, from_nacc: bool, account: Account) -> list[str]:
    """The columns to leave out by name, and row numbers by their values. No label is used."""
    names = list(frame.columns)
    # NACC's shorter names, such as PCA or CORT, mean other things in other tables.
    known = [
        n for n in names if bare(n) in leaks() and (from_nacc or re.search(_PATTERNS["study"], n))
    ]
    diagnoses = [name for name in names if re.search(_PATTERNS["diagnosis"], name)]
    ids = [*id_columns(frame.columns), *usual([*_USUAL["row"], *_USUAL["visit"]], names)]
    counters = [name for name in names if _identifies(frame[name])]
    reasons = {
        "named_diagnosis": [*usual(_USUAL["label"], names), *diagnoses, *known],
        "named_id": [*ids, *counters],
        "named_site": site_columns(frame),
        "named_date": [name for name in names if re.search(_PATTERNS["date"], name)],
    }
    for code, columns in reasons.items():
        account.leave_out(code, columns)
    return [name for columns in reasons.values() for name in columns]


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
