"""The Trainer as matchad sets it up: its processes, its signals and its silence."""

import logging
import os
import signal
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.plugins.io import TorchCheckpointIO
from pytorch_lightning.utilities import rank_zero_only

from matchad.errors import Terminated
from matchad.inference.model_file import write_checkpoint
from matchad.training.base import CohortModule
from matchad.training.callbacks import ThreadsForLargeSteps
from matchad.training.datamodule import CohortDataModule
from matchad.training.devices import accelerator


def run_trainer(
    module: CohortModule,
    data: CohortDataModule,
    *,
    callbacks: Sequence[Callback] = (),
    logger: Logger | None = None,
    resume: Path | None = None,
) -> None:
    """Train ``module`` where the settings of ``data`` say."""
    where = data.settings.trainer
    alone = where.processes == 1
    # SLURM's other tasks are partners only if they are as many as were asked for.
    slurm = not alone and os.environ.get("SLURM_NTASKS") == str(where.processes)
    if alone:  # Lightning took a rank from srun as it was imported, and would log nothing
        rank_zero_only.rank = 0  # type: ignore[attr-defined]
    module.export_unfinished = False
    with _quiet_lightning():
        trainer = Trainer(
            accelerator=accelerator(where),
            devices=where.devices,
            num_nodes=where.num_nodes,
            # Pre-training, and a term whose weight is 0, leave some layers without a gradient.
            strategy="auto" if alone else "ddp_find_unused_parameters_true",
            max_epochs=module.epochs,
            callbacks=[*callbacks, ThreadsForLargeSteps()],
            logger=logger or False,
            plugins=[_CheckpointWriter(), *([] if slurm else [LightningEnvironment()])],
            enable_checkpointing=any(isinstance(c, Checkpoint) for c in callbacks),
            enable_model_summary=False,
            enable_progress_bar=False,
        )
        on_interrupt = signal.getsignal(signal.SIGINT)
        try:
            trainer.fit(module, datamodule=data, ckpt_path=resume, weights_only=True)
        except SystemExit as stop:
            # Lightning exits with 0 on SIGTERM. On Ctrl-C it exits and ignores any further one.
            if trainer.received_sigterm or isinstance(stop, Terminated):
                raise Terminated from None
            signal.signal(signal.SIGINT, on_interrupt)
            raise KeyboardInterrupt from None


class _CheckpointWriter(TorchCheckpointIO):
    """Writes beside the target, where Lightning would go through the temp directory."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        write_checkpoint(checkpoint, Path(path))


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Silence Lightning's notices and tips for one fit, and leave logging as it was."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            warnings.filterwarnings("ignore", message=".*LeafSpec")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
