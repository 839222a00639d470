"""What a user's own Trainer may not ask of matchad's modules, each refused in a sentence."""

from pytorch_lightning import Trainer
from pytorch_lightning.trainer.states import TrainerFn

from matchad.errors import InputError, listing

_PRECISIONS = ("32-true", "64-true", "bf16-mixed")


def refuse_unsupported(trainer: Trainer) -> None:
    """Raise ``InputError`` before Lightning would fail obscurely, or the scores would be wrong."""
    if trainer.state.fn in (TrainerFn.VALIDATING, TrainerFn.TESTING):
        raise InputError(
            "There is no validation or test loop, since the fit scores every label out of fold: "
            "read conclude(module).scores."
        )
    if trainer.state.fn != TrainerFn.FITTING:
        return
    if not hasattr(getattr(trainer, "datamodule", None), "folds"):
        raise InputError("Pass the CohortDataModule itself, as in fit(module, datamodule=data).")
    if trainer.gradient_clip_val:
        raise InputError(
            "gradient_clip_val is not supported, since one norm over all folds' models would let "
            "a fold's labels shape the model that scores them."
        )
    if trainer.accumulate_grad_batches != 1:
        raise InputError(
            "accumulate_grad_batches is not supported, since each step builds a graph of its own: "
            "raise the setting batch_size instead."
        )
    if trainer.precision not in _PRECISIONS:
        raise InputError(
            f"The precision {trainer.precision} is too narrow for distances and their gradients: "
            f"use one of {listing(_PRECISIONS)}."
        )
