"""Wide tables, with one row a person and a column for each visit, reshaped into visits."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from matchad.cohort.names import DICTIONARY, bare, fold, match, usual
from matchad.cohort.values import normalise_values
from matchad.cohort.visits.codes import read_code
from matchad.cohort.visits.column_names import VisitColumn, split_visit
from matchad.notes import Account

VISIT = "visit"
_BASELINE = "baseline"
Layout = dict[str, dict[str, str]]
"""For each measure, its column at each visit."""


def visits_of(columns: Sequence[str], labels: Collection[str]) -> list[VisitColumn]:
    """The columns of the one among ``labels`` that the table has for several visits, if any."""
    parts = [part for name in columns if (part := split_visit(name))]
    for label in labels:
        named = split_visit(label)
        measure = bare(named.measure if named and match([label], columns) else label)
        own = [part for part in parts if bare(part.measure) == measure]
        keys = {read_code(part.visit).key for part in own}
        has_base = any(bare(name) == measure for name in columns) and not _has_first(own)
        # dx1 and dx2 alone may be a first and a second diagnosis.
        others = [p for p in parts if p not in own and read_code(p.visit).key in keys]
        is_told = any(not part.visit.isdigit() for part in own) or len(others) >= len(own)
        if len(keys) + has_base > 1 and is_told:
            return own
    return []


def visits_needed(columns: Sequence[str], needed: Collection[str]) -> list[VisitColumn]:
    """The columns that hold one visit's values of a column that a model needs."""
    found = match(needed, columns)
    wanted = {fold(name) for name in needed}
    parts = [part for name in columns if name not in found.values() and (part := split_visit(name))]
    parts = [part for part in parts if fold(part.measure) in wanted]
    is_lacking = any(not match([part.measure], columns) for part in parts)
    return parts if is_lacking or any(read_code(p.visit).years > 0 for p in parts) else []


def to_long(
    cells: pd.DataFrame, examples: list[VisitColumn], kept: Collection[str], account: Account
) -> pd.DataFrame:
    """A row for each visit that has any value, for visits named as those of the ``examples`` are.

    Other columns, and the ``kept`` ones, hold for all of a person's visits. Age is the first's.
    """
    layout = _layout([name for name in cells.columns if name not in kept], examples)
    if not layout:
        return cells
    names = {read_code(visit).key: visit for columns in layout.values() for visit in columns}
    visits = sorted(names, key=lambda key: read_code(names[key]).order)
    by_visit = [name for columns in layout.values() for name in columns.values()]
    shared = cells.drop(columns=by_visit)
    rows = []
    for key in visits:
        own = {
            measure: cells[column]
            for measure, columns in layout.items()
            for visit, column in columns.items()
            if read_code(visit).key == key
        }
        rows.append(pd.DataFrame(own).assign(**{VISIT: names[key]}))
    person = np.tile(np.arange(len(cells)), len(visits))
    order = person.argsort(stable=True)
    long = pd.concat(rows).iloc[order].fillna("")
    is_seen = pd.Series(False, long.index)
    for measure in layout:
        is_seen |= normalise_values(long[measure]).notna().to_numpy()
    is_first = np.arange(len(long)) % len(visits) == 0
    is_unseen_person = np.bincount(person[order], is_seen)[person[order]] == 0
    is_kept = is_seen.to_numpy() | (is_first & is_unseen_person)
    account.note("reshaped", visits=[names[key] for key in visits], measures=list(layout))
    account.count("empty_visits", (~is_kept).sum())
    whose = person[order][is_kept]
    shared = shared.iloc[whose]
    for name in usual(DICTIONARY["visits"]["current_age"], shared.columns):
        shared[name] = shared[name].mask(pd.Series(whose).duplicated().to_numpy(), "")
    return shared.assign(**{name: long[name].to_numpy()[is_kept] for name in [VISIT, *layout]})


def _has_first(parts: list[VisitColumn]) -> bool:
    """Whether one is the first visit's, so that a column without a visit cannot be."""
    return any(
        read_code(part.visit).years == 0 or read_code(part.visit).key in ("0", "1")
        for part in parts
    )


def _layout(columns: list[str], examples: list[VisitColumn]) -> Layout:
    forms = {part.form for part in examples}
    keys = {read_code(part.visit).key for part in examples}
    spellings: dict[str, str] = {}
    parts: dict[str, list[VisitColumn]] = defaultdict(list)
    for part in filter(None, map(split_visit, columns)):
        is_known = read_code(part.visit).key in keys
        # A bare number is also an item's, or part of a name such as abeta42.
        if (is_known and (part.form in forms or not part.visit.isdigit())) or (
            part.form in forms and not part.visit.isdigit()
        ):
            parts[spellings.setdefault(fold(part.measure), part.measure)].append(part)
    n_numbered = pd.Series(
        [fold(p.measure) for p in filter(None, map(split_visit, columns)) if p.visit.isdigit()]
    ).value_counts()
    layout = {}
    for measure, own in parts.items():
        base = match([measure], columns).get(measure)
        if own[0].visit.isdigit() and (
            len(own) + bool(base) < 2 or n_numbered[fold(measure)] > len(keys) + 2
        ):
            continue
        if base and _has_first(own):
            measure = f"{measure} by visit"
            base = None
        first = "1" if own[0].visit.isdigit() else _BASELINE
        layout[measure] = ({first: base} if base else {}) | {
            part.visit: part.column for part in own
        }
    return layout
