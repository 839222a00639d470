"""A local model from a stored one, a new cohort and a few of its diagnoses."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch

from matchad.cohort.meta import Visits
from matchad.cohort.stages import UNLABELLED
from matchad.crossfit.splits import subject_folds
from matchad.errors import InputError
from matchad.features.case_mix import MAX_ROWS
from matchad.features.derive import matrix_columns
from matchad.inference.model import Model
from matchad.inference.model_file import on_cpu
from matchad.inference.predictions import Predictions
from matchad.notes import Account, Note
from matchad.randomness import numpy_stream
from matchad.scoring.metrics import Scores, score
from matchad.settings import MIN_SUBJECTS, MIN_SUBJECTS_TO_SHARE
from matchad.threads import task_threads
from matchad.transfer.experts import N_FOLDS
from matchad.transfer.input_checks import with_local_norms, with_local_schema
from matchad.transfer.local import LocalFitter, LocalModel, one_row_each

_NOTED_FROM = 0.25  # standard deviations by which a column was moved


@dataclass(frozen=True, kw_only=True)
class Adaptation:
    """An adapted model, and how it compares with the stored one on the labelled rows."""

    model: Model
    predictions: Predictions
    """For every row. Those of a labelled row come from a model that is blind to its subject."""
    before: Scores
    after: Scores
    notes: list[Note]


@task_threads()
def adapt(
    model: Model,
    table: pd.DataFrame,
    labels: np.ndarray,
    *,
    subjects: np.ndarray,
    visits: Visits | None = None,
    seed: int = 0,
) -> Adaptation:
    """Adapt ``model`` to the rows of ``table``. ``labels`` are positions in its stages, or -1.

    The whole adaptation is repeated without each fold's labels, to score that fold.
    """
    subjects = pd.factorize(subjects)[0]
    labels = np.array(labels, dtype=np.int64)
    given = labels != UNLABELLED
    if (n_labelled := len(np.unique(subjects[given]))) < MIN_SUBJECTS:
        raise InputError(
            f"Adapting a model takes diagnoses of {MIN_SUBJECTS} subjects or more, and the cohort "
            f"has {n_labelled}. Add some, or use the model as it is."
        )
    account = Account()
    start, scarce = with_local_schema(model, table, subjects, account)
    frame = start.schema.transform(table, check_units=False).frame
    frame = frame.assign(**dict.fromkeys(scarce, np.nan))
    blind = model.history(visits, np.full_like(labels, UNLABELLED))

    # No fit reads more than the labelled rows and a sample, with their other visits if they count.
    sample = one_row_each(subjects, np.arange(len(table)), seed)[:MAX_ROWS]
    rows = np.union1d(sample, np.flatnonzero(given))
    if blind is not None:
        rows = np.flatnonzero(np.isin(subjects, subjects[rows]))
    fit = LocalFitter(
        model=start,
        frame=frame.iloc[rows],
        subjects=subjects[rows],
        sample=np.searchsorted(rows, sample),
        visits=None if blind is None else blind.take(rows),
        seed=seed,
    )
    final = fit(labels[rows])
    adapted = with_local_norms(final.model, frame.iloc[sample])
    is_shareable = model.shareable and len(sample) >= MIN_SUBJECTS_TO_SHARE
    adapted = on_cpu(replace(adapted, shareable=is_shareable))

    def blind_to(member: Model, scored: np.ndarray) -> list[torch.Tensor]:
        """The probabilities, stages and sets of the ``scored`` rows, without any diagnosis."""
        read = np.flatnonzero(scored if blind is None else np.isin(subjects, subjects[scored]))
        history = None if blind is None else blind.take(read)
        answer = member.predict(table.iloc[read], check_units=False, history=history)
        return [part[scored[read]] for part in (answer.probabilities, answer.stage, answer.sets)]

    def scores(proba: torch.Tensor, stage: torch.Tensor, sets: torch.Tensor) -> Scores:
        return score(
            stage,
            proba,
            torch.from_numpy(labels[given]),
            subjects=subjects[given],
            names=[str(name) for name in model.stages.names],
            ordered=model.stages.ordered,
            sets=sets,
        )

    predictions = adapted.predict(table, check_units=False, history=model.history(visits, labels))
    parts = predictions.probabilities, predictions.stage, predictions.sets
    fold = subject_folds(labels, subjects, N_FOLDS, numpy_stream(seed, "folds"))
    for held_out in (fold == i for i in range(N_FOLDS)):
        member = fit(np.where(held_out, UNLABELLED, labels)[rows]).model
        for part, values in zip(parts, blind_to(member, held_out), strict=True):
            part[held_out] = values
    after = scores(*(part[given] for part in parts))
    account.add(*_findings(final, frame, labels, subjects), *adapted.notes)
    if after.kappa is not None and after.intervals["kappa"][0] <= 0:
        account.note("chance_level", scores="out-of-fold")
    return Adaptation(
        model=adapted,
        predictions=predictions,
        before=scores(*blind_to(model, given)),
        after=after,
        notes=account.notes,
    )


def _findings(
    final: LocalModel, frame: pd.DataFrame, labels: np.ndarray, subjects: np.ndarray
) -> list[Note]:
    """What the adaptation changed, and what it could not."""
    model, alignment, stack = final
    names, sources = matrix_columns(frame, model.preprocessor.ratios)
    columns = np.array(names)[sources]
    stages = model.stages.names
    shares = zip(stages, alignment.mix.shares.tolist(), strict=True)
    stored, local = stack.exponents.tolist()
    notes = [
        Note("local_mix", {"shares": [f"{stage} {share:.0%}" for stage, share in shares]}),
        Note("pooled", {"stored": stored, "local": local}),
    ]
    shift = (alignment.offset * alignment.is_beyond_chance).numpy()
    order = np.argsort(-np.abs(shift), kind="stable")
    if len(moved := order[np.abs(shift[order]) >= _NOTED_FROM]):
        described = [f"{columns[i]} ({shift[i]:+.1f} SD)" for i in moved]
        notes.append(Note("aligned", {"shifts": described}, count=len(moved)))
    if len(rescaled := columns[(alignment.step.gain != 1).numpy()]):
        notes.append(Note("rescaled", columns=tuple(rescaled.tolist())))
    for position, stage in enumerate(stages):
        if (count := len(np.unique(subjects[labels == position]))) < MIN_SUBJECTS:
            notes.append(Note("few_local_labels", {"stage": stage}, count=count))
    if model.forecaster is not None:
        notes.append(Note("stored_forecaster"))
    return notes
