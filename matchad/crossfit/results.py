"""The result of a fit: predictions, held-out scores, notes, and the model to keep."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from matchad.cohort.cohort import Cohort
from matchad.cohort.meta import RowMeta
from matchad.cohort.stages import Stages
from matchad.crossfit.covariate_shift import ShiftTest, covariate_shift
from matchad.crossfit.data import TrainingData
from matchad.crossfit.folds import FINAL, Folds
from matchad.crossfit.follow_up import FollowUp
from matchad.crossfit.markers import MarkerSummary, uses_markers
from matchad.crossfit.outputs import MemberOutputs
from matchad.crossfit.postprocess import CrossFitResult
from matchad.crossfit.visits import VisitResult
from matchad.features.applicability import Applicability
from matchad.forecast.scores import ForecastScores
from matchad.inference.classifiers import Classifier, Landmarks
from matchad.inference.model import Model
from matchad.inference.model_file import on_cpu
from matchad.inference.predictions import Predictions, flag_rows
from matchad.inference.shifted_columns import fit_case_mix
from matchad.inference.visits import VisitModel
from matchad.notes import Note, warnings_in
from matchad.scoring.fitting import fit_decision
from matchad.scoring.metrics import Scores, kappa, score
from matchad.scoring.postprocessor import CalibratedPrediction
from matchad.settings import MIN_SUBJECTS, FitSettings
from matchad.threads import Task


@dataclass(frozen=True, kw_only=True)
class FitResult:
    """All that the analyses and the report need of a fit. Its tensors are on the CPU."""

    cohort: Cohort
    settings: FitSettings
    folds: Folds
    x: Tensor
    """[n, d]: the preprocessed features."""
    embeddings: Tensor
    """[n_members, n, e]"""
    model: Model
    predictions: Predictions
    """Out-of-fold for the rows whose labels were given."""
    scores: dict[str, Scores]
    """``out_of_fold``, and ``masked``, ``other_visits`` and ``sites_held_out`` where they apply."""
    majority_scores: dict[str, Scores]
    """The same, for always answering the commonest given stage."""
    covariate_shift: ShiftTest | None
    disagreement: float
    """One less the mean kappa between a fold's model and the final one."""
    markers: MarkerSummary | None
    """If the prior knew any."""
    visits: VisitResult | None
    """If the fit propagated along them."""
    follow_up: FollowUp | None
    """If it allows forecasts."""
    notes: list[Note]

    @property
    def forecast_scores(self) -> dict[str, ForecastScores]:
        """For histories with and without diagnoses. They take five more fits of the forecaster."""
        return self.follow_up.scores if self.follow_up else {}

    def with_forecasts_scored(self) -> "FitResult":
        """With a warning where forecasts gain nothing."""
        weak = [name for name, scores in self.forecast_scores.items() if scores.skill <= 0]
        notes = [Note("no_forecast_skill", {"kind": name.replace("_", " ")}) for name in weak]
        return replace(self, notes=[*self.notes, *notes])

    @property
    def warnings(self) -> list[str]:
        """Whatever makes the scores suspect, in the cohort or in the fit."""
        return warnings_in([*self.cohort.account.notes, *self.notes])

    def with_sites_held_out(self, by_site: "FitResult | None") -> "FitResult":
        """With the scores of a second fit whose folds are whole sites, if there could be one."""
        if self.cohort.meta.sites is None:
            return self
        if by_site is None:
            return replace(self, notes=[*self.notes, Note("no_site_held_out")])
        within = self.scores["out_of_fold"]
        across = by_site.scores["out_of_fold"]
        notes = list(self.notes)
        if within.kappa is not None and across.kappa is not None:
            usual = min(within.kappa - 0.1, within.intervals["kappa"][0])
            if across.kappa < usual:
                notes.append(Note("site_effect", {"within": within.kappa, "across": across.kappa}))
        return replace(
            self,
            notes=notes,
            scores=self.scores | as_sites_held_out(by_site.scores),
            majority_scores=self.majority_scores | as_sites_held_out(by_site.majority_scores),
        )


