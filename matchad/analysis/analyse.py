"""All analyses of one fit."""

from dataclasses import dataclass

from matchad.analysis.attribution import Attribution, attribute
from matchad.analysis.progression import Progression, describe_progression
from matchad.training.datamodule import CohortDataModule
from matchad.training.fit import Fit
from matchad.training.threads import one_blas_thread


@dataclass(frozen=True)
class Analysis:
    """What changes between the stages, and why each subject got theirs."""

    progression: Progression
    attribution: Attribution


def analyse(data: CohortDataModule, result: Fit) -> Analysis:
    with one_blas_thread():
        return Analysis(describe_progression(data, result), attribute(data, result))
