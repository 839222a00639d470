"""``matchad evaluate`` as a function: run a plan, and fill the run's folder."""

from dataclasses import replace

import numpy as np

from matchad.analysis.analyse import analyse
from matchad.evaluation.methods import builtin_method
from matchad.evaluation.plan import Plan
from matchad.evaluation.reference import logistic_scores
from matchad.evaluation.results import Evaluation, tabulate
from matchad.evaluation.runner import run_trials
from matchad.notes import Note, warnings_in
from matchad.report import changes, prevalence, sections
from matchad.report.comparison import comparison_section
from matchad.report.findings import Findings, findings
from matchad.report.methods import evaluation_methods
from matchad.runs import report
from matchad.runs.folder import RunFolder
from matchad.runs.tables import write_csv
from matchad.training.datamodule import CohortDataModule
from matchad.training.fit import fit


def evaluate(plan: Plan, folder: RunFolder, *, jobs: int, cluster: str | None) -> Evaluation:
    """Run the trials that the folder lacks, and write the tables of all of them."""
    result = tabulate(
        plan, run_trials(plan.trials, jobs=jobs, cluster=cluster, store=folder.cells, progress=True)
    )
    for name, table in vars(result).items():
        write_csv(table, folder.table(name), digits=6)
    return result


def report_evaluation(plan: Plan, result: Evaluation, folder: RunFolder) -> list[str]:
    """The comparison, and the analyses of one more fit of ``--method`` on the first feature set.

    Returns the warnings that only that fit has.
    """
    settings = plan.settings
    found = findings_of(plan, result)
    features, columns = next(iter(plan.feature_sets.items()))
    cohort = plan.cohort.part(np.ones(len(plan.cohort), dtype=bool), columns)
    shared = {name: getattr(settings, name) for name in ("seed", "keep_labels", "trainer")}
    fitting = builtin_method(settings.method, settings).settings.model_copy(update=shared)
    whole = fit(CohortDataModule(replace(cohort, labels=plan.cohort.labels), fitting))
    analysis = analyse(whole)
    report.write_analysis(analysis, folder)
    baselines = {"logistic regression": logistic_scores(whole)}
    first, *rest = report.fit_sections(whole, analysis, baselines)
    source = (
        f"This section and those after it come from one more fit of {settings.method}, on the "
        f"whole cohort with the feature set {features!r}."
    )
    first = replace(
        first,
        paragraphs=[source, *first.paragraphs],
        plots=[prevalence.prevalence_plot(analysis.prevalence)],
    )
    answers = {part.title: part.sentences() for part in found}
    answers["How many are in each stage"] = prevalence.sentences(analysis.prevalence)
    answers["What changes"] = changes.change_sentences(analysis.progression.shifts)
    further = warnings_in(whole.notes)
    warnings = [*warnings_of(plan, result), *further]
    sets = list(result.scores["features"].unique())
    compared = [comparison_section(part, sets.index(part.features)) for part in found]
    leading = [plot for part in compared[:1] for plot in part.plots[:2]]
    compared[:1] = [replace(part, plots=part.plots[2:]) for part in compared[:1]]
    draws = int(result.scores["draws"].max())
    methods = evaluation_methods(settings, draws, list(result.scores["budget"].unique()))
    parts = [
        sections.answer_section(answers, leading, warnings, sections.CAUTION_ON_CHANGES),
        report.cohort_section(whole, analysis),
        *compared,
        first,
        *rest,
        *report.closing_sections(whole, analysis, methods, has_model=False),
    ]
    report.write_report(parts, folder)
    return further


def warnings_of(plan: Plan, result: Evaluation) -> list[str]:
    """Whatever makes the comparison suspect."""
    notes = list(plan.cohort.account.notes)
    if plan.settings.shuffle_labels:
        notes.append(Note("shuffled"))
    if failed := result.failures["method"].unique().tolist():
        notes.append(Note("failed_fits", {"methods": failed}))
    return warnings_in(notes)


def findings_of(plan: Plan, result: Evaluation) -> list[Findings]:
    """The result by protocol and feature set."""
    tables = result.scores, result.comparisons, result.subgroups, result.confusion
    return findings(plan.settings.method, *tables)
