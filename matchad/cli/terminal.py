"""What the commands print."""

import shlex
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from matchad.cohort.cohort import Cohort
from matchad.cohort.stages import UNLABELLED, Stages
from matchad.cohort.table import Account, Table
from matchad.errors import counted
from matchad.report.text import number
from matchad.runs.folder import RunFolder

if TYPE_CHECKING:
    from matchad.inference.predictions import Predictions
    from matchad.scoring.metrics import Scores
    from matchad.training.fit import Fit


def show_account(account: Account) -> None:
    """What was read, and what was dropped, masked or guessed."""
    for sentence in account.sentences:
        print(sentence if sentence.startswith("Read ") else f"  {sentence}")


def show_cohort(cohort: Cohort) -> None:
    """The account, and the cohort that came of it."""
    show_account(cohort.account)
    _show_summary(
        cohort.features.frame, cohort.blocks, cohort.subjects, cohort.stages, cohort.labels
    )


def show_prepared(table: Table, stages: Stages) -> None:
    """As ``show_cohort``, for what ``prepare`` wrote."""
    show_account(table.account)
    _show_summary(table.frame, table.blocks, table.people, stages, stages.encode(table.labels))


def _show_summary(
    frame: pd.DataFrame,
    blocks: dict[str, str],
    subjects: np.ndarray,
    stages: Stages,
    labels: np.ndarray,
) -> None:
    counts = [f"{name} ({(labels == i).sum():,})" for i, name in enumerate(stages.names)]
    kind, mark = ("Stages", " < ") if stages.ordered else ("Classes", ", ")
    print(f"\n{counted(len(labels), 'row')} of {counted(subjects.max() + 1, 'subject')}.")
    print(f"  {kind}: {mark.join(counts) or 'none'}; {(labels == UNLABELLED).sum():,} unlabelled.")
    for block in dict.fromkeys(blocks.values()):
        missing = frame[[name for name in blocks if blocks[name] == block]].isna().to_numpy()
        lacking = missing.all(axis=1).sum()
        print(
            f"  {block}: {counted(missing.shape[1], 'feature')}, {missing.mean():.1%} missing"
            + (f", none in {counted(lacking, 'row')}." if lacking else ".")
        )
    sys.stdout.flush()


def show_run(result: "Fit", folder: RunFolder) -> None:
    """The held-out scores beside the baseline's, the stages given out, and where the files are."""
    rows = [["Held-out scores", "n", "kappa", "accuracy", "balanced", "macro F1", "AUROC"]]
    for name, scores in result.scores.items():
        rows.append(_score_row(f"  {name.replace('_', ' ')}", scores))
        rows.append(_score_row("    always the majority stage", result.baselines[name]))
    show_table(rows)
    scores = result.scores["out_of_fold"]
    show_table(
        [["Out of fold, by stage", "n", "recall", "precision"]]
        + [
            [f"  {name}", f"{sum(counts):,}", number(recall), number(scores.precision[name])]
            for (name, recall), counts in zip(scores.recall.items(), scores.confusion, strict=True)
        ]
    )
    print()
    show_predictions(result.predictions, result.notes)
    print(f"\nStages:      {folder.predictions}")
    print(f"Scores:      {folder.metrics}")
    print(f"New data:    matchad predict {shlex.quote(str(folder.model))} NEW.csv")
    print(f"TensorBoard: tensorboard --logdir {shlex.quote(str(folder.path))}")


def show_predictions(predictions: "Predictions", notes: Sequence[str]) -> None:
    """How many rows got each stage and each flag."""
    from matchad.inference.predictions import FLAGS

    names = predictions.stages.names
    counts = np.bincount(predictions.stage.numpy(), minlength=len(names))
    staged = ", ".join(f"{name} ({count:,})" for name, count in zip(names, counts, strict=True))
    print(f"Staged {counted(counts.sum(), 'row')}: {staged}.")
    raised = predictions.flags.sum()
    flagged = [f"{counted(raised[f], 'row')} flagged {f}: {FLAGS[f]}." for f in FLAGS if raised[f]]
    _show_notes([*flagged, *notes])


def _show_notes(notes: Sequence[str]) -> None:
    print("".join(f"  {note}\n" for note in notes), end="", flush=True)


def _score_row(title: str, scores: "Scores") -> list[str]:
    values = scores.kappa, scores.accuracy, scores.balanced_accuracy, scores.macro_f1, scores.auroc
    return [title, f"{scores.n:,}", *map(number, values)]


def show_table(rows: list[list[str]]) -> None:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    print()
    for title, *cells in rows:
        print(title.ljust(first), *map(str.rjust, cells, widths), sep="  ")
