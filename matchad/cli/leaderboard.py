"""What ``matchad evaluate`` prints."""

import sys

from matchad.cli.stops import command_line
from matchad.cli.terminal import show_table, show_warnings
from matchad.errors import counted, listing
from matchad.evaluation.plan import Plan
from matchad.evaluation.results import Evaluation
from matchad.runs.evaluate import findings_of, warnings_of
from matchad.runs.folder import RunFolder


def show_plan(plan: Plan) -> None:
    """What is about to be fitted."""
    keys = [trial.keys[0]._asdict() | {"draw": trial.inputs.split.draw} for trial in plan.trials]
    each = {name: dict.fromkeys(key[name] for key in keys) for name in keys[0]}
    print(
        f"\n{counted(len(keys), 'fit')}: {counted(len(each['method']), 'method')} over "
        f"{counted(len(each['draw']), 'draw')}. Budgets: {listing(each['budget'], 13)}."
    )
    for name in plan.feature_sets if plan.settings.feature_sets else []:
        columns = plan.feature_sets[name]
        print(f"  {name}: {counted(len(columns), 'feature')} ({listing(columns, 4)}).")
    sys.stdout.flush()


def show_evaluation(plan: Plan, result: Evaluation, folder: RunFolder) -> None:
    """Each protocol's tables and sentences, any failures, and where the files are."""
    for found in findings_of(plan, result):
        print(f"\n{found.title}\n{'-' * len(found.title)}", end="")
        for table in found.tables():
            show_table(table)
        print("", *found.sentences(), sep="\n")
    if len(result.failures):
        print(f"\n{counted(len(result.failures), 'fit')} failed, and left these comparisons:")
        for method, failed in result.failures.groupby("method", sort=False):
            print(f"  {method}, at {listing(failed['budget'].unique())}: {failed['error'].iloc[0]}")
        print("To try them again:", command_line("matchad", "evaluate", "--resume", folder.path))
    show_warnings(warnings_of(plan, result))
    print(f"\nScores:      {folder.table('scores')}")
    print(f"Predictions: {folder.predictions}", flush=True)
