"""What every method's LightningModule shares: the descent, the logs, and the checkpoint."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, cast

import pandas as pd
import torch
from pytorch_lightning import Callback, LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from matchad.chunks import chunk_size
from matchad.cohort.cohort import Cohort
from matchad.crossfit.data import TrainingData
from matchad.crossfit.folds import FINAL, Folds
from matchad.crossfit.outputs import MemberOutputs
from matchad.errors import InputError
from matchad.features.derive import find_ratios, matrix_columns
from matchad.inference.archive import find_model
from matchad.inference.classifiers import Classifier
from matchad.inference.model import Model
from matchad.inference.model_file import model_entries, model_in, read_checkpoint
from matchad.settings import FitSettings
from matchad.settings.commands import model_settings
from matchad.training.batches import n_pretraining_batches
from matchad.training.optimizer import Schedule
from matchad.training.support import refuse_unsupported
from matchad.training.transduction import Transduction

TRAINED_ON = "trained_on"
"""The entry of a checkpoint that names the data and the kind of device behind its weights."""


class CohortModule(LightningModule, ABC):
    """Trains one model for each fold and a final one, as batched tensors that never mix.

    ``module_for(data)`` builds the right subclass with the right sizes. An epoch is a pass of
    pre-training or a round of steps, and the method's settings ask for ``epochs`` of them.

    Parameters
    ----------
    method
        As ``--method`` names it.
    settings
        The method's settings, as built-in values.
    n_features
        The columns of the preprocessed matrix.
    n_members
        The folds, plus one.
    stages, ordered
        The stages' names, and whether they are mildest first.
    seed
        Of the initial weights.
    """

    term_weights: dict[str, float]
    """The weight of each term in the objective."""

    def __init__(
        self,
        *,
        method: str,
        settings: Mapping[str, Any],
        n_features: int,
        n_members: int,
        stages: Sequence[str],
        ordered: bool,
        seed: int,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.automatic_optimization = False
        self.settings = model_settings(method, settings)
        self.pretrain_epochs: int = getattr(self.settings, "pretrain_epochs", 0)
        self.epochs = self.pretrain_epochs + self.settings.rounds
        self.schedule = Schedule(n_joint_steps=self.settings.rounds * self.settings.steps)
        self.export_unfinished = True
        """Whether checkpoints before the last can predict too, for a pass over the cohort each."""
        self._training_data: TrainingData | None = None
        self._trained_on: dict[str, str] | None = None
        self._is_trained = False
        self._transduction: Transduction | None = None
        self._loaded_model: Model | None = None
        self._logs: defaultdict[str, list[Tensor]] = defaultdict(list)
        self.register_load_state_dict_post_hook(_forget_transduction)

    # What a method defines

    @property
    @abstractmethod
    def prediction_network(self) -> nn.Module:
        """The layers that a saved model keeps."""

    @abstractmethod
    def embed(self, x: Tensor) -> Tensor:
        """Each member's embedding [n_members, n, e] of its inputs [n_members, n, n_inputs]."""

    @abstractmethod
    def transduce(self, data: TrainingData, rows: Tensor) -> MemberOutputs:
        """Each member's outputs for these ``rows`` of the cohort, with no other in their graph."""

    @abstractmethod
    def classifier(self) -> Classifier:
        """The final member, as it classifies new rows."""

    # Training

    @property
    def pretraining(self) -> bool:
        """Whether the present epoch is one of pre-training."""
        return self.current_epoch < self.pretrain_epochs

    def configure_callbacks(self) -> list[Callback]:
        refuse_unsupported(self.trainer)  # this is the first hook that a Trainer calls
        return []

    def on_fit_start(self) -> None:
        self.attach(self.trainer.datamodule.training_data)  # type: ignore[attr-defined]

    def on_train_start(self) -> None:
        if self._is_trained and self.pretraining:
            raise InputError(
                "Pre-training again would discard this module's joint training: to train on, "
                "pass its checkpoint as ckpt_path."
            )
        self.train()

    def configure_optimizers(self) -> OptimizerLRScheduler:
        """AdamW, with a warm-up and a cosine that span the Trainer's epochs."""
        optimizer = torch.optim.AdamW(
            self.parameters(),
            lr=self.settings.learning_rate,
            weight_decay=self.settings.weight_decay,
            fused=True,
        )
        self.schedule = self.plan_steps()
        return [optimizer], [LambdaLR(optimizer, self.schedule.warm_up_then_cosine)]

    def plan_steps(self) -> Schedule:
        """The steps that the Trainer's limits leave. Without any, those of ``epochs``."""
        trainer = self.trainer
        total = trainer.estimated_stepping_batches
        per_epoch = trainer.num_training_batches
        data = trainer.datamodule.training_data  # type: ignore[attr-defined]
        per_pretraining_epoch = int(min(per_epoch, n_pretraining_batches(data)))
        per_round = min(per_epoch, self.settings.steps)
        n_joint_steps = total - self.pretrain_epochs * per_pretraining_epoch
        if trainer.max_epochs is not None and trainer.max_epochs >= 0:
            rounds = trainer.max_epochs - self.pretrain_epochs
            n_joint_steps = min(n_joint_steps, rounds * per_round)
        elif math.isinf(total):
            n_joint_steps = self.settings.rounds * per_round
        return Schedule(
            pretrain_epochs=self.pretrain_epochs,
            steps_per_pretraining_epoch=per_pretraining_epoch,
            n_joint_steps=max(1, int(n_joint_steps)),
        )

    def descend(self, terms: dict[str, Tensor]) -> None:
        """Take one gradient step on the weighted sum of the loss ``terms``, each [n_members]."""
        optimizer = cast(torch.optim.Optimizer, self.optimizers())
        weights = self.term_weights
        loss = cast(
            Tensor, sum(weights[name] * terms[name].sum() for name in terms if weights[name])
        )
        optimizer.zero_grad()
        if loss.requires_grad:  # without layers there may be nothing to train
            self.manual_backward(loss)
        optimizer.step()
        cast(LambdaLR, self.lr_schedulers()).step()
        self._is_trained = not self.pretraining
        self._transduction = None
        self._loaded_model = None
        for name, term in terms.items():
            self.log_mean(f"loss/{name}", term)

    def log_mean(self, name: str, value: Tensor) -> None:
        """Add to the mean that is logged as the epoch ends, so that no step syncs the device."""
        self._logs[name].append(value.detach())

    def on_train_epoch_end(self) -> None:
        means = {name: torch.stack(values).float().mean() for name, values in self._logs.items()}
        self.log_dict(means | {"step": float(self.current_epoch + 1)}, sync_dist=True, batch_size=1)
        self._logs.clear()

    # The training cohort

    @property
    def training_data(self) -> TrainingData:
        """What the module trains on, or was trained on."""
        if self._training_data is None:
            raise InputError(
                "This module has seen no cohort in this process: fit it, or pass its data as in "
                "conclude(module, data)."
            )
        return self._training_data

    def attach(self, data: TrainingData) -> None:
        """Take ``data`` as the training cohort, unless out-of-fold scores would then be false."""
        expected = hyper_parameters_for(data.cohort, data.settings, data.folds)
        if dict(self.hparams) != expected | {"seed": self.hparams["seed"]}:
            raise InputError(
                "This module was built for other settings, columns or folds than this data has, "
                "or comes from a model file, which keeps one model: use module_for(data)."
            )
        trained_on = {"data": data.fingerprint, "device": data.context.device.type}
        before = self._trained_on or trained_on
        if before["data"] != trained_on["data"]:
            raise InputError(
                "This module was trained on other rows, labels or folds, so it could not be scored "
                "out of fold on these: use module_for(data)."
            )
        if before["device"] != trained_on["device"]:
            raise InputError(
                f"This training began on the device {before['device']}, and {trained_on['device']} "
                "draws other random numbers: continue there, or remove its checkpoint (last.ckpt) "
                "to start over."
            )
        self._trained_on = trained_on
        self._training_data = data
        self._transduction = None

    def check_is_trained(self) -> None:
        """Refuse to go on before any joint training."""
        if not self._is_trained:
            raise InputError("This module has taken no step of joint training yet: fit it first.")

    @property
    def transduction(self) -> Transduction:
        """What the present weights say of the training cohort."""
        if self._transduction is None:
            self._transduction = Transduction(self, self.training_data)
        return self._transduction

    @property
    def needs_whole_cohort(self) -> bool:
        """Whether a sample of rows cannot stand for the cohort between rounds."""
        return False

    def input_chunks(
        self, data: TrainingData, rows: Tensor, *, whole: bool = False
    ) -> Iterator[Tensor]:
        """Each member's inputs [n_members, size, n_inputs] for ``rows``, in parts or ``whole``."""
        size = len(rows) if whole else chunk_size(self.hparams["n_features"], rows.device, 2**20)
        for part in rows.expand(data.folds.n_members, -1).split(size, dim=1):
            yield data.inputs(part).to(self.dtype)

    # Prediction

    @property
    def predictor(self) -> Model:
        """The final member, as a model that stages new tables."""
        if self._loaded_model is not None:
            return self._loaded_model
        self.check_is_trained()
        return self.transduction.model

    def final_state_dict(self) -> dict[str, Tensor]:
        """The final member's part of ``prediction_network``."""
        return {name: v[FINAL:] for name, v in self.prediction_network.state_dict().items()}

    def forward(self, x: Tensor | pd.DataFrame) -> Tensor:
        """The embedding.

        Inputs [n_members, n, n_inputs], as in a batch's ``x``, give each member's embedding
        [n_members, n, e]. Inputs [n, n_inputs], or a table of features, give the final member's.
        """
        if isinstance(x, pd.DataFrame):
            return self.predictor.embed(x)
        if x.ndim == 2:
            return self.embed(x.expand(self.hparams["n_members"], -1, -1))[FINAL]
        return self.embed(x)

    def predict_step(self, batch: pd.DataFrame, batch_idx: int = 0) -> pd.DataFrame:
        """The stages of a table's rows, as ``MatchAD.predict_table`` gives them."""
        if not isinstance(batch, pd.DataFrame):
            raise InputError("A batch to predict is a DataFrame: pass matchad.table_loader(table).")
        return self.predictor.predict(batch).table().set_axis(batch.index)

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add the model, so that ``MatchAD.load`` and ``matchad predict`` read the file too."""
        checkpoint[TRAINED_ON] = self._trained_on
        checkpoint["is_trained"] = self._is_trained
        is_last = self.trainer.should_stop or self.current_epoch + 1 >= self.epochs
        if self._is_trained and (is_last or self.export_unfinished):
            checkpoint.update(model_entries(self.predictor))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Restore the model. From a model file, every member becomes the final one."""
        has_model = "model" in checkpoint
        self._loaded_model = model_in(checkpoint, "The checkpoint") if has_model else None
        self._trained_on = checkpoint.get(TRAINED_ON, {"data": "", "device": ""})
        self._is_trained = checkpoint.get("is_trained", True)
        if "state_dict" not in checkpoint:
            stored = self.predictor.classifier.state_dict
            for name, values in self.prediction_network.state_dict().items():
                values.copy_(stored[name])
            checkpoint["state_dict"] = self.state_dict()

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | Path, map_location: torch.device | str | None = None
    ) -> Self:
        """Read a training checkpoint, a model file or a run's folder, for any method.

        Unlike Lightning's own, it reads local files only, as data. The module is in evaluation
        mode, and on the CPU unless ``map_location`` names another device.
        """
        from matchad.training.methods import RECIPES  # which imports the subclasses

        path = find_model(Path(checkpoint_path))
        checkpoint = read_checkpoint(path)
        if TRAINED_ON in checkpoint:
            hyper_parameters = checkpoint["hyper_parameters"]
        else:
            hyper_parameters = model_in(checkpoint, path).hyper_parameters
        module = RECIPES[hyper_parameters["method"]].module(**hyper_parameters)
        module.on_load_checkpoint(checkpoint)
        module.load_state_dict(checkpoint["state_dict"])
        return cast(Self, module.to(map_location or "cpu").eval())

    def __getstate__(self) -> dict[str, Any]:
        """A pickled or copied module holds nothing per subject."""
        return super().__getstate__() | {"_training_data": None, "_transduction": None}


def hyper_parameters_for(cohort: Cohort, settings: FitSettings, folds: Folds) -> dict[str, Any]:
    """The arguments of a module that can train on this cohort."""
    frame = cohort.features.frame
    return {
        "method": settings.method,
        "settings": settings.model.model_dump(mode="json"),
        "n_features": len(matrix_columns(frame, find_ratios(frame))[1]),
        "n_members": folds.n_members,
        "stages": [str(name) for name in cohort.stages.names],
        "ordered": cohort.stages.ordered,
        "seed": settings.seed,
    }


def _forget_transduction(module: CohortModule, _: object) -> None:
    module._transduction = None


def check_finite(values: Tensor) -> None:
    """Refuse the output of a network that has diverged."""
    if not values.square().sum().isfinite():
        raise InputError("Training diverged. Lower model.learning_rate or the loss weights.")
