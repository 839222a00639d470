"""The analyses of a fit as files, and the report that shows them."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from matchad.analysis.analyse import Analysis
from matchad.analysis.characteristics import yearly_pace
from matchad.crossfit.results import FitResult
from matchad.files import write_bytes
from matchad.report import added_value, changes, performance, prevalence, sections, weighed
from matchad.report.checklist import checklist_section
from matchad.report.methods import methods_section
from matchad.report.over_time import courses_section
from matchad.report.page import Section, page
from matchad.report.style import render
from matchad.report.summary import describe_cohort
from matchad.runs.folder import RunFolder
from matchad.runs.tables import write_csv
from matchad.scoring.metrics import Scores
from matchad.suggest.outlook import Outlook
from matchad.threads import Task


def write_analysis(analysis: Analysis, folder: RunFolder) -> None:
    """Write each table."""
    progression = analysis.progression
    attribution = analysis.attribution
    write_csv(analysis.characteristics, folder.table("characteristics"), digits=6)
    write_csv(analysis.prevalence.table, folder.table("prevalence"), digits=6)
    if analysis.added_value:
        write_csv(analysis.added_value.table, folder.table("added_value"), digits=6)
    if len(analysis.severity):
        write_csv(analysis.severity, folder.table("severity"), digits=6)
    write_csv(progression.shifts, folder.table("progression"), digits=6)
    write_csv(progression.transport, folder.table("transport"), digits=6)
    write_csv(progression.displacement, folder.table("displacement"), digits=3)
    for step, plan in enumerate(progression.plans, start=1):
        write_csv(_pairs(plan), folder.plans / f"step_{step}.csv", digits=4)
    write_csv(attribution.importance, folder.table("importance"), digits=4)
    write_csv(attribution.reasons, folder.table("reasons"), digits=3)
    if analysis.courses and len(analysis.courses.trajectories):
        write_csv(analysis.courses.trajectories, folder.table("trajectories"), digits=4)


def _pairs(plan: pd.DataFrame) -> pd.DataFrame:
    """A row for each source and target, whose ids need not be distinct."""
    sources, targets = (
        keys.set_names([name or "id" for name in keys.names]).to_frame(index=False)
        for keys in (plan.index, plan.columns)
    )
    pairs = sources.add_prefix("from_").merge(targets.add_prefix("to_"), how="cross")
    return pairs.assign(mass=plan.to_numpy().ravel())


def cohort_section(result: FitResult, analysis: Analysis) -> Section:
    """The cohort by stage, and the notes on its rows, its columns and its fit."""
    is_weighted = result.folds.weights is not None
    notes = [*result.cohort.account.in_order, *result.notes]
    return sections.cohort_section(
        describe_cohort(result.cohort),
        [note for note in notes if note.code != "known_markers"],  # they have a section
        result.predictions,
        sections.characteristics_table(analysis.characteristics, is_weighted=is_weighted),
    )


def fit_sections(
    result: FitResult,
    analysis: Analysis,
    baselines: Mapping[str, Mapping[str, Scores]],
) -> list[Section]:
    """From the prevalence to what more diagnoses would bring."""
    stages = result.cohort.stages
    names = [str(name) for name in stages.names]
    is_weighted = result.folds.weights is not None
    subgroups = analysis.performance["out_of_fold"].subgroups
    parts = [
        prevalence.prevalence_section(analysis.prevalence, with_plot=False),
        performance.scores_section(
            result.scores, baselines, analysis.performance, is_weighted=is_weighted
        ),
        performance.subgroups_section(performance.subgroup_table(subgroups)),
        changes.changes_section(
            analysis.progression, analysis.severity, result.cohort, is_weighted=is_weighted
        ),
    ]
    if analysis.courses:
        parts.append(
            courses_section(analysis.courses, yearly_pace(analysis.courses.trajectories, names))
        )
    if analysis.added_value:
        parts.append(added_value.added_value_section(analysis.added_value))
    parts.append(weighed.importance_section(analysis.attribution.importance, stages.ordered))
    if result.markers and len(result.markers.table):
        parts.append(weighed.markers_section(result.markers))
    outlook = Outlook.of(result)
    n_open = len(np.unique(result.cohort.meta.subjects)) - outlook.n_labelled
    has_kappa = result.scores["out_of_fold"].kappa is not None
    if n_open and has_kappa and result.settings.method == "matchad":
        parts.append(performance.outlook_section(outlook, n_open))
    return parts


def closing_sections(
    result: FitResult, analysis: Analysis, *more: str, has_model: bool
) -> list[Section]:
    """The methods with any ``more`` paragraphs, and the checklist."""
    columns = set(analysis.performance["out_of_fold"].subgroups["column"])
    facts = {
        "development": True,
        "model": has_model,
        "subgroups": bool(columns - {"site"}),
        "sites": "site" in columns,
    }
    return [methods_section(result, analysis, *more), checklist_section(facts)]


def write_report(
    parts: Sequence[Section], folder: RunFolder, *, after: Task[None] | None = None
) -> None:
    """The figures' files, and then the page: ``after`` any task that writes the run's tables."""
    plots = [plot for part in parts for plot in part.plots]
    each, pdf = render([plot.figure for plot in plots])
    drawings = {plot.name: svg for plot, svg in zip(plots, each, strict=True)}
    for name, svg in drawings.items():
        write_bytes(folder.figures / f"{name}.svg", svg)
    write_bytes(folder.figures / "all.pdf", pdf)
    if after:
        after.result()
    write_bytes(folder.report, page(parts, drawings).encode())
