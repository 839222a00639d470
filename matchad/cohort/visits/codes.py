"""What a visit's name says of its order and time: ``bl``, ``v2``, ``ses-M024``, ``year_1``."""

import re
from math import isnan, nan
from typing import NamedTuple

import pandas as pd

from matchad.cohort.names import DICTIONARY, fold
from matchad.cohort.values import normalise_value

PER_YEAR = {"days": 365.25, "weeks": 365.25 / 7, "months": 12.0, "years": 1.0}
_WORDS = DICTIONARY["visits"]
_NUMBER = r"(?P<number>\d+(?:\.\d+)?)"
_UNIT = "(?:" + "|".join(f"(?P<{unit}>{_WORDS[unit]})" for unit in PER_YEAR) + ")"
_TIMED = [rf"(?<![a-z]){_UNIT} ?{_NUMBER}", rf"{_NUMBER} ?{_UNIT}(?![a-z])"]
_BASELINE_OR_TIMED = "|".join(
    [
        rf"\b(?:{_WORDS['baseline']})\b",
        *(re.sub(r"\?P<\w+>", "?:", pattern) for pattern in _TIMED),
    ]
)
_FOLLOW_UP = 1e4  # a follow-up comes after any numbered visit
_LAST = 1e15


class VisitCode(NamedTuple):
    """A visit's name, read. Either number is NaN where the name does not tell it."""

    order: float
    years: float
    """Since baseline."""
    key: str
    """The same for two spellings of one visit, such as ``m012`` and ``Year 1``."""


def read_code(name: object) -> VisitCode:
    """Read one visit's name, in any letter case, and with or without BIDS's and REDCap's parts."""
    text = re.sub(r"^ses-|_arm_\d+[a-z]?$| \(arm \d+.*\)$", "", normalise_value(name) or "")
    if re.fullmatch(r"-?\d+(\.\d+)?", text):
        return VisitCode(float(text), nan, f"{float(text):.15g}")
    text = fold(re.sub(r"[^\w.]+|_|(?<!\d)\.|\.(?!\d)", " ", text))
    key = re.sub(r"(?<![\d.])0+(?=\d)| ", "", text)

    def has(words: str) -> bool:
        return bool(re.search(rf"\b(?:{_WORDS[words]})\b", text))

    is_plain = bool(re.fullmatch(_WORDS["filler"], re.sub(_BASELINE_OR_TIMED, "", text)))
    if has("screening"):
        return VisitCode(-1, 0, key)
    if has("baseline") and not has("follow_up"):
        return VisitCode(0, 0, "0 months" if is_plain else key)
    if timed := re.search(_TIMED[0], text) or re.search(_TIMED[1], text):
        years = float(timed["number"]) / next(n for unit, n in PER_YEAR.items() if timed[unit])
        return VisitCode(years, years, f"{12 * years:.6g} months" if is_plain else key)
    number = re.search(_NUMBER, text)
    order = float(number[0]) if number else nan
    if re.search(rf"\b(?:{_WORDS['follow_up']})(?![a-z])", text):
        return VisitCode(_FOLLOW_UP + (0 if isnan(order) else order), nan, key)
    if re.fullmatch(rf"(?:{_WORDS['numbered']}) ?\d+", text):
        return VisitCode(order, nan, f"{order:.15g}")
    return VisitCode(_LAST if has("last") else order, nan, key)


def read_codes(names: pd.Series) -> pd.DataFrame:
    """The fields of each cell's ``VisitCode``, as columns."""
    positions, distinct = pd.factorize(names.fillna(""))
    codes = pd.DataFrame(map(read_code, distinct), columns=list(VisitCode._fields))
    return codes.iloc[positions].set_axis(names.index)
