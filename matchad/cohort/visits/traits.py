"""Traits such as sex and genotype, which are entered once and hold for all of a person's visits."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from matchad.cohort.names import DICTIONARY, block_of, spaced, usual
from matchad.cohort.screening import site_columns
from matchad.cohort.values import normalise_values, read_numbers
from matchad.settings import OTHER

_MAX_LEVELS = 10


def find_traits(cells: pd.DataFrame, subjects: np.ndarray, *, by_form: bool) -> list[str]:
    """The columns that no subject has twice, and that are named like a trait.

    In a database that is filled in ``by_form``, any such column of a few values that is no known
    measurement counts too, such as an item of the family history.
    """
    if subjects.max() + 1 == len(subjects):
        return []
    sites = site_columns(cells)
    traits = []
    for name in cells.columns:
        is_named = name in sites or block_of(name) == "demographics"
        is_named |= bool(re.search(DICTIONARY["visits"]["trait"], spaced(name)))
        if not (is_named or (by_form and block_of(name) == OTHER)):
            continue
        values = normalise_values(cells[name])
        is_once = np.bincount(subjects, values.notna()).max() == 1
        if is_once and (is_named or values.nunique() <= min(_MAX_LEVELS, values.count() / 4)):
            traits.append(name)
    return traits


def with_traits_held(
    cells: pd.DataFrame, subjects: np.ndarray, traits: Collection[str]
) -> pd.DataFrame:
    """``cells`` with each gap in the ``traits`` filled from the same subject's other rows."""
    held = {}
    for name in traits:
        entered = cells[name].where(normalise_values(cells[name]).notna())
        held[name] = entered.fillna(entered.groupby(subjects).transform("first")).fillna("")
    return cells.assign(**held)


def with_ages_advanced(
    cells: pd.DataFrame, is_entered: pd.DataFrame, subjects: np.ndarray, years: np.ndarray
) -> pd.DataFrame:
    """``cells`` with each age that was held from another visit moved by the years in between.

    ``is_entered`` marks the cells of the traits that had a value of their own.
    """
    for name in usual(DICTIONARY["visits"]["current_age"], is_entered.columns):
        then = (
            pd.Series(years).where(is_entered[name].to_numpy()).groupby(subjects).transform("first")
        )
        age = read_numbers(cells[[name]])[0][name] + (years - then.fillna(0).to_numpy())
        is_moved = ~is_entered[name].to_numpy() & age.between(0, 125)
        cells = cells.assign(**{name: cells[name].mask(is_moved, age.round(2).astype("str"))})
    return cells
