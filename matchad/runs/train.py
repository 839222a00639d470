"""``matchad train`` as a function: fit a cohort, and fill the run's folder."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import pandas as pd
from pytorch_lightning import Callback
from pytorch_lightning.loggers import TensorBoardLogger
from pytorch_lightning.loggers.logger import DummyLogger

from matchad.cohort.read import read_cohort
from matchad.cohort.stages import UNLABELLED
from matchad.evaluation.reference import logistic_scores
from matchad.inference.model_file import save_model
from matchad.report.sections import score_sentences
from matchad.runs import report
from matchad.runs.board import HeldOutKappa, log_results
from matchad.runs.checkpoint import LastCheckpoint
from matchad.runs.folder import RunFolder, write_json
from matchad.runs.tables import write_csv
from matchad.scoring.metrics import Scores
from matchad.settings import TrainSettings
from matchad.training.datamodule import CohortDataModule
from matchad.training.fit import Fit, fit
from matchad.training.splits import site_folds


@dataclass(frozen=True)
class Trained:
    """A fit, and the scores of simpler methods on its labels and folds."""

    result: Fit
    logistic: dict[str, Scores]

    @property
    def rivals(self) -> dict[str, dict[str, Scores]]:
        majority = self.result.baselines
        return {"logistic regression": self.logistic, "always the majority stage": majority}


def train(data: CohortDataModule, folder: RunFolder, callbacks: Sequence[Callback] = ()) -> Trained:
    """Train, from the folder's ``last.ckpt`` if it has one, and write the results there."""
    last = LastCheckpoint(folder, data.settings)
    logger = TensorBoardLogger(folder.path, name="", version="", default_hp_metric=False)
    result = fit(data, [*callbacks, HeldOutKappa(), last], logger, last.resumable())
    save_model(result.model, folder.model)
    write_csv(_prediction_table(data, result), folder.predictions, digits=8)
    trained = Trained(result, logistic_scores(data))
    if data.cohort.meta.sites is not None:
        trained = _with_sites_held_out(data, trained, callbacks)
    result = trained.result
    log_results(logger, data.settings, result)
    rivals = {"majority_baseline": result.baselines, "logistic_regression": trained.logistic}
    metrics = {
        name: asdict(scores)
        | {key: asdict(own[name]) for key, own in rivals.items() if name in own}
        for name, scores in result.scores.items()
    }
    stages = {"stages": result.model.stages.names, "ordered": result.model.stages.ordered}
    write_json(folder.metrics, stages | metrics | {"notes": result.notes + result.drift})
    return trained


def assist(settings: TrainSettings, resumed: RunFolder | None) -> None:
    """Take part in the fits of ``train`` as a further process of DDP, which writes nothing."""
    data = CohortDataModule(read_cohort(settings), settings)
    last = LastCheckpoint(resumed or RunFolder(Path()), data.settings)
    fit(data, [HeldOutKappa(), last], DummyLogger(), last.resumable() if resumed else None)
    if by_site := _by_site(data):
        fit(by_site)


def report_training(data: CohortDataModule, trained: Trained, folder: RunFolder) -> None:
    """Write the analyses, the figures and ``report.html``."""
    result = trained.result
    analysis = report.write_analysis(data, result, folder)
    said = [result.predictions.sentences()[0], *score_sentences(result.scores, trained.logistic)]
    said += result.drift
    body = report.fit_sections(data, result, analysis, trained.rivals)
    answer = report.answer_section(said, analysis)
    report.write_report([answer, *body, report.methods_section(data)], folder)


def _prediction_table(data: CohortDataModule, result: Fit) -> pd.DataFrame:
    cohort, table = data.cohort, result.predictions.table()
    table.insert(0, "id", cohort.meta.ids)
    table.insert(1, "given", cohort.stages.decode(data.labels))
    if "masked" in data.held_out:
        hidden = pd.Series(cohort.labels).where(data.held_out["masked"], UNLABELLED)
        table["masked"] = cohort.stages.decode(hidden.to_numpy())
    return table


def _by_site(data: CohortDataModule) -> CohortDataModule | None:
    """The cohort with folds of whole sites, if it has two."""
    cohort = data.cohort
    if cohort.meta.sites is None:
        return None
    folds = site_folds(
        data.labels, cohort.meta.subjects, cohort.meta.sites.codes, data.settings.model.folds
    )
    return CohortDataModule(cohort, data.settings, folds) if folds.max() > 0 else None


def _with_sites_held_out(
    data: CohortDataModule, trained: Trained, callbacks: Sequence[Callback]
) -> Trained:
    """Add the scores of a second fit, whose folds are whole sites."""
    result, by_site = trained.result, _by_site(data)
    if by_site is None:
        note = "No site could be held out: that takes two labelled sites with no subject in common."
        return replace(trained, result=replace(result, notes=[*result.notes, note]))
    second = fit(by_site, callbacks)

    def joined(first: dict[str, Scores], again: dict[str, Scores]) -> dict[str, Scores]:
        return first | ({"sites_held_out": again["out_of_fold"]} if again else {})

    scores, majority = (
        joined(result.scores, second.scores),
        joined(result.baselines, second.baselines),
    )
    logistic = joined(trained.logistic, logistic_scores(by_site))
    return Trained(replace(result, scores=scores, baselines=majority), logistic)
