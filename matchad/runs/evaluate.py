"""``matchad evaluate`` as a function: run a plan, and fill the run's folder."""

from matchad.evaluation.plan import Plan
from matchad.evaluation.results import Evaluation, tabulate
from matchad.evaluation.runner import run_cells
from matchad.files import replacing
from matchad.report.comparison import comparison_figures
from matchad.report.findings import Findings, findings
from matchad.report.style import render
from matchad.runs.folder import RunFolder
from matchad.runs.tables import write_csv


def evaluate(plan: Plan, folder: RunFolder, jobs: int = -1, progress: bool = False) -> Evaluation:
    """Run the cells that the folder lacks, and write the tables and figures of all of them."""
    result = tabulate(plan, run_cells(plan.cells, jobs, folder.cells, progress))
    for name, table in vars(result).items():
        write_csv(table, folder.table(name), digits=6)
    sets = list(result.scores["features"].unique())
    for found in findings_of(plan, result):
        place = sets.index(found.features)
        suffix = found.protocol + (f"_set{place + 1}" if place else "")
        for name, figure in comparison_figures(found):
            for kind in ("svg", "pdf"):
                with replacing(folder.figures / f"{name}_{suffix}.{kind}") as file:
                    file.write(render(figure, kind))
    return result


def findings_of(plan: Plan, result: Evaluation) -> list[Findings]:
    """The result by protocol and feature set."""
    tables = result.scores, result.comparisons, result.subgroups, result.confusion
    return findings(plan.settings.method, *tables)
