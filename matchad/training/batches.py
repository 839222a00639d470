"""Each method's batches, gathered on the training device, with a first dimension of members.

A sampler yields one epoch's batches from random streams of that epoch, so a resumed run repeats it.
"""

from collections.abc import Callable, Iterator
from itertools import repeat
from typing import NamedTuple

import torch
from torch import Tensor

from matchad.crossfit.data import TrainingData
from matchad.crossfit.visits import VisitBatch
from matchad.features.adjust import Adjustment
from matchad.features.derive import matrix_columns
from matchad.features.supervised import SupervisedStep, apply_steps
from matchad.nn.augment import Augment
from matchad.nn.objective import normalised
from matchad.randomness import numpy_stream
from matchad.settings.model import GraphSettings, MatchADSettings, SSLSettings
from matchad.threads import prefetched


class PretrainingBatch(NamedTuple):
    """Rows [1, size, d] for the one autoencoder that pre-trains for all members."""

    x: Tensor
    x_corrupt: Tensor


class GraphBatch(NamedTuple):
    """Rows for a step of eq. 13."""

    x: Tensor
    """[n_members, size, n_inputs]"""
    x_corrupt: Tensor
    """``x`` with some cells swapped for those of random rows."""
    y0: Tensor
    """[n_members, size, n_stages]: the initial labels, which are the paper's Y."""
    n_labelled: int
    """The first so many rows have labels that the graph must recover."""
    withheld: Tensor
    """[n_members, size, 1]: those rows, and any copy of them later in the batch."""
    generator: torch.Generator
    visits: VisitBatch | None = None
    """People's visits, with labels that their edges must recover."""


class SSLBatch(NamedTuple):
    """Labelled rows ``x`` with one-hot stages ``y``, and rows ``u`` from the whole cohort."""

    x: Tensor
    y: Tensor
    u: Tensor
    class_prior: Tensor
    augment: Augment


Batch = PretrainingBatch | GraphBatch | SSLBatch
Sampler = Callable[[TrainingData, int], Iterator[Batch]]


