"""Stacking and joining plain tables by the id that they share."""

import re

import numpy as np
import pandas as pd

from matchad.cohort.names import DICTIONARY, fold, match
from matchad.cohort.readers.pairing import Part, pair_rows
from matchad.cohort.readers.roles import counts_rows
from matchad.cohort.screening import id_columns
from matchad.cohort.values import normalise_values
from matchad.cohort.visits.timeline import visit_columns
from matchad.errors import InputError, listing
from matchad.notes import Account
from matchad.settings import ReadSettings


def combine(parts: list[Part], named: list[str], settings: ReadSettings, account: Account) -> Part:
    """Stack the parts that are pieces of one table, then join the stacks onto the first.

    The parts need not agree in a column that is dropped.
    """
    stacks: list[list[Part]] = []
    for part in parts:
        stack = next((stack for stack in stacks if _alike(stack[0], part)), None)
        if stack is None:
            stacks.append([part])
        else:
            stack.append(part)
    whole, *others = (_stack(stack, named, account) for stack in stacks)
    for other in others:
        whole = _join(whole, other, named, settings, account)
    return whole


def _alike(a: Part, b: Part) -> bool:
    """Plain tables must have the same columns. FreeSurfer's change a little between releases."""
    ours, theirs = (set(map(fold, part.cells.columns)) for part in (a, b))
    if a.kind is None or a.kind != b.kind:
        return ours == theirs and a.kind == b.kind
    other_scans = not a.cells.iloc[:, 0].isin(b.cells.iloc[:, 0]).any()
    return other_scans or 4 * len(ours & theirs) > 3 * max(len(ours), len(theirs))


def _stack(parts: list[Part], named: list[str], account: Account) -> Part:
    first = parts[0]
    if len(parts) == 1:
        return first
    frames = [p.cells.rename(columns=match(p.cells.columns, first.cells.columns)) for p in parts]
    cells = pd.concat(frames).fillna("")
    columns = [*match(named, cells.columns).values(), *id_columns(cells.columns)]
    columns += [first.record] if first.record else []
    if not columns:
        raise InputError(
            f"{listing(p.name for p in parts)} have the same columns and no id, so they may be "
            "copies. Give one, or add ids."
        )
    columns = list(dict.fromkeys([*columns, *visit_columns(cells.columns)]))
    rows = pd.concat(frame.reindex(columns=columns).drop_duplicates() for frame in frames)
    if (again := rows.duplicated(keep=False)).any():
        twins = rows[again & (rows.iloc[:, 0] == rows[again].iloc[0, 0])]
        raise InputError(
            f"{twins.iloc[0, 0]!r} is on line {twins.index[0]} and line {twins.index[-1]}, so "
            "these look like two releases of one table. Give only one."
            + " If they are two hemispheres, put lh and rh in the files' names."
            * bool(first.kind)
        )
    name = " + ".join(part.name for part in parts)
    account.note("stacked", files=name)
    return Part(name, cells, first.kind, record=first.record)


def _join(
    left: Part, right: Part, named: list[str], settings: ReadSettings, account: Account
) -> Part:
    """Keep every row of both. A column that both have must agree wherever both have a value."""
    pairing = pair_rows(left, right, named, settings.window)
    if pairing.by_date:
        account.note("joined_by_date", file=right.name, window=settings.window)
    i = pairing.left
    j = pairing.right
    index = pd.Index(np.where(i >= 0, left.cells.index[i], right.cells.index[j]), name="line")
    cells = _take(left.cells, i, index)
    more = _take(right.cells, j, index)
    for ours, theirs in pairing.columns.items():
        cells[ours] = cells[ours].mask(i < 0, more.pop(theirs))
    ids = cells[next(iter(pairing.columns))]
    account.note(
        "joined",
        file=right.name,
        keys=[repr(name) for name in pairing.columns.values()],
        both=int(((i >= 0) & (j >= 0)).sum()),
        only=int((i < 0).sum()),
        absent=int((j < 0).sum()),
    )

    source = pd.Series(np.where(j >= 0, right.cells.index[j], ""))
    for ours, theirs in match(cells.columns, more.columns).items():
        mine = normalise_values(cells[ours])
        other = normalise_values(more[theirs])
        clash = mine.notna() & other.notna() & (mine != other)
        if not clash.any() or _may_differ(right, theirs) or match(settings.drop, [ours]):
            cells[ours] = cells[ours].mask(mine.isna(), more.pop(theirs))
        elif left.kind and right.kind:  # one region under two atlases
            more = more.rename(columns={theirs: f"{theirs} ({right.kind})"})
        else:
            row = int(clash.argmax())
            raise InputError(
                f"Column {ours!r} has {cells[ours].iloc[row]!r} for {ids.iloc[row]!r}, but "
                f"{more[theirs].iloc[row]!r} on line {source[row]}. Rename one, or give --drop."
            )
    sources = right.places | {
        name: pd.Series(right.cells.index) for name in more.columns if name not in right.places
    }
    places = {name: lines.iloc[i] for name, lines in left.places.items()}
    places |= {name: lines.iloc[j] for name, lines in sources.items() if name in more}
    record = left.record or (right.record and next(iter(pairing.columns)))
    return Part(left.name, pd.concat([cells, more], axis="columns"), left.kind, places, record)


def _may_differ(part: Part, name: str) -> bool:
    """Dates and row counters are never features, and FreeSurfer's tables round head size apart."""
    repeated = part.kind and re.fullmatch(DICTIONARY["freesurfer"]["whole_head"], name)
    dated = re.search(DICTIONARY["patterns"]["date"], name)
    return bool(repeated or dated or counts_rows(part.cells[name]))


def _take(cells: pd.DataFrame, rows: np.ndarray, index: pd.Index) -> pd.DataFrame:
    """The rows at these positions, and an empty one for -1."""
    return cells.reset_index(drop=True).reindex(rows, fill_value="").set_axis(index)
