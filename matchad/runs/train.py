"""``matchad train`` as a function: fit a cohort, and fill the run's folder."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import pandas as pd
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.loggers import TensorBoardLogger

from matchad.cohort.stages import UNLABELLED
from matchad.errors import InputError
from matchad.inference.model_file import read_checkpoint, save_model
from matchad.runs.board import HeldOutKappa, log_results
from matchad.runs.folder import RunFolder, write_json
from matchad.runs.tables import write_csv
from matchad.training.base import CohortModule
from matchad.training.datamodule import CohortDataModule
from matchad.training.fit import Fit, fit
from matchad.training.splits import site_folds


def train(data: CohortDataModule, folder: RunFolder, callbacks: Sequence[Callback] = ()) -> Fit:
    """Train, from the folder's ``last.ckpt`` if it has one, and write the results there."""
    resume = folder.last if folder.last.exists() else None
    if resume and "optimizer_states" not in read_checkpoint(resume):
        raise InputError(f"{resume} is not a training checkpoint. Remove it to start the run over.")
    logger = TensorBoardLogger(folder.path, name="", version="", default_hp_metric=False)
    result = fit(data, [*callbacks, HeldOutKappa(), _LastCheckpoint(folder)], logger, resume)
    save_model(result.model, folder.model)
    write_csv(_prediction_table(data, result), folder.predictions, digits=8)
    if data.cohort.sites is not None:
        result = _with_sites_held_out(data, result, callbacks)
    log_results(logger, data.settings, result)
    metrics = {
        name: asdict(scores) | {"majority_baseline": asdict(result.baselines[name])}
        for name, scores in result.scores.items()
    }
    stages = {"stages": result.model.stages.names, "ordered": result.model.stages.ordered}
    write_json(folder.metrics, stages | metrics | {"notes": result.notes})
    return result


def _prediction_table(data: CohortDataModule, result: Fit) -> pd.DataFrame:
    cohort, table = data.cohort, result.predictions.table()
    table.insert(0, "id", cohort.ids.to_numpy())
    table.insert(1, "given", cohort.stages.decode(data.labels))
    if "masked" in data.held_out:
        hidden = pd.Series(cohort.labels).where(data.held_out["masked"], UNLABELLED)
        table["masked"] = cohort.stages.decode(hidden.to_numpy())
    return table


def _with_sites_held_out(data: CohortDataModule, result: Fit, callbacks: Sequence[Callback]) -> Fit:
    """Add the scores of a second fit, whose folds are whole sites."""
    cohort = data.cohort
    assert cohort.sites is not None
    folds = site_folds(data.labels, cohort.subjects, cohort.sites, data.settings.model.folds)
    if folds.max() == 0:
        note = "No site could be held out: that takes two labelled sites with no subject in common."
        return replace(result, notes=[*result.notes, note])
    second = fit(CohortDataModule(cohort, data.settings, folds), callbacks)
    return replace(
        result,
        scores=result.scores | {"sites_held_out": second.scores["out_of_fold"]},
        baselines=result.baselines | {"sites_held_out": second.baselines["out_of_fold"]},
    )


class _LastCheckpoint(Checkpoint):
    """Keeps ``last.ckpt``: weights and optimiser state, after each round or ten epochs."""

    def __init__(self, folder: RunFolder) -> None:
        self.path = folder.last

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, CohortModule)
        if not module.pretraining or trainer.current_epoch % 10 == 9:
            trainer.save_checkpoint(self.path, weights_only=False)