def n_pretraining_batches(data: TrainingData) -> int:
    """The batches in an epoch of pre-training, or 0 if there is none."""
    model = data.settings.model
    if not (isinstance(model, GraphSettings) and model.pretrain_epochs):
        return 0
    return -(-len(data.cohort) // model.pretrain_batch_size)


def pretraining_batches(data: TrainingData, epoch: int) -> Iterator[PretrainingBatch]:
    """One shuffled pass over the cohort, which uses no label."""
    x = data.preprocessed.x
    order = torch.randperm(len(x), generator=data.stream("batches", epoch), device=x.device)
    generator = data.stream("steps", epoch)
    # Near-equal sizes, since batch normalisation fails on a last batch of one row.
    for rows in order.tensor_split(n_pretraining_batches(data)):
        yield PretrainingBatch(*_clean_and_corrupt(x[rows[None]], data, [], generator))


def full_batches(data: TrainingData, epoch: int) -> Iterator[GraphBatch]:
    """The whole cohort in each step, as the paper has it."""
    rows = torch.arange(len(data.cohort), device=data.context.device)
    generator = data.stream("steps", epoch)
    for _ in range(data.settings.model.steps):
        yield _graph_batch(data, rows.expand(data.folds.n_members, -1), 0, generator)


def half_labelled_batches(data: TrainingData, epoch: int) -> Iterator[GraphBatch]:
    """Up to half a batch of each member's labelled rows, and then half from the whole cohort."""
    model = data.settings.model
    assert isinstance(model, MatchADSettings)
    generator = data.stream("batches", epoch)
    all_rows = torch.arange(len(data.cohort), device=data.context.device)
    half = model.batch_size // 2
    n_labelled = min(half, max(1, int(data.train_mask.sum(1).min()) // 2))
    labelled = [
        _without_replacement(all_rows[mask], n_labelled, model.steps, generator)
        for mask in data.train_mask
    ]
    others = _without_replacement(all_rows, min(half, len(all_rows)), model.steps, generator)
    rows = torch.cat([torch.stack(labelled), others.expand(len(labelled), -1, -1)], dim=2)
    # A batch is made during the step before it, so the two cannot share their random numbers.
    for_steps = data.stream("steps", epoch)
    batches = (
        _graph_batch(data, step, n_labelled, generator)._replace(generator=for_steps, visits=visits)
        for step, visits in zip(rows.unbind(1), _visit_batches(data, epoch), strict=False)
    )
    yield from prefetched(batches, data.context.device)


def _visit_batches(data: TrainingData, epoch: int) -> Iterator[VisitBatch | None]:
    """Endless. The prior stands for the networks, which change while they train."""
    if data.visits is None:
        yield from repeat(None)
        return
    answers = data.visits.answers(data.y0, data.applicability)
    rng = numpy_stream(data.settings.seed, f"visits {data.context.rank}", epoch)
    while True:
        yield data.visits.batch(answers, rng, data.y0)


def ssl_settings(data: TrainingData) -> SSLSettings:
    """The method's settings, scaled to the cohort's number of labelled subjects."""
    model = data.settings.model
    assert isinstance(model, SSLSettings)
    return model.scaled(len(set(data.cohort.meta.subjects[data.folds.is_labelled].tolist())))


def ssl_batches(data: TrainingData, epoch: int) -> Iterator[SSLBatch]:
    """Seven rows from the whole cohort to each labelled one, drawn with replacement."""
    model = ssl_settings(data)
    device = data.context.device
    all_rows = torch.arange(len(data.cohort), device=device)
    n_labelled = max(1, model.batch_size // 8)
    shape = (model.steps, model.batch_size)
    uniform = torch.rand(shape, generator=data.stream("batches", epoch), device=device)
    labelled = [
        _with_replacement(all_rows[mask], uniform[:, :n_labelled]) for mask in data.train_mask
    ]
    others = _with_replacement(all_rows, uniform[:, n_labelled:])
    rows = torch.cat([torch.stack(labelled), others.expand(len(labelled), -1, -1)], dim=2)
    counts = data.folds.class_counts(len(data.cohort.stages))
    class_prior = normalised(counts[:, None].to(data.y0))
    augment = _augment(data, model, data.stream("steps", epoch))
    for step_rows in rows.unbind(1):
        x, u = data.inputs(step_rows).tensor_split([n_labelled], dim=1)
        y = data.y0.take_along_dim(step_rows[:, :n_labelled, None], dim=1)
        yield SSLBatch(x=x, y=y, u=u, class_prior=class_prior, augment=augment)


def _graph_batch(
    data: TrainingData, rows: Tensor, n_labelled: int, generator: torch.Generator
) -> GraphBatch:
    x, x_corrupt = _clean_and_corrupt(data.features(rows), data, data.input_steps, generator)
    return GraphBatch(
        x=x,
        x_corrupt=x_corrupt,
        y0=data.y0.take_along_dim(rows[..., None], dim=1),
        n_labelled=n_labelled,
        withheld=(rows[..., None] == rows[:, None, :n_labelled]).any(-1, keepdim=True),
        generator=generator,
    )


def _clean_and_corrupt(
    features: Tensor, data: TrainingData, steps: list[SupervisedStep], generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """``features`` after the steps, as they are and with swap noise. Members share the noise."""
    model = data.settings.model
    assert isinstance(model, GraphSettings)
    clean = apply_steps(steps, features)
    if not model.corruption:
        return clean, clean
    x = data.preprocessed.x
    uniform = torch.rand(features.shape[1:], generator=generator, device=x.device, dtype=x.dtype)
    donors = torch.randint(len(x), features.shape[1:2], generator=generator, device=x.device)
    corrupt = features.lerp(data.cells(x, donors[None]), uniform.lt_(model.corruption))
    return clean, apply_steps(steps, corrupt)


def _augment(data: TrainingData, model: SSLSettings, generator: torch.Generator) -> Augment:
    x = data.preprocessed.x

    def selected(values: Tensor) -> Tensor:
        """[n, d] as each member's [n_members, n, n_inputs], without their adjustment."""
        steps = [step for step in data.supervised_steps if not isinstance(step, Adjustment)]
        return apply_steps(steps, values.expand(data.folds.n_members, -1, -1))

    names, sources = matrix_columns(data.cohort.features.frame, data.preprocessor.ratios)
    categorical = data.cohort.features.frame.select_dtypes("category").columns
    is_numeric = [names[i] not in categorical for i in sources]
    source = selected(torch.tensor([sources], device=x.device))
    return Augment(
        donors=apply_steps(data.supervised_steps, x.expand(data.folds.n_members, -1, -1)),
        noise=model.noise * selected(x.new_tensor([is_numeric])),
        leaders=(source[..., None] == source[:, None]).int().argmax(-1),
        corruption=getattr(model, "corruption", 0.0),
        generator=generator,
    )


def _with_replacement(rows: Tensor, uniform: Tensor) -> Tensor:
    """Sample ``rows`` with replacement, from uniform draws."""
    return rows[(uniform * len(rows)).long().clamp_max(len(rows) - 1)]


def _without_replacement(rows: Tensor, size: int, steps: int, generator: torch.Generator) -> Tensor:
    """[steps, size] from shuffled passes over ``rows``, with no row twice in a step."""
    per_pass = len(rows) // size
    passes = [
        torch.randperm(len(rows), generator=generator, device=rows.device)[: per_pass * size]
        for _ in range(-(-steps // per_pass))
    ]
    return rows[torch.cat(passes)[: steps * size]].view(steps, size)
