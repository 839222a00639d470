"""The cohort as tensors on the training device, with its mask, its folds and its batches."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule, Trainer
from torch import Tensor
from torch.nn.functional import embedding

from matchad import limits
from matchad.cohort.cohort import Cohort
from matchad.cohort.read import read_cohort
from matchad.cohort.stages import UNLABELLED
from matchad.errors import InputError
from matchad.features.pipeline import fit_pipeline
from matchad.settings import TOWER_METHODS, FitSettings, TrainSettings, validate
from matchad.training.randomness import numpy_stream, torch_stream
from matchad.training.splits import mask_labels, subject_folds
from matchad.training.team import Team
from matchad.training.views import build_views

_WATCHED = 1500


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
        if settings.method == "paper" and len(cohort) > limits.ROWS_AS_PRINTED:
            raise InputError(
                f"The method paper takes all rows in each step, so its limit is "
                f"{limits.ROWS_AS_PRINTED:,} rows, not {len(cohort):,}. Use the default method."
            )
        self.cohort, self.settings, self.labels = cohort, settings, cohort.labels
        if settings.keep_labels is not None:
            rng = numpy_stream(settings.seed, "mask")
            self.labels = mask_labels(
                cohort.labels, cohort.meta.subjects, settings.keep_labels, rng
            )
        if folds is None:
            rng = numpy_stream(settings.seed, "folds")
            folds = subject_folds(self.labels, cohort.meta.subjects, settings.model.folds, rng)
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

    @cached_property
    def watched(self) -> np.ndarray:
        """The rows that the logs follow: all, or a sample in which up to half have a label."""
        order = numpy_stream(self.settings.seed, "watched").permutation(len(self.labels))
        given = self.labels[order] != UNLABELLED
        first = given & (given.cumsum() <= _WATCHED // 2)
        return np.sort(np.r_[order[first], order[~given], order[given & ~first]][:_WATCHED])

    def setup(self, stage: str) -> None:
        trainer, self.team = self.trainer, Team()
        if trainer:
            self.team = Team(trainer.global_rank, trainer.world_size, trainer.strategy.root_device)
        cohort, settings, device = self.cohort, self.settings, self.team.device
        generator = torch_stream(settings.seed, "donors", device=device)
        self.pipeline, self.prepared = fit_pipeline(
            cohort.features,
            cohort.meta.subjects,
            settings.model,
            generator,
            self.labels != UNLABELLED,
        )
        labels, folds, subjects = (
            torch.tensor(own, device=device)
            for own in (self.labels, self.folds, cohort.meta.subjects)
        )
        self.views = build_views(
            self.prepared, labels, folds, subjects, cohort.stages, settings, self.team
        )

    def stream(self, purpose: str, epoch: int) -> torch.Generator:
        """Random numbers that are this process's own."""
        purpose += f" {self.team.rank}" if self.team.rank else ""
        return torch_stream(self.settings.seed, purpose, epoch, self.team.device)

    def inputs(self, rows: Tensor) -> Tensor:
        """The features of ``rows`` [members, size]. A member never sees gaps beside a label."""
        x, decked = embedding(rows, self.prepared.x), self.prepared.decked
        if decked is None:
            return x
        visible = self.views.visible.gather(1, rows)
        return x.lerp_(embedding(rows, decked), visible[..., None].to(x))

    def train_dataloader(self) -> "_Epochs":
        assert self.trainer is not None
        return _Epochs(self, self.trainer)

    def batches(self, epoch: int) -> list[Batch]:
        """An epoch's batches: a pass over the cohort in pre-training, and then one round."""
        model, visible = self.settings.model, self.views.visible
        (members, n), device = visible.shape, visible.device
        generator = self.stream("batches", epoch)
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