def as_sites_held_out(scores: dict[str, Scores]) -> dict[str, Scores]:
    """The out-of-fold scores of a fit by site, under the name that they are reported by."""
    return {"sites_held_out": scores["out_of_fold"]} if scores else {}


def final_model(
    data: TrainingData,
    outputs: MemberOutputs,
    *,
    classifier: Callable[[], Classifier],
    cross_fitted: CrossFitResult,
    visits: VisitModel | None,
    follow_up: FollowUp | Note,
    hyper_parameters: dict[str, Any],
) -> Model:
    """What is kept of the final member to stage new subjects."""
    cohort = data.cohort
    given = data.folds.is_labelled
    proba = cross_fitted.predictions.probabilities.clone()
    proba[given] = one_hot(torch.tensor(data.folds.labels[given]), len(cohort.stages)).to(proba)
    model = Model(
        hyper_parameters=hyper_parameters,
        stages=cohort.stages,
        reading=cohort.reading,
        schema=cohort.schema,
        preprocessor=data.preprocessor,
        supervised_steps=[step.final() for step in data.supervised_steps],
        landmarks=Landmarks.of(
            outputs.embeddings[FINAL].float(),
            outputs.uncalibrated_proba[FINAL],
            outputs.reached[FINAL],
            torch.tensor(cohort.meta.subjects),
        ),
        domain=data.domains[FINAL],
        case_mix=fit_case_mix(
            cohort.features.frame,
            cohort.meta.subjects,
            proba,
            data.preprocessor,
            cohort.reading.markers,
        ),
        postprocessor=cross_fitted.postprocessor,
        visits=visits,
        forecaster=follow_up.forecaster if isinstance(follow_up, FollowUp) else None,
        no_forecast=follow_up.sentence() if isinstance(follow_up, Note) else "",
        shareable=cohort.is_shareable,
        classifier=classifier(),  # last, since another thread may be making it
    )
    return on_cpu(model)


def fit_result(
    data: TrainingData,
    outputs: MemberOutputs,
    calibrated: CalibratedPrediction,
    model: Model,
    *,
    visits: VisitResult | None,
    follow_up: FollowUp | Note,
) -> FitResult:
    """Flag and score the cross-fitted predictions of every row."""
    cohort = data.cohort
    folds = data.folds
    applicability = Applicability(*map(folds.out_of_fold, data.applicability))
    flags = flag_rows(
        cohort.features,
        is_outlier=data.preprocessed.is_outlier,
        reached=folds.out_of_fold(outputs.reached).numpy(),
        applicability=applicability,
        doubtful=_doubtful(calibrated, folds),
    )
    lacks = model.lacking(cohort.features.frame, data.preprocessed.is_missing.cpu(), applicability)
    counts = folds.class_counts(len(cohort.stages))[FINAL]
    class_prior = (counts / counts.sum()).expand_as(calibrated.probabilities)
    testing_shift = Task(lambda: covariate_shift(data), data.context.device)
    scores = held_out_scores(cohort, folds, *calibrated)
    majority_scores = held_out_scores(cohort, folds, class_prior, class_prior.argmax(1))
    shift = testing_shift.result()
    notes = _notes(data, calibrated.stage, shift)
    if visits is not None:
        if (rows := folds.is_labelled & visits.has_diagnosis).any():
            scores["other_visits"] = score_rows(
                cohort, rows, *visits.withheld, weights=folds.weights
            )
        notes += [follow_up] if isinstance(follow_up, Note) else []
    at_chance = [
        Note("chance_level", {"scores": name.replace("_", "-")})
        for name, scored in scores.items()
        if scored.kappa is not None and scored.intervals["kappa"][0] <= 0
    ]
    return FitResult(
        cohort=cohort,
        settings=data.settings,
        folds=folds,
        x=data.preprocessed.x.cpu(),
        embeddings=outputs.embeddings.float().cpu(),
        model=model,
        predictions=Predictions.of(calibrated, cohort.stages, flags, lacks),
        scores=scores,
        majority_scores=majority_scores,
        covariate_shift=shift,
        disagreement=_disagreement(outputs, folds),
        markers=data.markers,
        visits=visits,
        follow_up=follow_up if isinstance(follow_up, FollowUp) else None,
        notes=[*at_chance, *notes, *model.notes],
    )


