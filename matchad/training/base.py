"""What every method's LightningModule shares: the descent, the logs, and the checkpoint."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Self, TypeVar, cast

import pandas as pd
import torch
from pytorch_lightning import Callback, LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from matchad.chunks import chunk_size
from matchad.crossfit.data import TrainingData
from matchad.crossfit.folds import FINAL
from matchad.crossfit.outputs import MemberOutputs
from matchad.errors import InputError
from matchad.inference.archive import find_model
from matchad.inference.classifiers import Classifier
from matchad.inference.matching import Matcher
from matchad.inference.model import Model
from matchad.inference.model_file import model_entries, model_in, read_checkpoint
from matchad.nn.visits import VisitPropagation
from matchad.notes import Account
from matchad.settings.commands import model_settings
from matchad.threads import parallel_map
from matchad.training.optimizer import Schedule, plan_steps
from matchad.training.step_log import StepLog
from matchad.training.support import check_data, refuse_unsupported
from matchad.training.transduction import Transduction

TRAINED_ON = "trained_on"
"""The entry of a checkpoint that names the data and the kind of device behind its weights."""
_VISITS_RATE = 0.15

T = TypeVar("T")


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
    has_visits
        Whether it propagates along each person's visits.
    """

    n_inputs: int
    """The columns that the networks take."""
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
        has_visits: bool = False,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.automatic_optimization = False
        self.settings = model_settings(method, settings)
        self.visits = (
            VisitPropagation(n_members, len(stages), ordered=ordered) if has_visits else None
        )
        self.pretrain_epochs: int = getattr(self.settings, "pretrain_epochs", 0)
        self.epochs = self.pretrain_epochs + self.settings.rounds
        self.schedule = Schedule(n_joint_steps=self.settings.rounds * self.settings.steps)
        self.export_unfinished = True
        """Whether checkpoints before the last can predict too, for a pass over the cohort each."""
        self._training_data: TrainingData | None = None
        self._trained_on: dict[str, str] | None = None
        self._is_trained = False
        self._transduction: Transduction | None = None
        self._transduced: list[Tensor] = []
        self._loaded_model: Model | None = None
        self._step_log = StepLog()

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
        networks = [w for name, w in self.named_parameters() if not name.startswith("visits.")]
        groups: list[dict[str, Any]] = [{"params": networks}]
        if self.visits is not None:  # a few weights with a penalty of their own, and far to go
            groups.append({"params": [self.visits.weight], "lr": _VISITS_RATE, "weight_decay": 0})
        optimizer = torch.optim.AdamW(
            groups,
            lr=self.settings.learning_rate,
            weight_decay=self.settings.weight_decay,
            fused=True,
        )
        self.schedule = plan_steps(self.trainer)
        return [optimizer], [LambdaLR(optimizer, self.schedule.warm_up_then_cosine)]

    def descend(self, terms: dict[str, Tensor]) -> None:
        """Take one gradient step on the weighted sum of the loss ``terms``, each [n_members]."""
        optimizer = cast(torch.optim.Optimizer, self.optimizers())
        by_member = torch.zeros((), device=self.device)
        for name, term in terms.items():
            self.log_step(f"loss/{name}", term)
            if weight := self.term_weights[name]:
                by_member = by_member.add(term, alpha=weight)
        loss = by_member.sum()
        optimizer.zero_grad()
        if loss.requires_grad:  # without layers there may be nothing to train
            self.manual_backward(loss)
        optimizer.step()
        cast(LambdaLR, self.lr_schedulers()).step()
        self._is_trained = not self.pretraining
        self._transduction = None

    def log_step(self, name: str, value: Tensor) -> None:
        """Log the members' mean of a value, for the step that is under way."""
        self._step_log.add(name, value, self.global_step)

    def log_epoch(self, name: str, value: Tensor) -> None:
        """The same for an epoch that has ended, at its last step."""
        self._step_log.add(name, value, self.global_step - 1)

    def on_train_epoch_end(self) -> None:
        # Callbacks can monitor the epoch's means.
        self.log_dict(self._step_log.flush(self.trainer), logger=False, batch_size=1)
        if self.trainer.max_epochs == self.trainer.max_steps == -1:  # the learning rate is spent
            self.trainer.should_stop |= self.current_epoch + 1 >= self.epochs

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
        self._trained_on = check_data(dict(self.hparams), self._trained_on, data)
        self._training_data = data
        self._transduction = None

    def check_is_trained(self) -> None:
        """Refuse to go on before any joint training."""
        if not self._is_trained:
            raise InputError(
                "This module has taken no step of joint training in this process: fit it first, or "
                "after ddp_spawn load its checkpoint."
            )

    @property
    def transduction(self) -> Transduction:
        """What the present weights say of the training cohort."""
        # A callback, such as one that averages weights, may have changed them since the last step.
        weights = [weight.detach().cpu() for weight in self.prediction_network.parameters()]
        if self._transduction is None or not all(map(torch.equal, weights, self._transduced)):
            self._transduction = Transduction(self, self.training_data)
            self._transduced = [weight.clone() for weight in weights]
        return self._transduction

    @property
    def needs_whole_cohort(self) -> bool:
        """Whether a sample of rows cannot stand for the cohort between rounds."""
        return False

    def apply_to_rows(
        self,
        network: Callable[[Tensor], T],
        data: TrainingData,
        rows: Tensor,
        *,
        whole: bool = False,
    ) -> list[T]:
        """``network`` of each member's inputs for ``rows``, in parts or ``whole``."""
        size = len(rows) if whole else chunk_size(self.hparams["n_features"], rows.device, 2**18)
        parts = rows.expand(data.folds.n_members, -1).split(size, dim=1)
        return parallel_map(
            lambda part: network(data.inputs(part).to(self.dtype)), parts, rows.device
        )

    # Prediction

    @property
    def predictor(self) -> Model:
        """The final member, as a model that stages new tables."""
        if self._loaded_model is not None:
            stored = self._loaded_model.classifier.state_dict
            weights = self.prediction_network.named_parameters()
            if all(torch.equal(w[FINAL:].to(stored[name]), stored[name]) for name, w in weights):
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
        x = torch.as_tensor(x).to(self.device, cast(torch.dtype, self.dtype))
        if x.ndim not in (2, 3) or x.shape[-1] != self.n_inputs:
            raise InputError(
                f"x has the shape {list(x.shape)}, and the networks take {self.n_inputs} "
                "preprocessed inputs a row: for raw features, pass a DataFrame."
            )
        if x.ndim == 2:
            return self.embed(x.expand(self.hparams["n_members"], -1, -1))[FINAL]
        return self.embed(x)

    def predict_step(self, batch: pd.DataFrame, batch_idx: int = 0) -> pd.DataFrame:
        """The stages of a table's rows, as ``MatchAD.predict_table`` gives them."""
        if not isinstance(batch, pd.DataFrame):
            raise InputError("A batch to predict is a DataFrame: pass matchad.table_loader(table).")
        table = Matcher(self.predictor).of_frame(batch, Account())
        return self.predictor.predict(table).table().set_axis(batch.index)

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add the model, so that ``MatchAD.load`` and ``matchad predict`` read the file too."""
        checkpoint[TRAINED_ON] = self._trained_on
        checkpoint["is_trained"] = self._is_trained
        n_steps = self.schedule.n_pretraining_steps + self.schedule.n_joint_steps
        is_last = self.trainer.should_stop or self.global_step >= n_steps
        if self._is_trained and (is_last or self.export_unfinished):
            saved = checkpoint["state_dict"]  # a callback may have put averaged weights there
            is_own = all(torch.equal(saved[name].to(w), w) for name, w in self.named_parameters())
            checkpoint.update(model_entries((self if is_own else self.twin(saved)).predictor))

    def twin(self, state_dict: Mapping[str, Tensor], **settings: Any) -> Self:
        """A module on the same cohort with these weights, and some ``settings`` changed."""
        changed = {"settings": self.hparams["settings"] | settings}
        other = type(self)(**dict(self.hparams) | changed).to(self.device, self.dtype)
        other.load_state_dict(state_dict)
        other._training_data = self._training_data
        other._is_trained = self._is_trained
        return other

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Restore the model. From a model file, every member becomes the final one."""
        has_model = "model" in checkpoint
        self._loaded_model = model_in(checkpoint, "The checkpoint") if has_model else None
        self._trained_on = checkpoint.get(TRAINED_ON, {"data": "", "device": ""})
        self._is_trained = checkpoint.get("is_trained", True)
        if "state_dict" not in checkpoint:
            stored = cast(Model, self._loaded_model).classifier.state_dict
            for name, values in self.prediction_network.state_dict().items():
                values.copy_(stored[name])
            if self.visits is not None and (visits := cast(Model, self._loaded_model).visits):
                self.visits.weight.detach().copy_(visits.weight)
            checkpoint["state_dict"] = self.state_dict()

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path | IO[bytes],
        map_location: Any = None,
        hparams_file: None = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        **hyper_parameters: Any,
    ) -> Self:
        """Read a training checkpoint, a model file or a run's folder, for any method.

        Unlike Lightning's own, it reads local files only, and always as data. The module is in
        evaluation mode, and on the CPU unless ``map_location`` is another device.
        """
        from matchad.training.methods import RECIPES  # which imports the subclasses

        if hparams_file or hyper_parameters:
            raise InputError("A checkpoint's hyperparameters cannot be replaced: train anew.")
        if isinstance(checkpoint_path, str | Path):
            checkpoint = read_checkpoint(find_model(Path(checkpoint_path)))
        else:
            checkpoint = torch.load(checkpoint_path, map_location="cpu", weights_only=True)
        if TRAINED_ON in checkpoint:
            hyper_parameters = checkpoint["hyper_parameters"]
        else:
            hyper_parameters = model_in(checkpoint, checkpoint_path).hyper_parameters
        kind = RECIPES[hyper_parameters["method"]].module
        module = (cls if issubclass(cls, kind) else kind)(**hyper_parameters)
        module.on_load_checkpoint(checkpoint)
        module.load_state_dict(checkpoint["state_dict"], strict=strict is not False)
        device = map_location if isinstance(map_location, str | torch.device) else "cpu"
        return cast(Self, module.to(device).eval())

    def __getstate__(self) -> dict[str, Any]:
        """A pickled or copied module keeps its model, and nothing per subject."""
        state = super().__getstate__() | {"_training_data": None, "_transduction": None}
        if self._is_trained and self._training_data is not None:
            state["_loaded_model"] = self.predictor
        return state


def check_finite(values: Tensor) -> None:
    """Refuse the output of a network that has diverged."""
    if not values.square().sum().isfinite():
        raise InputError("Training diverged. Lower model.learning_rate or the loss weights.")
