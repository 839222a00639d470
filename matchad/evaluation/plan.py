"""An evaluation as a list of trials, each of them one fit. Planning refuses what could not run."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, get_args
from uuid import uuid4

import pandas as pd

from matchad.cohort.cohort import Cohort
from matchad.cohort.stages import UNLABELLED
from matchad.crossfit.covariates import check_covariates
from matchad.evaluation.baselines import Baseline
from matchad.evaluation.groups import ALL, feature_sets, subgroups
from matchad.evaluation.methods import ABLATIONS, BuiltinMethod, choose_methods, sweeps
from matchad.evaluation.protocols import Split, budget_name, choose_budgets, draw_splits
from matchad.randomness import numpy_stream
from matchad.settings import PAPER_GRIDS, EvaluateSettings, Protocol
from matchad.training.devices import accelerator


class Key(NamedTuple):
    """What a result is of. ``setting`` and ``value`` are empty outside sweeps."""

    protocol: str
    features: str
    budget: str
    method: str
    setting: str
    value: str


KEYS = list(Key._fields)


@dataclass(frozen=True)
class Inputs:
    """What the trials of one split and feature set have in common."""

    cohort: Cohort = field(compare=False)
    split: Split = field(compare=False)
    features: str = field(compare=False)
    columns: list[str] = field(compare=False)
    token: int = field(default_factory=lambda: uuid4().int)
    """Stands for the rest in comparisons, so that a worker can cache what it made of them."""


@dataclass(frozen=True)
class Trial:
    """One method, fitted on one budget of one split."""

    inputs: Inputs
    budget: float
    name: str
    method: BuiltinMethod | Baseline
    answers: list[tuple[str, Any]] = field(default_factory=lambda: [("", "")])
    """The setting and value of each answer that it gives. Alpha and k need no further fit."""

    @property
    def kind(self) -> str:
        if isinstance(self.method, Baseline):
            return "baseline"
        return "ablation" if self.name in ABLATIONS else "method"

    @property
    def keys(self) -> list[Key]:
        """One for each of its answers."""
        fit = self.inputs.split.protocol, self.inputs.features, budget_name(self.budget), self.name
        return [Key(*fit, setting, str(value)) for setting, value in self.answers]

    @property
    def on_gpu(self) -> bool:
        method = self.method
        return isinstance(method, BuiltinMethod) and method.settings.trainer.accelerator != "cpu"


@dataclass(frozen=True)
class Plan:
    """All trials, those with the same inputs together."""

    cohort: Cohort
    settings: EvaluateSettings
    trials: list[Trial]
    subgroups: dict[str, pd.Categorical]
    feature_sets: dict[str, list[str]]


def make_plan(
    cohort: Cohort, settings: EvaluateSettings, classifiers: Mapping[str, Any] | None = None
) -> Plan:
    """Check the settings against the cohort, and list the trials. Nothing is trained."""
    accelerator(settings.trainer)
    check_covariates(cohort, settings.adjust)
    if settings.shuffle_labels:
        labels = cohort.labels.copy()
        given = cohort.labels != UNLABELLED
        labels[given] = numpy_stream(settings.seed, "shuffle").permutation(labels[given])
        cohort = replace(cohort, labels=labels)
    methods = choose_methods(settings, cohort, classifiers or {})
    points = sweeps(settings)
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
    trials = []
    for split in splits:
        swept = points if split.draw < (settings.sweep_draws or len(splits)) else {}
        for name, columns in sets.items():
            inputs = Inputs(cohort, split, name, columns)
            trials += [
                trial for budget in budgets for trial in _trials(inputs, budget, methods, swept)
            ]
        for block in blocks if len(blocks) > 1 else []:
            inputs = Inputs(cohort, split, block, blocks[block])
            trials.append(Trial(inputs, budgets[-1], settings.method, methods[settings.method]))
    return Plan(cohort, settings, trials, subgroups(cohort, settings), sets)


def _trials(
    inputs: Inputs,
    budget: float,
    methods: dict[str, BuiltinMethod | Baseline],
    points: dict[tuple[str, str, Any], BuiltinMethod],
) -> list[Trial]:
    plain = {name: Trial(inputs, budget, name, method) for name, method in methods.items()}
    refitted = []
    for (name, setting, value), point in points.items():
        if name in plain and (setting in PAPER_GRIDS or point == methods[name]):
            plain[name].answers.append((setting, value))
        else:
            refitted.append(Trial(inputs, budget, name, point, [(setting, value)]))
    return [*plain.values(), *refitted]
