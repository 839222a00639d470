"""R's data frames and tibbles, from the objects that rdata parses. No R code is run.

rdata's own conversion drops a column's attributes, which hold its labels and missing values.
"""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zoneinfo import available_timezones

import numpy as np
import pandas as pd

from matchad.cohort.readers.sheet import EmptyTable, Sheet, other_sheets
from matchad.cohort.readers.text import encoding_of
from matchad.cohort.readers.variables import Variable, sheet_of_variables, times
from matchad.errors import InputError
from matchad.notes import Note

if TYPE_CHECKING:
    from rdata.parser import RObject

R_ENDINGS = (".rds", ".rda", ".rdata")
_ATOMIC = ("LGL", "INT", "REAL", "STR")
_DAY = 86_400


def open_r_data(path: Path) -> Sheet:
    """Read the largest data frame of a saved workspace, object or list."""
    from matchad.cohort.readers.r_parser import parse

    data = path.read_bytes()
    try:
        with warnings.catch_warnings(action="ignore"):
            saved = parse(data)
        return _largest_frame(path, dict(_data_frames(saved, path.stem)))
    except (InputError, MemoryError):
        raise
    except Exception:  # the parser has no error of its own, and damage raises many kinds
        raise InputError(f"{path} is damaged, or is no R data file.") from None


def _largest_frame(path: Path, frames: dict[str, "RObject"]) -> Sheet:
    sizes = {name: _n_rows(frame) * len(frame.value) for name, frame in frames.items()}
    if not any(sizes.values()):
        raise EmptyTable(f"{path} holds no data frame with rows.")
    largest = max(sizes, key=sizes.__getitem__)
    frame = frames[largest]
    notes = other_sheets(path, largest, [name for name in sizes if name != largest and sizes[name]])

    attributes = _attributes(frame)
    n_rows = _n_rows(frame)
    names = []
    variables = []
    nested = []
    if _has_row_names(frame):
        names.append("")  # as write.csv heads them
        variables.append(Variable(values=_values(attributes["row.names"])))
    for name, column in zip(_values(attributes["names"]), frame.value, strict=True):
        if column.info.type.name in _ATOMIC and len(column.value) == n_rows:
            names.append(name)
            variables.append(_variable(column))
        else:
            nested.append(name)
    if nested:
        notes.append(Note("nested_columns", {"file": path.name}, columns=tuple(nested)))
    if not names:
        raise EmptyTable(f"{path} holds no data frame with plain columns.")
    labelled = [i for i, variable in enumerate(variables) if variable.labels or variable.levels]
    return sheet_of_variables(
        path, names, labelled, lambda positions: (variables[i] for i in positions), notes
    )


def _data_frames(saved: "RObject", name: str) -> Iterator[tuple[str, "RObject"]]:
    """Each data frame by its name, also within workspaces and plain lists."""
    if saved.info.type.name == "LIST":
        for own, member in _pairs(saved):
            yield from _data_frames(member, own)
    elif saved.info.type.name == "VEC":
        attributes = _attributes(saved)
        classes = _strings(attributes, "class")
        if "data.frame" in classes:
            yield name, saved
        elif not classes:  # a fitted model has a class, and its copy of the data is no table
            names = _strings(attributes, "names") or [""] * len(saved.value)
            for i, (own, member) in enumerate(zip(names, saved.value, strict=True), 1):
                yield from _data_frames(member, f"{name}${own or i}")


def _pairs(node: "RObject | None") -> Iterator[tuple[str, "RObject"]]:
    """The names and values of a pairlist, in which R keeps workspaces and attributes."""
    while node is not None and node.info.type.name == "LIST":
        symbol = node.tag and (node.tag.referenced_object or node.tag)
        value, node = node.value
        yield symbol.value.value.decode(errors="replace") if symbol else "", value


def _attributes(saved: "RObject") -> dict[str, "RObject"]:
    return dict(_pairs(saved.attributes))


def _strings(attributes: dict[str, "RObject"], name: str) -> list[str]:
    return _values(attributes[name]).tolist() if name in attributes else []


