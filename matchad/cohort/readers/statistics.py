"""SPSS, Stata and SAS files, through pyreadstat. Only the wanted variables are loaded."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from matchad.cohort.readers.sheet import Sheet
from matchad.cohort.readers.text import encoding_of
from matchad.cohort.readers.variables import Variable, sheet_of_variables, times
from matchad.errors import InputError

# Each ending's program, its reader in pyreadstat, and that reader's options.
_FORMATS: dict[str, tuple[str, str, dict[str, Any]]] = {
    ".sav": ("SPSS", "read_sav", {"user_missing": True}),
    ".zsav": ("SPSS", "read_sav", {"user_missing": True}),
    ".por": ("SPSS", "read_por", {}),
    ".dta": ("Stata", "read_dta", {"user_missing": True}),
    ".sas7bdat": ("SAS", "read_sas7bdat", {"user_missing": True}),
    # A transport file does not state its encoding, and Latin-1 hands over its bytes as they are.
    ".xpt": ("SAS", "read_xport", {"encoding": "ISO-8859-1"}),
}
STATISTICS_ENDINGS = tuple(_FORMATS)

_DAY = 86_400
_PER_YEAR = {"w": 52, "m": 12, "q": 4, "h": 2}
# The display formats that make a number a date, with its origin and the seconds in its unit.
_DATES: dict[str, list[tuple[str, str, float]]] = {
    "SPSS": [(r"([AEJS]?DATE|DATETIME|YMDHMS|MOYR|QYR|WKYR)[\d.]*", "1582-10-14", 1)],
    "Stata": [
        (r"%-?t?d.*", "1960-01-01", _DAY),
        (r"%-?t[cC].*", "1960-01-01", 0.001),
        # Weeks, months, quarters and half years, each as a day within it.
        *((f"%-?t{unit}.*", "1960-01-05", 365.25 * _DAY / n) for unit, n in _PER_YEAR.items()),
    ],
    "SAS": [
        (r"(DATETIME|DATEAMPM|MDYAMPM|DTDATE|NLDATM|(IS|[BE])8601D[TNZ])[\d.]*", "1960-01-01", 1),
        (
            r"(DATE|NLDATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQ)[BCDNPS]?|MONYY|YYMON|JULIAN"
            r"|(WEEK|WORD)DAT[EX]|(IS|[BE])8601DA)[\d.]*",
            "1960-01-01",
            _DAY,
        ),
    ],
}
_RECORD_BYTES = 80  # a transport file is made of whole records


def open_statistics(path: Path) -> Sheet:
    """Open a data set by its ending, with the value labels that it or a SAS catalog holds."""
    ending = path.suffix.lower()
    if ending == ".xpt" and path.stat().st_size % _RECORD_BYTES:
        raise _damaged(path, "it is cut short")
    # A portable file's labels come only with its data.
    _, meta = _read(path, metadataonly=ending != ".por")
    names = meta.column_names
    if not names:
        raise _damaged(path, "it has no variables")
    labels = _catalog_labels(path, meta) if _program(path) == "SAS" else meta.variable_value_labels

    def load(positions: list[int]) -> Iterator[Variable]:
        frame, read = _read(path, usecols=[names[i] for i in positions])
        for i in positions:
            yield _variable(path, frame.pop(names[i]), read, labels.get(names[i], {}))

    labelled = [i for i, name in enumerate(names) if labels.get(name)]
    return sheet_of_variables(path, names, labelled, load)


def _program(path: Path) -> str:
    return _FORMATS[path.suffix.lower()][0]


def _damaged(path: Path, reason: object) -> InputError:
    reason = " ".join(str(reason).split())
    return InputError(f"{path} is damaged, or is no {_program(path)} data file: {reason}.")


def _read(path: Path, **options: Any) -> tuple[pd.DataFrame, Any]:
    import pyreadstat

    _, reader, usual_options = _FORMATS[path.suffix.lower()]
    try:
        return getattr(pyreadstat, reader)(
            path, disable_datetime_conversion=True, **usual_options, **options
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError) as error:
        raise _damaged(path, error) from None


def _catalog_labels(path: Path, meta: Any) -> dict[str, dict[Any, str]]:
    """Each variable's labels, from the catalog of the same name, ``formats``, or the only one."""
    import pyreadstat

    beside = {f.stem.lower(): f for f in path.parent.iterdir() if f.suffix.lower() == ".sas7bcat"}
    only = next(iter(beside.values())) if len(beside) == 1 else None
    catalog = beside.get(path.stem.lower()) or beside.get("formats") or only
    if catalog is None:
        return {}
    try:
        _, formats = pyreadstat.read_sas7bcat(catalog)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError) as error:
        raise InputError(f"{catalog} is damaged, or is no SAS catalog: {error}.") from None
    by_format = {name.upper(): labels for name, labels in formats.value_labels.items()}
    return {
        name: by_format.get((used or "").upper().rstrip("0123456789."), {})
        for name, used in meta.original_variable_types.items()
    }


def _variable(path: Path, column: pd.Series, meta: Any, labels: dict[Any, str]) -> Variable:
    name = column.name
    missing = [(span["lo"], span["hi"]) for span in meta.missing_ranges.get(name, ())]
    if meta.readstat_variable_types[name] == "string":
        text: list[str] = column.fillna("").tolist()
        if path.suffix.lower() == ".xpt":
            raw = [cell.encode("latin-1") for cell in text]
            encoding = encoding_of(raw)
            text = [cell.decode(encoding, "replace") for cell in raw]
        labels = {code: label for code, label in labels.items() if isinstance(code, str)}
        return Variable(values=np.array(text, dtype=object), labels=labels, missing=missing)

    # Special missing values, such as Stata's .a, come as letters among the numbers.
    tagged = column.isin(meta.missing_user_values.get(name, ()))
    values = column.mask(tagged).to_numpy(float)
    if path.suffix.lower() == ".por":  # its digits are in base 30, so the last ones are noise
        values = np.array([float(f"{value:.14g}") for value in values])
    for pattern, origin, seconds in _DATES[_program(path)]:
        if re.fullmatch(pattern, meta.original_variable_types.get(name) or ""):
            declared = np.zeros(len(values), dtype=bool)
            for low, high in missing:
                declared |= (values >= low) & (values <= high)
            dates = times(np.where(declared, np.nan, values), origin, seconds)
            return Variable(values=dates, n_tagged=int((tagged | declared).sum()))
    if meta.readstat_variable_types[name] == "float":
        values = values.astype(np.float32)
    labels = {code: label for code, label in labels.items() if not isinstance(code, str)}
    return Variable(values=values, labels=labels, missing=missing, n_tagged=int(tagged.sum()))
