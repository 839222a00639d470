"""``matchad evaluate`` as a function: run a plan, and fill the run's folder."""

from dataclasses import replace

import numpy as np

from matchad.evaluation.methods import own_method
from matchad.evaluation.plan import Plan
from matchad.evaluation.reference import logistic_scores
from matchad.evaluation.results import Evaluation, tabulate
from matchad.evaluation.runner import run_cells
from matchad.report.comparison import comparison_section
from matchad.report.findings import Findings, findings
from matchad.report.methods import evaluation_methods
from matchad.runs import report
from matchad.runs.folder import RunFolder
from matchad.runs.tables import write_csv
from matchad.training.datamodule import CohortDataModule
from matchad.training.fit import fit


def evaluate(plan: Plan, folder: RunFolder, jobs: int = -1, progress: bool = False) -> Evaluation:
    """Run the cells that the folder lacks, and write the tables of all of them."""
    result = tabulate(plan, run_cells(plan.cells, jobs, folder.cells, progress))
    for name, table in vars(result).items():
        write_csv(table, folder.table(name), digits=6)
    return result


def report_evaluation(plan: Plan, result: Evaluation, folder: RunFolder) -> None:
    """The comparison, and the analyses of one more fit of ``--method`` on the first feature set."""
    settings, found = plan.settings, findings_of(plan, result)
    features, columns = next(iter(plan.feature_sets.items()))
    cohort = plan.cohort.part(np.ones(len(plan.cohort), dtype=bool), columns)
    shared = settings.model_dump(include={"seed", "keep_labels"})
    fitting = own_method(settings.method, settings).settings.model_copy(update=shared)
    data = CohortDataModule(replace(cohort, labels=plan.cohort.labels), fitting)
    whole = fit(data)
    analysis = report.write_analysis(data, whole, folder)
    rivals = {"logistic regression": logistic_scores(data)}
    account, scores, *rest = report.fit_sections(data, whole, analysis, rivals)
    source = (
        f"This section and those after it come from one more fit of {settings.method}, on the "
        f"whole cohort with the feature set {features!r}."
    )
    rest.insert(0, replace(scores, paragraphs=[source, *scores.paragraphs]))
    said = [f"{own.title}. {' '.join(own.sentences())}" for own in found]
    said += whole.drift
    if settings.shuffle_labels:
        said.insert(0, "This is a control: the labels were shuffled, so nothing should be found.")
    if len(failed := result.failures["method"].unique()):
        said.append(f"Left out wherever one of their fits failed: {', '.join(failed)}.")
    sets = list(result.scores["features"].unique())
    compared = [comparison_section(own, sets.index(own.features)) for own in found]
    design = int(result.scores["draws"].max()), list(result.scores["budget"].unique())
    methods = report.methods_section(data, evaluation_methods(settings, *design))
    parts = [report.answer_section(said, analysis), account, *compared, *rest, methods]
    report.write_report(parts, folder)


def findings_of(plan: Plan, result: Evaluation) -> list[Findings]:
    """The result by protocol and feature set."""
    tables = result.scores, result.comparisons, result.subgroups, result.confusion
    return findings(plan.settings.method, *tables)
