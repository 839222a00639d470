"""The trials' answers into tidy tables. Scores pool the answers of all draws."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from matchad.cohort.cohort import Cohort
from matchad.cohort.stages import UNLABELLED
from matchad.errors import InputError
from matchad.evaluation.methods import ABLATIONS
from matchad.evaluation.plan import KEYS, Key, Plan
from matchad.evaluation.runner import Outcome
from matchad.randomness import numpy_stream
from matchad.scoring.bootstrap import Bootstrap, interval
from matchad.scoring.rates import rates, stage_rates
from matchad.scoring.significance import holm, mcnemar
from matchad.settings import MIN_SUBJECTS

Row = dict[str, Any]
_COMPARED = ["kappa_lead", "kappa_lead_low", "kappa_lead_high", "wins", "losses", "p"]


@dataclass(frozen=True)
class Evaluation:
    """Each table starts with the columns of ``plan.KEYS``, and is the CSV file of its name."""

    scores: pd.DataFrame
    draws: pd.DataFrame
    stages: pd.DataFrame
    confusion: pd.DataFrame
    comparisons: pd.DataFrame
    subgroups: pd.DataFrame
    predictions: pd.DataFrame
    failures: pd.DataFrame


@dataclass(frozen=True)
class _Answered:
    """One method's answers for some rows of the cohort."""

    rows: np.ndarray
    draw: np.ndarray
    stage: np.ndarray
    probabilities: np.ndarray

    def __getitem__(self, which: np.ndarray) -> "_Answered":
        return _Answered(*(values[which] for values in vars(self).values()))