def held_out_scores(
    cohort: Cohort, folds: Folds, proba: Tensor, stage: Tensor, sets: Tensor | None = None
) -> dict[str, Scores]:
    """The scores of an answer for every row, on each set of held-out rows."""
    held_out = folds.held_out(cohort.labels)
    weights = {"out_of_fold": folds.weights}
    return {
        name: score_rows(cohort, rows, proba, stage, sets, weights=weights.get(name))
        for name, rows in held_out.items()
    }


class LabelledRows(Protocol):
    """What scoring needs of a cohort, be it the one fitted or another."""

    @property
    def labels(self) -> np.ndarray: ...

    @property
    def meta(self) -> RowMeta: ...

    @property
    def stages(self) -> Stages: ...


def score_rows(
    cohort: LabelledRows,
    rows: np.ndarray,
    proba: Tensor,
    stage: Tensor,
    sets: Tensor | None = None,
    *,
    weights: np.ndarray | None = None,
) -> Scores:
    """The scores of an answer for every row, on the marked ones."""
    return score(
        stage[rows],
        proba[rows],
        torch.tensor(cohort.labels[rows]),
        subjects=cohort.meta.subjects[rows],
        names=[str(name) for name in cohort.stages.names],
        ordered=cohort.stages.ordered,
        sets=None if sets is None else sets[rows],
        weights=None if weights is None else weights[rows],
    )


def _disagreement(outputs: MemberOutputs, folds: Folds) -> float:
    """On the rows that a fold's model did not learn from, under one decision rule."""
    proba = outputs.uncalibrated_proba.cpu()
    stage = fit_decision(proba[FINAL], proba[FINAL].sum(0), "kappa")(proba)
    unseen = ~folds.train_mask[:FINAL]
    final = stage[FINAL].expand_as(unseen)
    agreement = (
        kappa(stage[:FINAL][unseen], final[unseen], proba.shape[2]) if unseen.any() else None
    )
    return 0 if agreement is None else 1 - agreement


def _doubtful(calibrated: CalibratedPrediction, folds: Folds) -> np.ndarray:
    """Given labels that are outside the row's set of stages, with a probability under 5%."""
    contradicted = (~calibrated.sets & (calibrated.probabilities < 0.05)).numpy()
    return np.asarray(folds.is_labelled & contradicted[np.arange(len(contradicted)), folds.labels])


def _notes(data: TrainingData, stage: Tensor, shift: ShiftTest | None) -> list[Note]:
    names = data.cohort.stages.names
    coverage = data.settings.model.coverage
    notes = [
        Note("derived", {"name": ratio.name, "sources": [*ratio.numerators, ratio.denominator]})
        for ratio in data.preprocessor.ratios
    ]
    if data.folds.weights is not None and data.cohort.suggested is not None:
        weights = data.folds.weights[data.folds.is_labelled]
        effective = round(float(weights.sum() ** 2 / np.square(weights).sum()))
        n_suggested = int((data.cohort.suggested & data.folds.is_labelled).sum())
        notes.append(Note("reweighted", {"effective": effective}, count=n_suggested))
    if data.screening is not None:
        total = data.preprocessed.x.shape[1]
        notes.append(Note("screened", {"total": total}, count=data.screening.selected.shape[1]))
    if data.markers is not None:
        notes += data.markers.notes
    elif uses_markers(data.cohort, data.settings.model) and not data.cohort.stages.ordered:
        notes.append(Note("unordered_markers"))
    for name, count in zip(names, data.cohort.subjects_per_stage(data.folds.labels), strict=True):
        if count < MIN_SUBJECTS:
            notes.append(Note("few_labels", {"stage": name}, count=count))
        elif (count + 1) * (1 - coverage) < 1 - 1e-9:
            notes.append(Note("weak_coverage", {"stage": name, "coverage": coverage}, count=count))
    chosen = stage.unique().tolist()
    notes += [Note("never_predicted", {"stage": n}) for i, n in enumerate(names) if i not in chosen]
    if shift and shift.is_clear:
        values = {"auroc": shift.auroc, "p": shift.p}
        notes.append(Note("covariate_shift", values, columns=shift.features))
    return notes
