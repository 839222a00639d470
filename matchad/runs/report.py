"""The analyses of a fit as files, and the report that shows them."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from matchad.analysis.analyse import Analysis, analyse
from matchad.cohort.stages import UNLABELLED
from matchad.crossfit.results import FitResult
from matchad.files import write_bytes
from matchad.report import sections
from matchad.report.methods import training_methods
from matchad.report.page import Section, page
from matchad.report.style import render
from matchad.runs.folder import RunFolder
from matchad.runs.tables import write_csv
from matchad.scoring.metrics import Scores
from matchad.scoring.reliability import reliability


def write_analysis(result: FitResult, folder: RunFolder) -> Analysis:
    """Analyse a fit, and write each table."""
    analysis = analyse(result)
    progression = analysis.progression
    attribution = analysis.attribution
    write_csv(progression.shifts, folder.table("progression"), digits=6)
    write_csv(progression.transport, folder.table("transport"), digits=6)
    write_csv(progression.displacement, folder.table("displacement"), digits=3)
    for step, plan in enumerate(progression.plans, start=1):
        write_csv(_pairs(plan), folder.plans / f"step_{step}.csv", digits=4)
    write_csv(attribution.importance, folder.table("importance"), digits=4)
    write_csv(attribution.reasons, folder.table("reasons"), digits=3)
    if analysis.courses and len(analysis.courses.trajectories):
        write_csv(analysis.courses.trajectories, folder.table("trajectories"), digits=4)
    return analysis


def _pairs(plan: pd.DataFrame) -> pd.DataFrame:
    """A row for each source and target, whose ids need not be distinct."""
    sources, targets = (
        keys.set_names([name or "id" for name in keys.names]).to_frame(index=False)
        for keys in (plan.index, plan.columns)
    )
    pairs = sources.add_prefix("from_").merge(targets.add_prefix("to_"), how="cross")
    return pairs.assign(mass=plan.to_numpy().ravel())


def fit_sections(
    result: FitResult,
    analysis: Analysis,
    baselines: Mapping[str, Mapping[str, Scores]],
) -> list[Section]:
    """From the account of rows to what the model weighs."""
    cohort = result.cohort
    model = result.model
    progression = analysis.progression
    names = [str(name) for name in cohort.stages.names]
    scored = cohort.labels != UNLABELLED
    bins = reliability(
        result.predictions.probabilities.numpy()[scored], cohort.labels[scored], names
    )
    stage = model.landmark_stages
    return [
        sections.account_section(cohort, result.predictions.flag_sentences(), result.notes),
        sections.scores_section(result.scores, baselines),
        sections.calibration_section(bins, names, result.scores["out_of_fold"]),
        *([sections.courses_section(analysis.courses)] if analysis.courses else []),
        sections.embedding_section(model.landmarks.embedding.numpy(), stage, names),
        sections.chain_section(progression.transport, progression.notes, names),
        *sections.changes_sections(progression.shifts),
        sections.importance_section(analysis.attribution.importance, cohort.stages.ordered),
    ]


def answer_section(warnings: Sequence[str], findings: Sequence[str], analysis: Analysis) -> Section:
    """The first section: the ``warnings``, the ``findings``, and the largest changes."""
    changes = " ".join(sections.change_sentences(analysis.progression.shifts))
    paragraphs = [*findings, *filter(None, [changes]), sections.CAUTION]
    return Section("In short", paragraphs, warnings=warnings)


def methods_section(result: FitResult, *more: str) -> Section:
    """What was done, any ``more`` paragraphs, and the settings."""
    done, settings = training_methods(
        result.settings,
        n_features=len(result.cohort.blocks),
        has_visits=result.visits is not None,
        n_folds=result.folds.n_members - 1,
        n_labelled=len(np.unique(result.cohort.meta.subjects[result.folds.is_labelled])),
    )
    return Section("Methods", [done, *more, settings])


def write_report(parts: Sequence[Section], folder: RunFolder) -> None:
    """The figures' files, and then the page."""
    plots = [plot for part in parts for plot in part.plots]
    each, pdf = render([plot.figure for plot in plots])
    drawings = {plot.name: svg for plot, svg in zip(plots, each, strict=True)}
    for name, svg in drawings.items():
        write_bytes(folder.figures / f"{name}.svg", svg)
    write_bytes(folder.figures / "all.pdf", pdf)
    write_bytes(folder.report, page(parts, drawings).encode())
