"""Each member's rule, and the verdict that is reported for each row."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from matchad.scoring.decision import Rule, Verdict
from matchad.scoring.rules import fit_calibration, fit_decision, fit_floors
from matchad.settings import ModelSettings, in_effect
from matchad.training.datamodule import CohortDataModule
from matchad.training.splits import NO_FOLD
from matchad.training.staging import reported

_ALL = slice(None)


@dataclass(frozen=True)
class Judged:
    """On the CPU."""

    rule: Rule
    """The final model's."""
    verdict: Verdict
    """Out-of-fold where a row's label was given."""


def judge(
    raw: Tensor, data: CohortDataModule, settings: ModelSettings, rows: np.ndarray | slice = _ALL
) -> Judged:
    """Cross-fit: a fold's calibration and sets come from the other folds' out-of-fold answers.

    ``raw`` is [members, n, stages], for the cohort or some ``rows`` of it.
    """
    raw, folds, counts = raw.cpu(), data.folds[rows], data.views.counts.cpu()
    labels, subjects = (
        torch.tensor(data.labels[rows]),
        torch.tensor(data.cohort.meta.subjects[rows]),
    )
    blind, visible = reported(raw, folds), data.views.visible.cpu()[:, rows]
    settings, rules = in_effect(data.settings.method, settings), []
    for member, own in enumerate(raw):
        final = member == len(raw) - 1
        known = visible[member] & torch.from_numpy(folds != NO_FOLD)
        calibration = fit_calibration(blind[known], labels[known], settings.calibration)
        # A seen label would make the expected kappa seem near 1.
        answers = calibration(blind if final else own[~visible[member]])
        decision = fit_decision(answers, counts[member], settings.goal)
        held_out = calibration(blind[known]), labels[known], subjects[known]
        floors = fit_floors(*held_out, settings.coverage)
        rules.append(Rule(calibration, decision, floors, data.cohort.stages.ordered))
    verdicts = (vars(rule(own)).values() for rule, own in zip(rules, raw, strict=True))
    parts = (reported(torch.stack(each), folds) for each in zip(*verdicts, strict=True))
    return Judged(rules[-1], Verdict(*parts))


def doubtful(verdict: Verdict, labels: np.ndarray) -> np.ndarray:
    """Given labels that are outside the row's set of stages, with a probability under 5%."""
    contradicted = (~verdict.sets & (verdict.probabilities < 0.05)).numpy()
    return np.asarray((labels >= 0) & contradicted[np.arange(len(labels)), labels])
