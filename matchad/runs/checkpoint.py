"""``last.ckpt``: weights and optimiser state, stamped with the run that they belong to."""

from pathlib import Path
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint

from matchad.errors import InputError
from matchad.inference.model_file import read_checkpoint
from matchad.runs.folder import RunFolder
from matchad.settings import FitSettings
from matchad.training.base import CohortModule

_VERSION = 1
_FREE_TO_CHANGE = {"data", "no_report", "trainer"}


class LastCheckpoint(Checkpoint):
    """Saves after each round, or ten epochs of pre-training."""

    def __init__(self, folder: RunFolder, settings: FitSettings) -> None:
        self.path = folder.last
        self.stamp = {
            "version": _VERSION,
            "inputs": folder.recorded().get("inputs"),
            "processes": settings.trainer.processes,
            **settings.model_dump(mode="json", exclude=_FREE_TO_CHANGE),
        }

    def resumable(self) -> Path | None:
        """The file, if there is one. Lightning never sees one that this run did not write."""
        if not self.path.exists():
            return None
        try:
            stamp = read_checkpoint(self.path).get("matchad")
        except InputError:
            stamp = None
        if not isinstance(stamp, dict):
            fault = "is damaged, or is no training checkpoint of matchad"
        elif stamp.get("version") != _VERSION:
            fault = "is from a newer matchad"
        elif stamp != self.stamp:
            fault = "was trained on other data, or with other settings than config.yaml has"
        else:
            return self.path
        raise InputError(f"{self.path} {fault}. Remove it to start the run over.")

    def on_save_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["matchad"] = self.stamp

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, CohortModule)
        if not module.pretraining or trainer.current_epoch % 10 == 9:
            trainer.save_checkpoint(self.path, weights_only=False)
