"""Telling which of ADNI's tables a file is. Many share a column with one that matchad reads."""

import re
import tomllib
from collections.abc import Sequence
from enum import IntEnum
from functools import cache

from matchad.cohort.names import DATA, bare
from matchad.cohort.readers.dictionary import Header, dictionary, items
from matchad.cohort.readers.sheet import Sheet

_RULES = tomllib.loads((DATA / "adni_tables.toml").read_text(encoding="utf-8"))
KINDS = _RULES["kinds"]
LABELLED = ("merge", "diagnosis")
_WORDS = {"cn": "normal", "nl": "normal", "mci": "mci", "dementia": "dementia", "ad": "dementia"}
_CURRENT = {"1": "normal", "2": "mci", "3": "dementia"} | _WORDS
_CHANGES = {"normal": "179", "mci": "248", "dementia": "356"}
DIAGNOSES = {
    "DIAGNOSIS": _CURRENT,
    "DXCHANGE": {code: stage for stage, codes in _CHANGES.items() for code in codes} | _WORDS,
    "DXCURREN": _CURRENT,
    "DX": _WORDS,
}
_STUDY_MARKS = (
    "VISCODE",
    "VISCODE2",
    "PHASE",
    "COLPROT",
    "ORIGPROT",
    "PTGENDER",
    "GENOTYPE",
    "APGEN1",
    "DXCHANGE",
    "DXCURREN",
    "DX_bl",
)
_IN_VERSIONS = ("freesurfer", "csf", "nfl")  # several tables of these kinds are not releases of one
_VERSION = r"UCSFFSX\d*(?:_ADNI1_3T)?|UPENNBIOMK\w*|ELECSYS|BLENNOWPLASMANFL(?:LONG)?"
_RELEASE = r"[_ -](?:\d\d_\d\d_\d\d|\d\d?[A-Z]{3}\d{4}|\d{4}-?\d\d-?\d\d)| ?\(\d+\)"
_SEVERAL = 4


class _Evidence(IntEnum):
    """How well a file fits a kind of table."""

    NONE = 0
    SHARED_COLUMN = 1
    SEVERAL_COLUMNS = 2
    NAME_OR_MOST_COLUMNS = 3


def is_adni(sheet: Sheet) -> bool:
    """Whether the file is keyed as ADNI's are."""
    header = Header(sheet.columns)
    return bool(header.find("RID", "PTID") and header.find(*_STUDY_MARKS))


def kind_of(sheet: Sheet) -> str | None:
    """The key in ``KINDS`` that the file fits best, if it fits any."""
    if not is_adni(sheet):
        return None
    fits = {kind: _fit(sheet, kind) for kind in KINDS}
    best = max(fits, key=fits.__getitem__)
    return best if fits[best][0] else None


def table_name(sheet: Sheet) -> str:
    """The table in a file's name, such as ``UCSFFSX7``. Only the name tells versions apart."""
    name = re.search(_VERSION, re.sub(_RELEASE, "", sheet.name.upper()))
    return name[0] if name else "unnamed"


def identity(sheet: Sheet, kind: str) -> str:
    """What the releases of one table have in common."""
    return f"{kind} {table_name(sheet)}" if kind in _IN_VERSIONS else kind


def assay_of(sheet: Sheet) -> str:
    """The assay of a CSF table, or the table's name where that is not known."""
    name = table_name(sheet)
    if "ELECSYS" in name or "ABETA42" in Header(sheet.columns):
        return "Elecsys"
    return "AlzBio3" if name == "UPENNBIOMK_MASTER" else name


def without_lookalikes(tables: Sequence[tuple[str, Sheet]]) -> list[tuple[str, Sheet]]:
    """The kinds and files, less those that only resemble a table and are not needed as it."""
    evidence = [_fit(sheet, kind)[0] for kind, sheet in tables]
    rated = list(zip(tables, evidence, strict=True))
    has_elecsys = any("ELECSYS" in table_name(sheet) for _, sheet in tables)
    genuine = []
    for (kind, sheet), own in rated:
        if own > _Evidence.SHARED_COLUMN:
            rivals = [fit for (other, _), fit in rated if other == kind]
        elif kind in LABELLED:
            rivals = [fit for (other, _), fit in rated if other in LABELLED]
        else:
            rivals = evidence
        unnamed_assay = kind == "csf" and table_name(sheet) == "unnamed"
        if unnamed_assay and has_elecsys and assay_of(sheet) == "Elecsys":
            continue
        if own == max(rivals):
            genuine.append((kind, sheet))
    return genuine


def _fit(sheet: Sheet, kind: str) -> tuple[_Evidence, int]:
    """The evidence that the file is of this kind, and how many of the kind's columns it has."""
    rule = KINDS[kind]
    columns = set(map(bare, sheet.columns))
    known = columns & _columns_of(kind)
    excluded = columns.intersection(map(bare, rule.get("none", [])))
    if not known or excluded or _is_called(sheet, rule.get("never")):
        return _Evidence.NONE, 0
    if _is_called(sheet, rule["names"]):
        return _Evidence.NAME_OR_MOST_COLUMNS, len(known)
    if "marks" in rule and columns.isdisjoint(map(bare, rule["marks"])):
        return _Evidence.NONE, 0
    expected = re.compile(f"{_RULES['bookkeeping']}|{rule.get('own', '')}")
    foreign = [column for column in columns - known if not expected.fullmatch(column)]
    if len(known) > len(foreign):
        return _Evidence.NAME_OR_MOST_COLUMNS, len(known)
    several = len(known) >= _SEVERAL
    return _Evidence.SEVERAL_COLUMNS if several else _Evidence.SHARED_COLUMN, len(known)


def _is_called(sheet: Sheet, names: str | None) -> bool:
    word = rf"(?<![A-Z\d])(?:{names})(?![A-Z\d])"
    return bool(names and re.search(word, sheet.name.upper()))


@cache
def _columns_of(kind: str) -> frozenset[str]:
    """The bare names of the kind's marks and features."""
    entries = [entry for entry in dictionary("adni") if kind in items(entry.table)]
    features = [name for entry in entries for name in (entry.name, *items(entry.aliases))]
    return frozenset(map(bare, [*KINDS[kind].get("marks", []), *features]))
