"""``matchad.evaluate``: the comparison, for a table in memory."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from matchad.cohort.arrays import Rows, cohort_of
from matchad.cohort.stages import Label
from matchad.errors import InputError
from matchad.evaluation.plan import make_plan
from matchad.evaluation.results import Evaluation, tabulate
from matchad.evaluation.runner import on_cluster, run_trials
from matchad.settings import DataSettings, EvaluateSettings, validate


def evaluate(
    X: Rows,
    y: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    times: ArrayLike | None = None,
    sites: ArrayLike | None = None,
    stages: Sequence[Label] | None = None,
    classifiers: Mapping[str, Any] | None = None,
    jobs: int = -1,
    cluster: str | None = None,
    progress: bool = False,
    **options: Any,
) -> Evaluation:
    """Compare methods on the same splits and labels. Nothing is written.

    Parameters
    ----------
    X, y, groups, times, stages
        As for ``MatchAD``.
    sites
        Each row's site, for the ``sites`` protocol, the site baseline and the subgroups.
    classifiers
        Further scikit-learn classifiers, or ``Baseline`` objects, by name. They get the features
        imputed and scaled, and the stages as numbers from 0.
    jobs, cluster
        The number of processes, with -1 for all cores; or the address of a Dask scheduler.
    progress
        Draw a bar on standard error.
    options
        Those of ``matchad evaluate``, such as ``budgets=[60, 120]`` or ``model={"k": 10}``.
    """
    if reading := [name for name in options if name in DataSettings.model_fields]:
        raise InputError(f"{reading[0]} is an option for files. Choose the columns of X instead.")
    if not isinstance(classifiers or {}, Mapping):
        raise InputError('Give the classifiers by name, as in {"svm": SVC()}.')
    if jobs == 0:
        raise InputError("jobs cannot be 0. Leave it out to use all cores.")
    settings = validate(EvaluateSettings, options)
    plan = make_plan(
        cohort_of(X, y, groups=groups, times=times, stages=stages, sites=sites),
        settings,
        classifiers,
    )
    with on_cluster(cluster):
        return tabulate(
            plan, run_trials(plan.trials, jobs=jobs, cluster=cluster, progress=progress)
        )
