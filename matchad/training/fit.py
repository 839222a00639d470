"""Run the Trainer, and turn its module into predictions, scores and a model to keep."""

import logging
import os
import signal
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.plugins.io import TorchCheckpointIO
from torch import Tensor

from matchad.errors import InputError, Terminated, counted, listing
from matchad.inference.model import Landmarks, Model
from matchad.inference.model_file import on_cpu, write_checkpoint
from matchad.inference.predictions import Predictions, flag_rows
from matchad.scoring.decision import Rule
from matchad.scoring.metrics import Scores, score
from matchad.settings import MIN_SUBJECTS, TOWER_METHODS, TrainerSettings
from matchad.training.base import CohortModule
from matchad.training.datamodule import CohortDataModule
from matchad.training.drift import drift_notes
from matchad.training.module import MatchADModule
from matchad.training.staging import Staging, reported
from matchad.training.threads import one_blas_thread
from matchad.training.tower_module import TowerModule
from matchad.training.verdicts import doubtful


@dataclass(frozen=True)
class Fit:
    """The result of training."""

    model: Model
    predictions: Predictions
    """Out-of-fold for the rows whose labels were given."""
    scores: dict[str, Scores]
    """``out_of_fold`` and, when labels were masked, ``masked``."""
    baselines: dict[str, Scores]
    """The same, for always answering the commonest given stage."""
    notes: list[str]
    """Sentences on what was derived, and on stages that the model barely knows."""
    drift: list[str]
    """A sentence, if the unlabelled subjects differ clearly from the labelled ones."""
    staging: Staging


def fit(
    data: CohortDataModule,
    callbacks: Sequence[Callback] = (),
    logger: Logger | None = None,
    resume: Path | None = None,
) -> Fit:
    """Train on ``data``. Only the callbacks and the logger print or write anything."""
    with one_blas_thread():
        return conclude(run_trainer(data, callbacks, logger, resume))


def module_for(data: CohortDataModule) -> CohortModule:
    """The LightningModule of the method that ``data`` was set up for."""
    return TowerModule(data) if data.settings.method in TOWER_METHODS else MatchADModule(data)


def run_trainer(
    data: CohortDataModule,
    callbacks: Sequence[Callback] = (),
    logger: Logger | None = None,
    resume: Path | None = None,
) -> CohortModule:
    """The trained module, on the device that trained it."""
    module, where = module_for(data), data.settings.trainer
    alone = where.processes == 1
    # SLURM's other tasks are partners only if they are as many as were asked for.
    slurm = not alone and os.environ.get("SLURM_NTASKS") == str(where.processes)
    with _quiet_lightning():
        trainer = Trainer(
            accelerator=accelerator(where),
            devices=where.devices,
            num_nodes=where.num_nodes,
            # Pre-training, and a term whose weight is 0, leave some layers without a gradient.
            strategy="auto" if alone else "ddp_find_unused_parameters_true",
            max_epochs=module.epochs,
            callbacks=list(callbacks),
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
    return module.to(data.prepared.x.device)


def trained_model(module: CohortModule, rule: Rule) -> Model:
    """What is kept of a trained module to stage new subjects."""
    data, parts, staging = module.data, module.parts, module.staging()
    cohort = data.cohort
    model = Model(
        method=data.settings.method,
        settings=parts,
        stages=cohort.stages,
        reading=cohort.reading,
        schema=cohort.schema,
        pipeline=data.pipeline,
        weights=module.kept_weights(),
        landmarks=Landmarks.of(
            staging.embedding,
            staging.raw[-1],
            staging.reached[-1],
            torch.tensor(cohort.meta.subjects),
        ),
        rule=rule,
    )
    return on_cpu(model)


def conclude(module: CohortModule) -> Fit:
    """The results of a trained module."""
    data, cohort = module.data, module.data.cohort
    staging = module.to(data.prepared.x.device).staging()
    reached = reported(staging.reached, data.folds).numpy()
    judged, counts = module.judged(), data.views.counts[-1].cpu()
    verdict, contradicted = judged.verdict, doubtful(judged.verdict, data.labels)
    flags = flag_rows(cohort.features, data.prepared.outlier, reached, contradicted)
    predictions = Predictions(**vars(verdict), stages=cohort.stages, flags=flags)
    shares = (counts / counts.sum()).expand_as(verdict.probabilities)
    return Fit(
        trained_model(module, judged.rule),
        predictions,
        held_out_scores(data, verdict.stage, verdict.probabilities, verdict.sets),
        held_out_scores(data, shares.argmax(1), shares),
        _notes(data, predictions),
        drift_notes(data),
        staging,
    )


def _notes(data: CohortDataModule, predictions: Predictions) -> list[str]:
    names = data.cohort.stages.names
    notes = [
        f"Derived {ratio.name} from {listing([*ratio.numerators, ratio.denominator])}."
        for ratio in data.pipeline.ratios
    ]
    for name, count in zip(names, data.cohort.subjects_per_stage(data.labels), strict=True):
        if count < MIN_SUBJECTS:
            notes.append(
                f"Stage {name!r} has only {counted(count, 'labelled subject')} to learn from."
            )
    chosen = predictions.stage.unique().tolist()
    notes += [
        f"Stage {name!r} is never predicted." for i, name in enumerate(names) if i not in chosen
    ]
    return notes


def held_out_scores(
    data: CohortDataModule, stage: Tensor, p: Tensor, sets: Tensor | None = None
) -> dict[str, Scores]:
    """The scores of an answer for every row, on each of ``data.held_out``."""
    cohort, truth = data.cohort, torch.tensor(data.cohort.labels)
    kinds = [str(name) for name in cohort.stages.names], cohort.stages.ordered
    return {
        name: score(
            stage[rows],
            p[rows],
            truth[rows],
            cohort.meta.subjects[rows],
            *kinds,
            None if sets is None else sets[rows],
        )
        for name, rows in data.held_out.items()
    }


def accelerator(settings: TrainerSettings) -> str:
    """CUDA or the CPU. Apple's GPUs lack double precision, so ``auto`` must not pick them."""
    wanted = settings.accelerator
    if wanted in ("gpu", "cuda") and not torch.cuda.is_available():
        raise InputError("No CUDA GPU is available. Leave trainer.accelerator at auto.")
    if wanted == "cpu" or not torch.cuda.is_available():
        return "cpu"
    if settings.devices > (found := torch.cuda.device_count()):
        raise InputError(f"trainer.devices is {settings.devices}, with {counted(found, 'GPU')}.")
    return "cuda"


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
