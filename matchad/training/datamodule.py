"""The cohort as tensors on the training device, with its mask, its folds and its batches."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule, Trainer
from torch import Tensor

from matchad.cohort.cohort import Cohort
from matchad.cohort.read import read_cohort
from matchad.cohort.stages import UNLABELLED
from matchad.features.pipeline import fit_pipeline
from matchad.settings import TOWER_METHODS, FitSettings, TrainSettings, validate
from matchad.training.randomness import numpy_stream, torch_stream
from matchad.training.splits import mask_labels, subject_folds
from matchad.training.views import build_views


@dataclass(frozen=True)
class Batch:
    """Row numbers, [members, size]. The first ``labelled`` are those to learn labels from."""

    rows: Tensor
    labelled: int = 0


class CohortDataModule(LightningDataModule):
    """Algorithm 1, label masking, and batches of row numbers.

    ``labels`` holds what training may see. Masked labels stay in ``cohort``, for scoring alone.
    ``folds`` gives each labelled row's fold from 0, and -1 elsewhere; by default they are drawn.
    """

    def __init__(
        self, cohort: Cohort, settings: FitSettings, folds: np.ndarray | None = None
    ) -> None:
        super().__init__()
        self.cohort, self.settings, self.labels = cohort, settings, cohort.labels
        if settings.keep_labels is not None:
            rng = numpy_stream(settings.seed, "mask")
            self.labels = mask_labels(cohort.labels, cohort.subjects, settings.keep_labels, rng)
        if folds is None:
            rng = numpy_stream(settings.seed, "folds")
            folds = subject_folds(self.labels, cohort.subjects, settings.model.folds, rng)
        self.folds = folds

    @classmethod
    def from_files(cls, *data: str | Path, **options: Any) -> "CohortDataModule":
        """Read tables or a folder. ``options`` are those of ``matchad train``."""
        settings = validate(TrainSettings, {"data": data, **options})
        return cls(read_cohort(settings), settings)

    @property
    def held_out(self) -> dict[str, np.ndarray]:
        """The rows to score: ``out_of_fold`` and, if any labels are masked, ``masked``."""
        given = self.labels != UNLABELLED
        masked = (self.cohort.labels != UNLABELLED) & ~given
        return {"out_of_fold": given} | ({"masked": masked} if masked.any() else {})

    def setup(self, stage: str) -> None:
        device = self.trainer.strategy.root_device if self.trainer else torch.device("cpu")
        cohort, seed, model = self.cohort, self.settings.seed, self.settings.model
        self.pipeline, self.prepared = fit_pipeline(
            cohort.features, cohort.subjects, model, torch_stream(seed, "donors", device=device)
        )
        self.views = build_views(
            self.prepared,
            torch.tensor(self.labels, device=device),
            torch.tensor(self.folds, device=device),
            torch.tensor(cohort.subjects, device=device),
            len(cohort.stages),
            cohort.stages.ordered,
            model,
            torch_stream(seed, "prior", device=device),
        )

    def inputs(self, rows: Tensor) -> Tensor:
        """The features of ``rows`` [members, size]. A member never sees gaps beside a label."""
        x, decked = self.prepared.x[rows], self.prepared.decked
        if decked is None:
            return x
        visible = self.views.visible.gather(1, rows)
        return torch.where(visible[..., None], decked[rows], x)

    def train_dataloader(self) -> "_Epochs":
        assert self.trainer is not None
        return _Epochs(self, self.trainer)

    def batches(self, epoch: int) -> list[Batch]:
        """An epoch's batches: a pass over the cohort in pre-training, and then one round."""
        model, visible = self.settings.model, self.views.visible
        (members, n), device = visible.shape, visible.device
        generator = torch_stream(self.settings.seed, "batches", epoch, device)
        everyone = torch.arange(n, device=device)
        if epoch < model.pretrain_epochs:
            order = torch.randperm(n, generator=generator, device=device)
            # Near-equal sizes, since batch normalisation fails on a last batch of one row.
            parts = order.tensor_split(-(-n // model.pretrain_batch_size))
            return [Batch(rows[None]) for rows in parts]
        if self.settings.method == "paper":
            return [Batch(everyone.expand(members, -1))] * model.steps
        if self.settings.method in TOWER_METHODS:
            size = max(1, model.batch_size // 8)  # seven other rows to each labelled one
            lots = torch.rand((model.steps, model.batch_size), generator=generator, device=device)
            pools = ((everyone[own], everyone) for own in visible)
            parts = lots.tensor_split([size], dim=1)
            rows = torch.stack([torch.cat([*map(_pick, own, parts)], dim=1) for own in pools])
            return [Batch(step, size) for step in rows.unbind(1)]
        half = model.batch_size // 2
        withheld = min(half, max(1, int(visible.sum(1).min()) // 2))
        labelled = [_draw(everyone[own], withheld, model.steps, generator) for own in visible]
        others = _draw(everyone, min(half, n), model.steps, generator)
        rows = torch.cat([torch.stack(labelled), others.expand(members, -1, -1)], dim=2)
        return [Batch(step, withheld) for step in rows.unbind(1)]

    def transfer_batch_to_device(
        self, batch: Batch, device: torch.device, dataloader_idx: int
    ) -> Batch:
        return batch  # it was made there


@dataclass(frozen=True)
class _Epochs:
    """Gives Lightning the batches of whichever epoch it is in."""

    data: CohortDataModule
    trainer: Trainer

    def __iter__(self) -> Iterator[Batch]:
        # Not current_epoch, which is one behind when a resumed run fetches its first batch.
        progress: Any = self.trainer.fit_loop.epoch_progress.current
        yield from self.data.batches(progress.processed)


def _pick(rows: Tensor, lots: Tensor) -> Tensor:
    """With replacement, by ``lots`` from 0 to 1."""
    return rows[(lots * len(rows)).long().clamp_max(len(rows) - 1)]


def _draw(rows: Tensor, size: int, steps: int, generator: torch.Generator) -> Tensor:
    """[steps, size] from shuffled passes over ``rows``, with no row twice in a step."""
    per_pass = len(rows) // size
    passes = [
        torch.randperm(len(rows), generator=generator, device=rows.device)[: per_pass * size]
        for _ in range(-(-steps // per_pass))
    ]
    return rows[torch.cat(passes)[: steps * size]].view(steps, size)