class _Scorer:
    """Scores answers on one set of resamples, so that differences between methods are paired."""

    def __init__(self, cohort: Cohort, seed: int) -> None:
        self.truth = cohort.labels
        self.subjects = cohort.meta.subjects
        self.names = cohort.stages.names
        self.ordered = cohort.stages.ordered
        labelled = self.subjects[self.truth != UNLABELLED]
        self.bootstrap = Bootstrap(labelled, numpy_stream(seed, "bootstrap"))

    def resampled(self, answered: _Answered) -> dict[str, np.ndarray]:
        known = self.subjects[answered.rows], self.truth[answered.rows]
        return self._meaningful(
            self.bootstrap.scores(*known, answered.stage, answered.probabilities, answered.draw)
        )

    def confusion(self, answered: _Answered) -> np.ndarray:
        counts = np.zeros((len(self.names),) * 2, dtype=int)
        np.add.at(counts, (self.truth[answered.rows], answered.stage), 1)
        return counts

    def point(self, answered: _Answered) -> Row:
        scores = self._meaningful(rates(self.confusion(answered)))
        return {"n": len(answered.rows)} | {name: float(value) for name, value in scores.items()}

    def sizes(self, answered: _Answered) -> Row:
        return {"subjects": len(np.unique(self.subjects[answered.rows])), "n": len(answered.rows)}

    def by_stage(self, answered: _Answered) -> Iterator[Row]:
        known = self.subjects[answered.rows], self.truth[answered.rows]
        counts = self.bootstrap.confusions(*known, answered.stage, len(self.names))
        each = stage_rates(counts)
        for i, name in enumerate(self.names):
            scores = _with_intervals({rate: values[:, i] for rate, values in each.items()})
            yield {"stage": name, "n": int(counts[0, i].sum())} | scores

    def _meaningful(self, scores: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {n: v for n, v in scores.items() if self.ordered or n != "quadratic_kappa"}


def tabulate(plan: Plan, outcomes: list[Outcome]) -> Evaluation:
    """Score the outcomes. A method that failed in one draw is left out of that comparison."""
    scorer = _Scorer(plan.cohort, plan.settings.seed)
    tables = defaultdict[str, list[Row]](list)
    pooled, details, failures = _pool(plan, outcomes)
    top_budget = plan.trials[-1].keys[0].budget
    kappas = {}
    groups = []
    kinds = {trial.name: trial.kind for trial in plan.trials}
    for key, answered in pooled.items():
        keys = key._asdict()
        draws = [
            draw | scorer.point(answered[answered.draw == draw["draw"]]) for draw in details[key]
        ]
        resampled = scorer.resampled(answered)
        each = pd.DataFrame(draws)
        kappas[key] = resampled["kappa"]
        tables["draws"] += [keys | row for row in draws]
        tables["scores"].append(
            keys
            | {
                "kind": kinds[key.method],
                "labels": round(each["labels"].mean()),
                "draws": len(draws),
            }
            | scorer.sizes(answered)
            | _with_intervals(resampled)
            | {"kappa_mean": each["kappa"].mean()}
            | {f"{name}_sd": each[name].std() for name in ("kappa", "accuracy")}
            | {"seconds": each["seconds"].median()}
        )
        tables["stages"] += [keys | row for row in scorer.by_stage(answered)]
        counts = zip(product(scorer.names, repeat=2), scorer.confusion(answered).flat, strict=True)
        tables["confusion"] += [keys | {"label": a, "stage": b, "n": n} for (a, b), n in counts]
        if key.budget == top_budget and not key.setting:
            groups += [keys | row for row in _by_subgroup(plan, scorer, answered)]
    first_set = next(iter(plan.feature_sets))
    for key, row in zip(pooled, tables["scores"], strict=True):
        first = kappas.get(key._replace(features=first_set), np.full_like(kappas[key], np.nan))
        row |= _with_intervals({"kappa_gain": kappas[key] - first})
    frames = {name: pd.DataFrame(rows) for name, rows in tables.items()}
    overall = frames["scores"].loc[:, "subjects":"auroc_high"].columns
    return Evaluation(
        **frames,
        subgroups=pd.DataFrame(groups, columns=[*KEYS, "column", "subgroup", *overall]),
        failures=pd.DataFrame(failures, columns=[*KEYS, "draw", "error"]),
        comparisons=_comparisons(plan, pooled, kappas),
        predictions=_predictions(plan.cohort, pooled),
    )


def _pool(
    plan: Plan, outcomes: list[Outcome]
) -> tuple[dict[Key, _Answered], dict[Key, list[Row]], list[Row]]:
    """The answers of all draws and each draw's particulars, by ``KEYS``; and the failures."""
    parts = defaultdict(list)
    details = defaultdict(list)
    failures = []
    broken = set()
    for trial, outcome in zip(plan.trials, outcomes, strict=True):
        split = trial.inputs.split
        keys = trial.keys
        if isinstance(outcome, str):
            failures.append(keys[0]._asdict() | {"draw": split.draw, "error": outcome})
            broken.update(keys)
            continue
        rows = np.flatnonzero(split.test)
        size = split.size(trial.budget)
        for key, stage, p in zip(keys, outcome.stage, outcome.probabilities, strict=True):
            parts[key].append((rows, np.full(len(rows), split.draw), stage, p))
            details[key].append({"draw": split.draw, "labels": size, "seconds": outcome.seconds})
    pooled = {
        key: _Answered(*map(np.concatenate, zip(*draws, strict=True)))
        for key, draws in parts.items()
        if key not in broken
    }
    if not pooled:
        raise InputError(f"Every method failed. The first error: {failures[0]['error']}")
    return pooled, details, failures


def _with_intervals(resampled: dict[str, np.ndarray]) -> Row:
    return {
        name + suffix: value
        for name, values in resampled.items()
        for suffix, value in zip(("", "_low", "_high"), (values[0], *interval(values)), strict=True)
    }


def _by_subgroup(plan: Plan, scorer: _Scorer, answered: _Answered) -> Iterator[Row]:
    """A subgroup of a few subjects gets its size alone."""
    for column, groups in plan.subgroups.items():
        for code, name in [*enumerate(groups.categories), (-1, "missing")]:
            subgroup = answered[groups.codes[answered.rows] == code]
            row: Row = {"column": column, "subgroup": name} | scorer.sizes(subgroup)
            if row["subjects"] >= MIN_SUBJECTS:
                yield row | _with_intervals(scorer.resampled(subgroup))
            elif row["subjects"]:
                yield row


def _comparisons(
    plan: Plan, pooled: dict[Key, _Answered], kappas: dict[Key, np.ndarray]
) -> pd.DataFrame:
    """``--method`` against each other method, and the default method against its ablations."""
    rows = []
    for key, theirs in pooled.items():
        reference = "matchad" if key.method in ABLATIONS else plan.settings.method
        ours = key._replace(method=reference, setting="", value="")
        if key.setting or ours == key or ours not in pooled:
            continue
        truth = plan.cohort.labels[theirs.rows]
        subjects = plan.cohort.meta.subjects[theirs.rows]
        wins, losses, p = mcnemar(subjects, pooled[ours].stage == truth, theirs.stage == truth)
        rows.append(
            key._asdict()
            | {"reference": reference}
            | _with_intervals({"kappa_lead": kappas[ours] - kappas[key]})
            | {"wins": wins, "losses": losses, "p": p}
        )
    table = pd.DataFrame(rows, columns=[*KEYS, "reference", *_COMPARED])
    table = table.astype(dict.fromkeys(_COMPARED, float))
    families = table.groupby([*KEYS[:3], table["method"].isin(ABLATIONS)])["p"]
    return table.assign(p_holm=families.transform(lambda p: holm(p.to_numpy())))


def _predictions(cohort: Cohort, pooled: dict[Key, _Answered]) -> pd.DataFrame:
    whole = _Answered(
        *map(np.concatenate, zip(*(vars(a).values() for a in pooled.values()), strict=True))
    )
    keys = pd.DataFrame(list(pooled), columns=KEYS).astype("category")
    table = keys.loc[keys.index.repeat([len(answered.rows) for answered in pooled.values()])]
    return table.reset_index(drop=True).assign(
        draw=whole.draw,
        **{str(name): column.to_numpy()[whole.rows] for name, column in cohort.meta.keys.items()},
        label=cohort.stages.decode(cohort.labels[whole.rows]),
        stage=cohort.stages.decode(whole.stage),
        **{
            f"p_{name}": p
            for name, p in zip(cohort.stages.names, whole.probabilities.T, strict=True)
        },
    )
