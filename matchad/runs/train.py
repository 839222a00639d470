"""``matchad train`` as a function: fit a cohort, and fill the run's folder."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from pytorch_lightning import Callback
from pytorch_lightning.loggers import TensorBoardLogger

from matchad.analysis.analyse import Estimates, analyse, begin_attribution, estimate
from matchad.analysis.attribution import Attribution
from matchad.cohort.stages import UNLABELLED
from matchad.crossfit.results import FitResult, as_sites_held_out
from matchad.evaluation.reference import (
    DEMOGRAPHICS,
    carry_forward_scores,
    demographic_scores,
    logistic_scores,
)
from matchad.inference.model_file import save_model
from matchad.report import changes, prevalence, sections
from matchad.report.over_time import forecast_sentence
from matchad.report.performance import held_out_kappas, score_sentences
from matchad.report.summary import MAJORITY
from matchad.runs import report
from matchad.runs.board import log_results
from matchad.runs.checkpoint import LastCheckpoint
from matchad.runs.folder import RunFolder, write_json
from matchad.runs.tables import write_csv
from matchad.scoring.metrics import Scores
from matchad.threads import Task
from matchad.training.callbacks import HeldOutKappa
from matchad.training.datamodule import CohortDataModule
from matchad.training.fit import fit, fit_by_site


@dataclass(frozen=True)
class Trained:
    """A fit, and the scores of simpler methods on its labels and folds."""

    result: FitResult
    logistic: dict[str, Scores]
    age_and_sex: dict[str, Scores]
    """Those of logistic regression on whichever of the two the cohort has."""
    nearest: dict[str, Scores]
    """Those of carrying a person's other diagnosis over, where there are visits."""
    estimates: Estimates
    attributing: Task[Attribution] | None
    """Begun early for a report, since it is the longest analysis."""

    @property
    def baselines(self) -> dict[str, dict[str, Scores]]:
        """The simpler methods' scores, by the names that tables give them."""
        majority = self.result.majority_scores
        known = [role for role in DEMOGRAPHICS if role in self.result.cohort.meta.covariates]
        return {
            "logistic regression": self.logistic,
            f"{' and '.join(known)} alone": self.age_and_sex,
            "carry forward": self.nearest,
            MAJORITY: majority,
        }


def train(
    data: CohortDataModule,
    folder: RunFolder,
    *,
    resume: Path | None = None,
    callbacks: Sequence[Callback] = (),
    writes: bool = True,
    will_report: bool = False,
) -> Trained | None:
    """Train, from the checkpoint to ``resume`` if there is one, and write the results.

    Under DDP every process runs this, or the others would wait for it. Only the first ``writes``,
    and has anything to return.
    """
    logger = TensorBoardLogger(folder.path, name="", version="", default_hp_metric=False)
    last = LastCheckpoint(folder, data.settings)
    result = fit(data, callbacks=[*callbacks, HeldOutKappa(), last], logger=logger, resume=resume)
    if writes:
        save_model(result.model, folder.model)
        write_csv(_prediction_table(result), folder.predictions, digits=8)
    by_site = fit_by_site(data, callbacks)
    if not writes:
        return None
    attributing = begin_attribution(result) if will_report else None
    logistic = logistic_scores(result)
    age_and_sex = demographic_scores(result)
    if by_site is not None:
        logistic |= as_sites_held_out(logistic_scores(by_site))
        age_and_sex |= as_sites_held_out(demographic_scores(by_site))
    result = result.with_sites_held_out(by_site).with_forecasts_scored()
    nearest = carry_forward_scores(result)
    log_results(logger, result)
    baselines = {
        "majority_baseline": result.majority_scores,
        "logistic_regression": logistic,
        "age_and_sex": age_and_sex,
        "carry_forward": nearest,
    }
    metrics = {
        name: asdict(scores)
        | {key: asdict(baseline[name]) for key, baseline in baselines.items() if name in baseline}
        for name, scores in result.scores.items()
    }
    estimates = estimate(result)
    for name, performance in estimates.performance.items():
        metrics[name] |= performance.record()
    metrics["prevalence"] = estimates.prevalence.record()
    if estimates.added_value:
        metrics["added_value"] = estimates.added_value.record()
    if forecasts := result.forecast_scores:
        metrics["forecast"] = {name: asdict(scores) for name, scores in forecasts.items()}
    if result.markers:
        metrics["markers"] = result.markers.record()
    stages = {"stages": result.model.stages.names, "ordered": result.model.stages.ordered}
    notes = {
        "warnings": result.warnings,
        "notes": [note.sentence() for note in result.notes],
        "note_records": [note.record() for note in result.notes],
    }
    write_json(folder.metrics, stages | metrics | notes)
    return Trained(result, logistic, age_and_sex, nearest, estimates, attributing)


def report_training(trained: Trained, folder: RunFolder) -> None:
    """Write the analyses, the figures and ``report.html``."""
    result = trained.result
    baselines = trained.baselines
    analysis = analyse(result, trained.estimates, trained.attributing)
    writing = Task(partial(report.write_analysis, analysis, folder))
    answers = {
        "How many are in each stage": prevalence.sentences(analysis.prevalence),
        "How well it stages": score_sentences(result.scores, baselines),
        "What changes": changes.change_sentences(analysis.progression.shifts),
        "Over time": forecast_sentence(result.forecast_scores),
    }
    plots = [prevalence.prevalence_plot(analysis.prevalence)]
    if result.scores["out_of_fold"].kappa is not None:
        plots.append(held_out_kappas(result.settings.method, result.scores, baselines))
    parts = [
        sections.answer_section(answers, plots, result.warnings, sections.CAUTION_ON_CHANGES),
        report.cohort_section(result, analysis),
        *report.fit_sections(result, analysis, baselines),
        *report.closing_sections(result, analysis, has_model=True),
    ]
    report.write_report(parts, folder, after=writing)


def _prediction_table(result: FitResult) -> pd.DataFrame:
    cohort = result.cohort
    given = cohort.stages.decode(result.folds.labels)
    table = cohort.meta.keys.assign(given=given).join(result.predictions.table())
    if (masked := result.folds.held_out(cohort.labels).get("masked")) is not None:
        table["masked"] = cohort.stages.decode(np.where(masked, cohort.labels, UNLABELLED))
    return table
