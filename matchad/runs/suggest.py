"""``matchad suggest`` as a function: read a cohort, and write whom to diagnose next."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from matchad.cohort.cohort import Cohort, build_cohort
from matchad.cohort.id_lists import columns_of, people_listed, rows_where
from matchad.cohort.meta import Role
from matchad.cohort.names import DICTIONARY, match, require
from matchad.cohort.read import open_files, table_for, with_suggested
from matchad.cohort.stages import UNLABELLED
from matchad.cohort.table import Table
from matchad.errors import InputError, counted
from matchad.notes import Note
from matchad.runs.predict import check_output
from matchad.runs.tables import write_csv
from matchad.settings import SuggestSettings

if TYPE_CHECKING:
    from matchad.crossfit.results import FitResult

_MIN_SUBJECTS_TO_FIT = 10


class Reachable(NamedTuple):
    """A cohort, and the rows that may be suggested, if not all."""

    cohort: Cohort
    among: np.ndarray | None
    flag: str | None = None
    """The column of yes and no that said so, if ``train`` would take it for a feature."""


def read_reachable(settings: SuggestSettings, out: Path) -> Reachable:
    """Check the destination, and read the files. They need no diagnosis."""
    if not settings.data:
        raise InputError(
            "Name the tables or the folder of the cohort. See 'matchad suggest --help'."
        )
    if settings.keep_labels is not None:
        raise InputError(
            "keep_labels hides diagnoses, so diagnosed people would be suggested. Leave it out, "
            "also of any --config."
        )
    if out.is_file():
        raise InputError(
            f"{out} exists, and train --suggested needs every round's file. Choose another --out."
        )
    check_output(out, is_ours=True)
    table = table_for(settings, needs_labels=False)
    if not table.is_study and Role.ID not in table.roles:
        raise InputError(
            "The table has no ids, and row numbers would name other people once it is sorted or "
            "extended. Add a column named id, or name yours with --id."
        )
    if Role.LABEL not in table.meta:
        table.account.note("no_label_column", names=DICTIONARY["columns"]["label"])
    among = flag = None
    is_file = settings.among is not None and Path(settings.among).is_file()
    if settings.among and not is_file:
        column, values = _condition(settings.among, table, settings)
        among = rows_where(column, values)
        if values is None and column.name in table.frame:
            flag = str(column.name)
            table.frame = table.frame.drop(columns=flag)
            table.account.leave_out("dropped", [flag])
    cohort = with_suggested(build_cohort(table, needs_labels=False), settings.suggested)
    if settings.among and is_file:
        among = people_listed([Path(settings.among)], cohort.meta, cohort.account)
    if among is not None:
        n_people = len(np.unique(cohort.meta.subjects[among]))
        cohort.account.note("reachable", people=counted(n_people, "subject"))
    return Reachable(cohort, among, flag)


def _condition(text: str, table: Table, settings: SuggestSettings) -> tuple[pd.Series, str | None]:
    """The column and any values in ``COLUMN=VALUE``. It need not be one that the model uses."""
    columns = columns_of(table)
    known = list(dict.fromkeys([*columns, *open_files(settings.data).columns]))
    name, has_values, values = text.partition("=")
    if match([text], known):
        name, has_values = text, ""
    name = require(name, known, "--among, which takes a file that exists, COLUMN or COLUMN=A,B")
    if name not in columns:
        drop = tuple(other for other in settings.drop if not match([other], [name]))
        update = {"drop": drop, "keep": (*settings.keep, name), "shared_with": None}
        wider = table_for(settings.model_copy(update=update), needs_labels=False)
        columns = columns_of(wider)
        if name not in columns or not wider.meta[Role.ID].equals(table.meta[Role.ID]):
            raise InputError(f"--among cannot use the column {name!r}. Give it a file of ids.")
    return columns[name].rename(name), values if has_values else None


def suggest(reachable: Reachable, settings: SuggestSettings, out: Path) -> list[Note]:
    """Write the suggestions to ``out``. Returns notes on them, and on what to expect."""
    cohort, among, _ = reachable
    is_labelled = cohort.labels != UNLABELLED
    n_labelled = len(np.unique(cohort.meta.subjects[is_labelled]))
    if n_labelled < _MIN_SUBJECTS_TO_FIT or len(np.unique(cohort.labels[is_labelled])) < 2:
        from matchad.suggest.first import FirstCandidates

        table = FirstCandidates.of(cohort, settings, is_labelled).suggest(settings.count, among)
        notes = [Note("first_suggestions", {"fewest": _MIN_SUBJECTS_TO_FIT})]
    else:
        result = _fit(cohort, settings)

        from matchad.suggest.fitted import FittedCandidates

        candidates = FittedCandidates.of(result)
        table = candidates.suggest(settings.count, among)
        n_open = len(np.unique(cohort.meta.subjects[~is_labelled]))
        notes = [*result.notes, *candidates.outlook.notes(len(table), n_open)]
    if len(table) < settings.count:
        notes.append(Note("few_to_suggest", {"people": counted(len(table), "undiagnosed subject")}))
    if cohort.suggested is not None:
        is_waiting = ~np.isin(cohort.meta.subjects, cohort.meta.subjects[is_labelled])
        if n_again := int((cohort.suggested & is_waiting)[table.index].sum()):
            notes.append(Note("suggested_again", count=n_again))
    keys = cohort.meta.keys.iloc[table.index]
    write_csv(keys.join(table), out, digits=4)
    return notes


def _fit(cohort: Cohort, settings: SuggestSettings) -> "FitResult":
    from matchad.crossfit.data import with_folds
    from matchad.runs.startup import data_module

    cohort, folds = with_folds(cohort, settings)
    data = data_module(cohort, settings, folds, needed_next="matchad.training.fit")

    from matchad.training.fit import fit

    return fit(data)
