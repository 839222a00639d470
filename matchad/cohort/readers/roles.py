"""Which columns of a plain table are the label, the id, the subject and the site."""

import re

import pandas as pd

from matchad.cohort.meta import KEY_ROLES
from matchad.cohort.names import DICTIONARY, bare, require, usual
from matchad.cohort.screening import site_columns
from matchad.cohort.subject_keys import SubjectKey, could_be_subjects, find_subject_key
from matchad.cohort.values import normalise_values
from matchad.errors import InputError, listing
from matchad.notes import Account
from matchad.settings import ReadSettings

_USUAL = DICTIONARY["columns"]
_PATTERNS = DICTIONARY["patterns"]


def id_columns(columns: pd.Index) -> list[str]:
    """The columns that could identify a row or a person, likeliest first."""
    by_pattern = [name for name in columns if re.search(_PATTERNS["id"], name)]
    found = dict.fromkeys([*usual([*_USUAL["subject"], *_USUAL["id"]], columns), *by_pattern])
    visits = usual(_USUAL["visit"], columns)
    return [n for n in found if n not in visits and not re.fullmatch(_PATTERNS["site"], bare(n))]


def counts_rows(column: pd.Series) -> bool:
    """Whether the cells are the numbers from 0 or from 1, each once and in any order."""
    cells = set(column.str.strip())
    counter = [str(i) for i in range(len(column) + 1)]
    return cells in (set(counter[:-1]), set(counter[1:]))


def find_roles(cells: pd.DataFrame, settings: ReadSettings, taken: list[str]) -> dict[str, str]:
    """Each role's column. One that the user has ``taken`` is not found as the label or the site."""
    named = {
        role.value: require(name, cells.columns, f"--{role}")
        for role in KEY_ROLES
        if (name := getattr(settings, role))
    }
    free = [name for name in cells.columns if name not in named.values()]
    untaken = [name for name in free if name not in taken]
    labels = usual(_USUAL["label"], untaken)
    sites = site_columns(cells[untaken])
    if len(labels) > 1 and "label" not in named:
        raise InputError(f"Each of {listing(labels)} could be the label. Choose with --label.")

    # Dropping an id or subject column must not undo the grouping of visits.
    ids = id_columns(pd.Index(free))
    subjects = usual(_USUAL["subject"], free)
    plain = usual(_USUAL["id"], free)
    unique = [name for name in [*plain, *ids] if cells[name].is_unique]
    repeated = [name for name in ids if could_be_subjects(cells[name])]
    given = [named[role] for role in ("id", "subject") if role in named]
    found = {
        "label": labels,
        "id": [*unique, *plain, *given, *subjects, *repeated],
        "subject": [*subjects, *(n for n in plain if n not in unique), *repeated, *given, *unique],
        "site": sites,
    }
    roles = {role: names[0] for role, names in found.items() if names} | named
    if list(roles.values()).count(roles.get("label", "")) > 1:
        raise InputError(f"Column {roles['label']!r} cannot be the label and also an id or a site.")
    return roles


def subject_by_structure(
    cells: pd.DataFrame, roles: dict[str, str], keep: list[str]
) -> SubjectKey | None:
    """What groups the rows by subject, unless a column with a subject's usual name does."""
    named = roles.get("subject")
    if named and usual([*_USUAL["subject"], *_USUAL["id"]], [named]) and not cells[named].is_unique:
        return None
    return find_subject_key(cells, excluded=[roles.get("label", ""), *site_columns(cells), *keep])


def read_roles(
    cells: pd.DataFrame,
    roles: dict[str, str],
    *,
    key: SubjectKey | None,
    guess_subjects: bool,
    account: Account,
) -> pd.DataFrame:
    """The ``meta`` of a ``Table``, with a note on where each came from."""
    found = pd.DataFrame(
        {role: cells[name].str.strip() for role, name in roles.items()}, cells.index
    )
    sources = {role.value: repr(roles[role]) for role in KEY_ROLES if role in roles}
    if "id" not in found:
        found["id"] = pd.RangeIndex(1, len(cells) + 1).astype("str")
        sources["id"] = "none, so rows are numbered from 1"
    if key:
        found["subject"] = key.subjects.fillna("")
        sources["subject"] += " less its ending" * key.is_stem + ", found by how it repeats"
    if "subject" in found:
        blank = normalise_values(found["subject"]).isna()
        account.count("no_subject", blank.sum(), column=roles["subject"])
        stems = found["subject"].str.replace(_PATTERNS["visit_suffix"], "", regex=True)
        if guess_subjects and found["subject"].is_unique and could_be_subjects(stems):
            found["subject"] = stems
            sources["subject"] += " less its visit ending"
    if "subject" not in found or found["subject"].is_unique:
        sources["subject"] = "one per row (if people repeat, give --subject)"
    account.note("roles", sources="; ".join(f"{role} {text}" for role, text in sources.items()))
    return found
