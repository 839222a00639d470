"""A command's DataModule, whose preprocessing and priors are fitted while Lightning is imported."""

from importlib import import_module
from typing import TYPE_CHECKING

from matchad.cohort.cohort import Cohort
from matchad.crossfit.data import fit_training_data
from matchad.crossfit.distributed import DistributedContext
from matchad.crossfit.folds import Folds
from matchad.settings import FitSettings
from matchad.threads import Task, task_threads
from matchad.training.devices import accelerator

if TYPE_CHECKING:
    from matchad.training.datamodule import CohortDataModule


@task_threads()
def data_module(
    cohort: Cohort, settings: FitSettings, folds: Folds, *, needed_next: str
) -> "CohortDataModule":
    """For what ``with_folds`` gave. Another thread imports the module that is ``needed_next``."""
    training_data = None
    # A GPU, or several processes, are the Trainer's to set up.
    if accelerator(settings.trainer) == "cpu" and settings.trainer.processes == 1:
        importing = Task(lambda: import_module(needed_next))
        training_data = fit_training_data(cohort, settings, folds, DistributedContext())
        importing.result()

    from matchad.training.datamodule import CohortDataModule

    return CohortDataModule(cohort, settings, folds, training_data=training_data)
