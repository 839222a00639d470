"""The LightningDataModule: a cohort with its mask and its folds, and the loaders over it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader

from matchad.cohort.cohort import Cohort
from matchad.cohort.read import read_cohort
from matchad.crossfit.data import TrainingData, fit_training_data, with_folds
from matchad.crossfit.distributed import DistributedContext
from matchad.crossfit.folds import Folds
from matchad.settings import FitSettings, TrainSettings, validate
from matchad.threads import task_threads
from matchad.training.batches import Batch, n_pretraining_batches, pretraining_batches
from matchad.training.methods import RECIPES


class CohortDataModule(LightningDataModule):
    """Label masking, folds and preprocessing (Algorithm 1) for one cohort.

    Parameters
    ----------
    cohort
        Its masked labels stay there, for scoring alone.
    settings
        The method, which decides the preprocessing and the batches.
    folds
        The labels to train on, and their folds. By default they are drawn from the seed.
    training_data
        The preprocessing and the priors, if they have been fitted already.
    """

    def __init__(
        self,
        cohort: Cohort,
        settings: FitSettings,
        folds: Folds | None = None,
        *,
        training_data: TrainingData | None = None,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.cohort, self.folds = with_folds(cohort, settings, folds)
        self.save_hyperparameters({"keep_labels": settings.keep_labels})
        self._training_data = training_data

    @classmethod
    def from_files(cls, *data: str | Path, **options: Any) -> "CohortDataModule":
        """Read tables, or a folder such as NACC's or ADNI's, with ``matchad train``'s options."""
        settings = validate(TrainSettings, {"data": data, **options})
        return cls(read_cohort(settings), settings)

    @property
    def training_data(self) -> TrainingData:
        """The cohort as tensors, on the device of the last fit, or else on the CPU."""
        return self._training_data or self._fitted(DistributedContext())

    def setup(self, stage: str) -> None:
        """Preprocess on the Trainer's device, and fit what each member takes from its labels."""
        if stage == "fit" and self.trainer is not None:
            context = DistributedContext(
                rank=self.trainer.global_rank,
                world_size=self.trainer.world_size,
                device=self.trainer.strategy.root_device,
            )
            self._fitted(context)

    def train_dataloader(self) -> "EpochLoader":
        return EpochLoader(self.training_data)

    def predict_dataloader(self) -> DataLoader[pd.DataFrame]:
        return table_loader(self.cohort.table)

    def _fitted(self, context: DistributedContext) -> TrainingData:
        if self._training_data is None or self._training_data.context != context:
            with task_threads():
                data = fit_training_data(self.cohort, self.settings, self.folds, context)
            self._training_data = data
        return self._training_data


class EpochLoader:
    """The batches of whichever epoch was last set: a pass of pre-training, or a round of steps."""

    def __init__(self, data: TrainingData) -> None:
        self.data = data
        self.epoch = 0
        self.sampler = self  # where Lightning looks for set_epoch

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        """The batches of the longer kind of epoch."""
        return max(n_pretraining_batches(self.data), self.data.settings.model.steps)

    def __iter__(self) -> Iterator[Batch]:
        settings = self.data.settings
        if self.epoch < getattr(settings.model, "pretrain_epochs", 0):
            yield from pretraining_batches(self.data, self.epoch)
        else:
            yield from RECIPES[settings.method].sampler(self.data, self.epoch)


def table_loader(table: pd.DataFrame) -> DataLoader[pd.DataFrame]:
    """A loader for ``Trainer.predict``, whose one batch is a table of new rows."""
    return DataLoader([table], batch_size=None, collate_fn=pd.DataFrame)  # type: ignore[arg-type]
