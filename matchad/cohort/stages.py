"""Labels into stage numbers, and the order of the stages."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from matchad import limits
from matchad.cohort.names import DICTIONARY, bare
from matchad.cohort.values import CellError, normalise_value, normalise_values, number
from matchad.errors import InputError, listing, suggestion

UNLABELLED = -1

Label = str | bool | int | float


@dataclass(frozen=True)
class Stages:
    """The stages, mildest first; or, where not ``ordered``, classes as they first appear."""

    names: list[Label]
    ordered: bool
    blanks: list[str] = field(default_factory=list)
    """Keys of the labels, such as ``unknown``, that were taken to mean none."""

    def __len__(self) -> int:
        return len(self.names)

    def encode(self, labels: pd.Series, unknown: int | None = None) -> np.ndarray:
        """Each label's position in ``names``; ``UNLABELLED`` where it is empty or -1.

        Any other label is an error, unless there is a code for the ``unknown``.
        """
        positions: dict[str | None, int] = dict.fromkeys(["-1", *self.blanks], UNLABELLED)
        positions |= {normalise_value(name) or str(name): i for i, name in enumerate(self.names)}
        spelled = normalise_values(labels, minus="-" in self.names)
        codes = spelled.map(positions).where(spelled.notna(), UNLABELLED)
        if unknown is not None:
            codes = codes.fillna(unknown)
        if (outside := codes.isna().to_numpy()).any():
            hint = suggestion(labels[outside].iloc[0], self.names)
            raise CellError(
                labels,
                outside,
                f"which is not one of the stages ({listing(self.names, limits.STAGES)}).{hint} An "
                "unlabelled row has an empty label.",
            )
        return codes.to_numpy(np.int64)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """The name at each position; None for ``UNLABELLED``."""
        return np.array([*self.names, None], dtype=object)[codes]


def read_stages(
    labels: pd.Series, order: Sequence[Label] = (), *, usual_codes: bool = True
) -> tuple[Stages, np.ndarray]:
    """The stages, and each row's stage number. ``order`` overrides the labels' own order."""
    spelled = normalise_values(labels)
    given = (spelled.notna() & (spelled != "-1")).to_numpy()
    found = _spellings(labels[given], spelled[given])
    blanks = [] if len(order) else _blanks(list(found), usual_codes)
    found = {name: label for name, label in found.items() if name not in blanks}
    if not len(order) and isinstance(labels.dtype, pd.CategoricalDtype) and labels.cat.ordered:
        order = [name for name in labels.cat.categories if normalise_value(name) in found]
    if len(order):
        if len({"-" if name == "-" else normalise_value(name) for name in order} - {None}) < len(
            order
        ):
            raise InputError(f"The stages ({listing(order)}) include a repeated or empty name.")
        names = [_builtin(name) for name in order]
        stages = Stages(
            [n if isinstance(n, str) else found.get(str(normalise_value(n)), n) for n in names],
            True,
        )
    elif ranks := _ranks(list(found)):
        stages = Stages(
            [found[name] for name in sorted(found, key=ranks.__getitem__)], True, blanks
        )
    else:
        stages = Stages(list(found.values()), False, blanks)
    if len(stages) > limits.STAGES:
        raise InputError(
            f"Column {labels.name!r} has {len(stages):,} different labels "
            f"({listing(stages.names, 3)}), and the limit is {limits.STAGES}. Group a "
            "continuous score into stages first."
        )
    return stages, stages.encode(labels)


def _blanks(names: list[str], usual_codes: bool) -> list[str]:
    """The labels that mean there is none: words, and codes that stand apart from small stages."""
    codes = DICTIONARY["missing"]
    words = [*DICTIONARY["stages"]["blank_words"], *(codes["words"] if usual_codes else [])]
    blanks = [name for name in names if name in words]
    if not usual_codes:
        return blanks
    suspects = [
        name
        for name in names
        if name not in blanks
        and (name in codes["words_among_numbers"] or number(name) in codes["numbers"])
    ]
    rest = [name for name in names if name not in (*blanks, *suspects)]
    if len(rest) < 2 or not _ranks(rest):
        return blanks
    values = [value for name in rest if (value := number(name)) is not None]
    if values and not 0 <= min(values) <= max(values) <= 10:
        return blanks
    # A scale may go on, as from 6 to 7 and 8, or start at -2.
    reach = max(values, default=-np.inf)
    step = np.diff(sorted(values)).max(initial=1)
    for name in sorted(suspects, key=lambda name: number(name) or 0):
        value = number(name)
        if value is not None and values and -2 <= value <= reach + step:
            reach = max(reach, value)
        else:
            blanks.append(name)
    return blanks


def _builtin(value: Label | np.generic) -> Label:
    plain = value.item() if isinstance(value, np.generic) else value
    return plain if isinstance(plain, int | float) else " ".join(str(plain).split())


def _spellings(labels: pd.Series, spelled: pd.Series) -> dict[str, Label]:
    """Each distinct label's commonest spelling, by its key, in order of first appearance."""
    counts = labels.astype(object).groupby(spelled.to_numpy(), sort=False).value_counts(sort=False)
    commonest = dict(counts.sort_values(ascending=False, kind="stable").index[::-1])
    return {name: _builtin(commonest[name]) for name in spelled.unique()}


def _ranks(names: list[str]) -> dict[str, float] | None:
    """A rank for each name, if they are numbers, points of one scale, or the usual names."""
    readings: list[list[float | None]] = [[number(name) for name in names]]
    for scale in DICTIONARY["stages"]["scales"]:
        points = [re.fullmatch(rf"{bare(scale)}[ _=-]*(\d+(?:\.\d+)?)\+?", name) for name in names]
        readings.append([float(point[1]) if point else None for point in points])
    for ladder in DICTIONARY["stages"]["ladders"]:
        rungs = {bare(name): rung for rung, synonyms in enumerate(ladder) for name in synonyms}
        readings.append([rungs.get(bare(name)) for name in names])
    for reading in readings:
        ranks = {n: rank for n, rank in zip(names, reading, strict=True) if rank is not None}
        if len(set(ranks.values())) == len(names):
            return ranks
    return None
