"""The names of MRI measures, spelled out for a reader."""

import re
import tomllib
from functools import cache

from matchad.cohort.names import DATA, bare
from matchad.cohort.readers.dictionary import dictionary

_SPELLINGS = tomllib.loads((DATA / "regions.toml").read_text(encoding="utf-8"))
_BREAK = r"[-_. ]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])"


def readable(column: str, block: str) -> str:
    """``Left inferior lateral ventricle`` for ``Left-Inf-Lat-Vent``. Only MRI columns change."""
    if block != "mri" or not re.fullmatch(r"[\w&. -]+", column):
        return column
    name = _study_regions().get(column, column)
    parts = re.split(_BREAK, name.lower() if name.isupper() and "_" in name else name)
    parts = [part.lower() if part.istitle() else part for part in parts if part]
    text = " ".join(_SPELLINGS["words"].get(part.lower(), part) for part in parts)
    return str(_SPELLINGS["whole"].get(bare(name), text[:1].upper() + text[1:]))


@cache
def _study_regions() -> dict[str, str]:
    regions = {entry.name: entry.region for entry in dictionary("nacc") if entry.region}
    coded = (entry for entry in dictionary("adni") if entry.region)
    return regions | {e.name: f"{e.region} {_SPELLINGS['adni'][e.name[-2:]]}" for e in coded}
