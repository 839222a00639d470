"""Small tables of text, which the terminal and the page both show."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class TextTable:
    """The first row is the header, and the first column names the rows."""

    rows: list[list[str]]
    note: str = ""


def number(value: float | None, digits: int = 3) -> str:
    return "undefined" if value is None or math.isnan(value) else f"{value:z.{digits}f}"


def span(low: float, high: float) -> str:
    """An interval, or nothing where it is undefined."""
    return "" if math.isnan(low) else f"{low:z.2f} to {high:z.2f}"


def estimate(row: Mapping[Any, Any], name: str) -> list[str]:
    """A score and its interval, from a row with ``_low`` and ``_high`` columns."""
    return [number(row[name]), span(row[f"{name}_low"], row[f"{name}_high"])]


def p_value(p: float) -> str:
    return "" if math.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"
