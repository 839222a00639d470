"""All analyses of one fit."""

from dataclasses import dataclass

from matchad.analysis.attribution import Attribution, attribute
from matchad.analysis.progression import Progression, describe_progression
from matchad.training.datamodule import CohortDataModule
from matchad.training.fit import Fit


@dataclass(frozen=True)
class Analysis:
    """What changes between the stages, and why each subject got theirs."""

    progression: Progression
    attribution: Attribution


def analyse(data: CohortDataModule, result: Fit) -> Analysis:
    return Analysis(describe_progression(data, result), attribute(data, result))