def _n_rows(frame: "RObject") -> int:
    row_names = _attributes(frame)["row.names"].value
    # Plain row numbers are stored as NA and their count.
    return abs(int(row_names[1])) if np.ma.is_masked(row_names) else len(row_names)


def _has_row_names(frame: "RObject") -> bool:
    row_names = _attributes(frame)["row.names"]
    if np.ma.is_masked(row_names.value):
        return False
    return _values(row_names).tolist() != list(range(1, len(row_names.value) + 1))


def _values(vector: "RObject") -> np.ndarray:
    """An atomic vector as floats with NaN for NA, or as text with "" for NA."""
    if vector.info.type.name != "STR":
        numbers = np.ma.filled(vector.value.astype(float), np.nan)
        return np.where(np.isnan(numbers), np.nan, numbers)  # R's NA is a signalling NaN
    codes, raw = pd.factorize(np.array([text.value or b"" for text in vector.value], dtype=object))
    # One vector can hold strings in several encodings.
    decoded = [text.decode(encoding_of([text]), "replace") for text in raw]
    return np.array(decoded, dtype=object)[codes]


def _variable(column: "RObject") -> Variable:
    attributes = _attributes(column)
    classes = _strings(attributes, "class")
    values = _values(column)
    if "factor" in classes:
        levels = _strings(attributes, "levels")
        text = np.array(["", *levels], dtype=object)[np.nan_to_num(values).astype(int)]
        return Variable(values=text, levels=[own for own in levels if own and "ordered" in classes])
    if column.info.type.name == "LGL":
        text = np.array(["", "FALSE", "TRUE"], dtype=object)
        return Variable(values=text[np.nan_to_num(values + 1).astype(int)])
    if "integer64" in classes:  # its bits are stored as a double's, and the lowest value is NA
        whole = column.value.view(np.int64)
        text = np.where(whole == np.iinfo(np.int64).min, "", whole.astype(str))
        return Variable(values=text.astype(object))
    if "Date" in classes:
        return Variable(values=times(np.floor(values), "1970-01-01", _DAY))
    if "POSIXct" in classes:
        return Variable(
            values=_local(times(values, "1970-01-01", 1), _strings(attributes, "tzone"))
        )
    return Variable(
        values=values,
        labels=_labels(attributes, values),
        missing=_declared_missing(attributes),
        n_tagged=_n_tagged(column),
    )


def _local(utc: np.ndarray, zones: list[str]) -> np.ndarray:
    """Times on the clock of their own zone, where they state one."""
    if not zones or zones[0] not in available_timezones():
        return utc
    return pd.DatetimeIndex(utc, tz="UTC").tz_convert(zones[0]).tz_localize(None).to_numpy()


def _labels(attributes: dict[str, "RObject"], values: np.ndarray) -> dict[Any, str]:
    """The value labels of haven, as a named vector of codes."""
    labels = attributes.get("labels")
    if labels is None or labels.info.type.name not in _ATOMIC:
        return {}
    codes = _values(labels)
    names = _strings(_attributes(labels), "names")
    if codes.dtype != values.dtype or not names:
        return {}
    return {code: name for code, name in zip(codes.tolist(), names, strict=True) if pd.notna(code)}


def _declared_missing(attributes: dict[str, "RObject"]) -> list[tuple[Any, Any]]:
    """SPSS's user-missing values and range, as haven keeps them."""
    ranges = []
    if "na_values" in attributes:
        ranges += [(code, code) for code in _values(attributes["na_values"])]
    if "na_range" in attributes:
        low, high = _values(attributes["na_range"])
        ranges.append((low, high))
    return ranges


def _n_tagged(column: "RObject") -> int:
    """haven keeps the letter of a special missing value in the fifth byte of an NA."""
    if column.info.type.name != "REAL":
        return 0
    bits = column.value[np.isnan(column.value)].view(np.uint64)
    return int(np.count_nonzero((bits >> 32) & 0xFF))
