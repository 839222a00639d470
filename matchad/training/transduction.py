"""What a module's present weights say of its training cohort. Each part is computed once."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from matchad.crossfit.data import TrainingData
from matchad.crossfit.follow_up import FollowUp, follow_up
from matchad.crossfit.outputs import MemberOutputs
from matchad.crossfit.postprocess import CrossFitResult, cross_fit_postprocessor
from matchad.crossfit.results import FitResult, final_model, fit_result
from matchad.crossfit.visits import VisitResult
from matchad.inference.model import Model
from matchad.notes import Note
from matchad.scoring.postprocessor import CalibratedPrediction
from matchad.threads import Task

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
        """The calibrated predictions of every row, from its own features."""
        proba = self.outputs.uncalibrated_proba
        return cross_fit_postprocessor(proba, self.data, self.module.settings)

    @cached_property
    def along_visits(self) -> VisitResult | None:
        """The same from all of its person's visits, if the module propagates along them."""
        visits = self.data.visits
        if visits is None or self.module.visits is None:
            return None
        answers = visits.answers(self.outputs.uncalibrated_proba, self.data.applicability)
        return visits.cross_fit(self.module.visits.weight, answers, self.module.settings)

    @property
    def predictions(self) -> CalibratedPrediction:
        """What the fit gives out for every row."""
        return (self.along_visits or self.cross_fitted).predictions

    @cached_property
    def follow_up(self) -> FollowUp | Note:
        """What forecasts learn from, or why there are none."""
        return follow_up(self.data, self.along_visits)

    @cached_property
    def model(self) -> Model:
        """The final member, as it stages new tables."""
        outputs = self.outputs
        condensing = Task(self.module.classifier, self.data.context.device)
        return final_model(
            self.data,
            outputs,
            classifier=condensing.result,
            cross_fitted=self.cross_fitted,
            visits=self.along_visits.model if self.along_visits else None,
            follow_up=self.follow_up,
            hyper_parameters=dict(self.module.hparams),
        )

    def result(self) -> FitResult:
        """The predictions with their flags, scores and notes."""
        model = self.model
        return fit_result(
            self.data,
            self.outputs,
            self.predictions,
            model,
            visits=self.along_visits,
            follow_up=self.follow_up,
        )
