"""TensorBoard, beyond the losses that the module logs. Nothing here is per subject."""

from pathlib import Path
from typing import Any

import torch
import yaml
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import TensorBoardLogger

from matchad.files import write_bytes
from matchad.report.figures import confusion_figure, landmark_figure
from matchad.scoring.metrics import kappa
from matchad.settings import FitSettings
from matchad.training.base import CohortModule
from matchad.training.fit import Fit
from matchad.training.verdicts import judge


class HeldOutKappa(Callback):
    """Logs held-out kappa after each round. Training never reads it."""

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        assert isinstance(module, CohortModule) and trainer.logger is not None
        if module.pretraining:
            return
        data, rows = module.data, module.data.watched
        stage = judge(module.glance().raw, data, module.parts, rows).verdict.stage
        truth = torch.tensor(data.cohort.labels[rows])
        for name, held_out in data.held_out.items():
            own = held_out[rows]
            value = kappa(stage[own], truth[own], len(data.cohort.stages)) if own.any() else None
            if value is not None:
                trainer.logger.log_metrics({f"kappa/{name}": value}, trainer.current_epoch + 1)


def log_results(logger: TensorBoardLogger, settings: FitSettings, result: Fit) -> None:
    """The confusion matrices, the landmarks, and the hyperparameters with the scores they gave."""
    writer, model = logger.experiment, result.model
    names = [str(name) for name in model.stages.names]
    for name, scores in result.scores.items():
        figure = confusion_figure(scores.confusion, names, name.replace("_", " ").capitalize())
        writer.add_figure(f"confusion/{name}", figure, close=False)
    if len(points := model.landmarks.embedding):
        stage = model.rule(model.landmarks.probabilities).stage.numpy()
        writer.add_figure("landmarks", landmark_figure(points.numpy(), stage, names), close=False)
    values: dict[str, Any] = settings.model_dump(
        include={"method", "keep_labels", "seed", "model"}, mode="json"
    )
    kappas = {
        f"final_kappa/{name}": s.kappa for name, s in result.scores.items() if s.kappa is not None
    }
    write_bytes(Path(logger.log_dir, logger.NAME_HPARAMS_FILE), yaml.safe_dump(values).encode())
    logger.log_hyperparams(values, kappas)
    logger.finalize("success")
