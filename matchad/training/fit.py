"""From a DataModule to a trained module, and from that to its results."""

from collections.abc import Sequence
from pathlib import Path

from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger

from matchad.crossfit.results import FitResult
from matchad.threads import task_threads
from matchad.training.base import CohortModule
from matchad.training.datamodule import CohortDataModule
from matchad.training.devices import repeatable
from matchad.training.methods import RECIPES
from matchad.training.support import hyper_parameters_for
from matchad.training.trainer import run_trainer


def module_for(data: CohortDataModule) -> CohortModule:
    """A new LightningModule for the method and the cohort of ``data``."""
    hyper_parameters = hyper_parameters_for(data.cohort, data.settings, data.folds)
    return RECIPES[data.settings.method].module(**hyper_parameters)


def conclude(module: CohortModule, data: CohortDataModule | None = None) -> FitResult:
    """Stage the training cohort with a trained module, and score it on its held-out labels.

    Parameters
    ----------
    module
        After ``Trainer.fit``, or loaded from a checkpoint that such a fit wrote.
    data
        What it was trained on. Only a loaded module needs it.

    Returns
    -------
    FitResult
        With ``predictions`` for every row, ``scores``, and the ``model`` for new rows.
    """
    if data is not None:
        module.attach(data.training_data)
    module.check_is_trained()
    return module.transduction.result()


def fit(
    data: CohortDataModule,
    *,
    callbacks: Sequence[Callback] = (),
    logger: Logger | None = None,
    resume: Path | None = None,
) -> FitResult:
    """Train on ``data``. Only the callbacks and the logger print or write anything."""
    module = module_for(data)
    with task_threads(), repeatable(data.settings.trainer):
        run_trainer(module, data, callbacks=callbacks, logger=logger, resume=resume)
        return conclude(module)


def fit_by_site(data: CohortDataModule, callbacks: Sequence[Callback] = ()) -> FitResult | None:
    """Train on the same labels in folds of whole sites, if there can be two such folds."""
    folds = data.folds.by_site(data.cohort, data.settings.model.folds)
    if folds is None:
        return None
    return fit(CohortDataModule(data.cohort, data.settings, folds), callbacks=callbacks)
