"""What a module's present weights say of its training cohort. Each part is computed once."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from matchad.crossfit.data import TrainingData
from matchad.crossfit.outputs import MemberOutputs
from matchad.crossfit.postprocess import CrossFitResult, cross_fit_postprocessor
from matchad.crossfit.results import FitResult, final_model, fit_result
from matchad.inference.model import Model

if TYPE_CHECKING:
    from matchad.training.base import CohortModule


@dataclass(frozen=True)
class Transduction:
    """A module drops it when its weights change. Under DDP, all processes must ask alike."""

    module: "CohortModule"
    data: TrainingData

    @cached_property
    def outputs(self) -> MemberOutputs:
        """Each member's outputs for the whole cohort."""
        device = self.module.device  # after a fit, Lightning has moved the module to the CPU
        rows = torch.arange(len(self.data.cohort), device=self.data.context.device)
        outputs = self.module.to(rows.device).transduce(self.data, rows)
        self.module.to(device)
        return outputs

    @cached_property
    def monitored_proba(self) -> Tensor:
        """Uncalibrated probabilities of ``monitor_rows``, at a cost that no cohort raises."""
        rows = self.data.monitor_rows
        if len(rows) == len(self.data.cohort) or self.module.needs_whole_cohort:
            return self.outputs.uncalibrated_proba[:, rows]
        sample = torch.tensor(rows, device=self.module.device)
        return self.module.transduce(self.data, sample).uncalibrated_proba

    @cached_property
    def cross_fitted(self) -> CrossFitResult:
        """The calibrated predictions of every row."""
        proba = self.outputs.uncalibrated_proba
        return cross_fit_postprocessor(proba, self.data, self.module.settings)

    @cached_property
    def model(self) -> Model:
        """The final member, as it stages new tables."""
        return final_model(
            self.data,
            self.outputs,
            classifier=self.module.classifier(),
            cross_fitted=self.cross_fitted,
            hyper_parameters=dict(self.module.hparams),
        )

    def result(self) -> FitResult:
        """The predictions with their flags, scores and notes."""
        return fit_result(self.data, self.outputs, self.cross_fitted.predictions, self.model)
