"""An evaluation as a list of cells, each of them one fit. Planning refuses what could not run."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, get_args
from uuid import uuid4

import pandas as pd

from matchad.cohort.cohort import Cohort
from matchad.cohort.stages import UNLABELLED
from matchad.evaluation.baselines import Baseline
from matchad.evaluation.groups import ALL, feature_sets, subgroups
from matchad.evaluation.methods import ABLATIONS, Own, choose_methods, sweeps
from matchad.evaluation.protocols import Split, budget_name, choose_budgets, draw_splits
from matchad.settings import PAPER_GRIDS, EvaluateSettings, Protocol
from matchad.training.fit import accelerator
from matchad.training.randomness import numpy_stream

KEYS = ["protocol", "features", "budget", "method", "setting", "value"]
"""The columns that say what a result is of. ``setting`` and ``value`` are empty outside sweeps."""


@dataclass(frozen=True)
class Inputs:
    """What the cells of one split and feature set have in common."""

    cohort: Cohort = field(compare=False)
    split: Split = field(compare=False)
    features: str = field(compare=False)
    columns: list[str] = field(compare=False)
    token: int = field(default_factory=lambda: uuid4().int)
    """Stands for the rest, so that a worker knows which inputs it has prepared already."""


@dataclass(frozen=True)
class Cell:
    """One method, fitted on one budget of one split."""

    inputs: Inputs
    budget: float
    name: str
    method: Own | Baseline
    answers: list[tuple[str, Any]] = field(default_factory=lambda: [("", "")])
    """The setting and value of each answer that it gives. Alpha and k need no further fit."""

    @property
    def kind(self) -> str:
        if isinstance(self.method, Baseline):
            return "baseline"
        return "ablation" if self.name in ABLATIONS else "method"

    @property
    def keys(self) -> dict[str, Any]:
        """``KEYS`` for its first answer, and the draw."""
        split, (setting, value) = self.inputs.split, self.answers[0]
        values = split.protocol, self.inputs.features, budget_name(self.budget), self.name
        return dict(zip(KEYS, [*values, setting, str(value)], strict=True)) | {"draw": split.draw}


@dataclass(frozen=True)
class Plan:
    """All cells, those with the same inputs together."""

    cohort: Cohort
    settings: EvaluateSettings
    cells: list[Cell]
    subgroups: dict[str, pd.Categorical]
    feature_sets: dict[str, list[str]]


def make_plan(
    cohort: Cohort, settings: EvaluateSettings, classifiers: Mapping[str, Any] | None = None
) -> Plan:
    """Check the settings against the cohort, and list the cells. Nothing is trained."""
    accelerator(settings.trainer)
    if settings.shuffle_labels:
        labels, given = cohort.labels.copy(), cohort.labels != UNLABELLED
        labels[given] = numpy_stream(settings.seed, "shuffle").permutation(labels[given])
        cohort = replace(cohort, labels=labels)
    methods, points = choose_methods(settings, cohort, classifiers or {}), sweeps(settings)
    sets = feature_sets(settings.feature_sets or [ALL], cohort.blocks)
    blocks = (
        {}
        if settings.feature_sets
        else feature_sets([*dict.fromkeys(cohort.blocks.values())], cohort.blocks)
    )
    protocols = dict.fromkeys(settings.protocols or get_args(Protocol)[:1])
    splits = [split for protocol in protocols for split in draw_splits(cohort, settings, protocol)]
    stages = sum(count > 0 for count in cohort.subjects_per_stage(cohort.labels))
    budgets = choose_budgets(settings, splits, stages)
    cells = []
    for split in splits:
        swept = points if split.draw < (settings.sweep_draws or len(splits)) else {}
        for name, columns in sets.items():
            inputs = Inputs(cohort, split, name, columns)
            cells += [cell for budget in budgets for cell in _cells(inputs, budget, methods, swept)]
        for block in blocks if len(blocks) > 1 else []:
            inputs = Inputs(cohort, split, block, blocks[block])
            cells.append(Cell(inputs, budgets[-1], settings.method, methods[settings.method]))
    return Plan(cohort, settings, cells, subgroups(cohort, settings), sets)


def _cells(
    inputs: Inputs,
    budget: float,
    methods: dict[str, Own | Baseline],
    points: dict[tuple[str, str, Any], Own],
) -> list[Cell]:
    plain = {name: Cell(inputs, budget, name, method) for name, method in methods.items()}
    refitted = []
    for (name, setting, value), point in points.items():
        if name in plain and (setting in PAPER_GRIDS or point == methods[name]):
            plain[name].answers.append((setting, value))
        else:
            refitted.append(Cell(inputs, budget, name, point, [(setting, value)]))
    return [*plain.values(), *refitted]
