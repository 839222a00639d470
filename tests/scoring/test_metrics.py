from itertools import product

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import metrics

from matchad.scoring.bootstrap import Bootstrap, interval
from matchad.scoring.fitting import fit_decision
from matchad.scoring.metrics import score

NAMES = ["a", "b", "c", "d"]


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
@pytest.mark.parametrize("present", [[0, 1, 2, 3], [0, 1, 3]])
def test_scores_equal_scikit_learn(present):
    rng = np.random.default_rng(0)
    truth = rng.choice(present, 200)
    p = 0.8 * rng.dirichlet(np.ones(4), 200) + 0.2 * np.eye(4)[truth]
    stage = p.argmax(1)
    ours = score(
        *map(torch.tensor, (stage, p, truth)), subjects=np.arange(200), names=NAMES, ordered=True
    )
    both, chosen = (truth, stage), {"labels": present}
    expected = {
        "kappa": metrics.cohen_kappa_score(*both),
        "quadratic_kappa": metrics.cohen_kappa_score(*both, weights="quadratic"),
        "accuracy": metrics.accuracy_score(*both),
        "balanced_accuracy": metrics.balanced_accuracy_score(*both),
        "macro_f1": metrics.f1_score(*both, **chosen, average="macro"),
        "auroc": np.mean([metrics.roc_auc_score(truth == i, p[:, i]) for i in present]),
    }
    assert {name: getattr(ours, name) for name in expected} == pytest.approx(expected, abs=1e-6)
    assert ours.confusion == metrics.confusion_matrix(*both).tolist()
    recall = [value for value in ours.recall.values() if value is not None]
    assert recall == pytest.approx(metrics.recall_score(*both, **chosen, average=None))
    assert list(ours.precision.values()) == pytest.approx(
        metrics.precision_score(*both, average=None)
    )


def test_intervals_match_scipy_and_do_not_shrink_with_repeat_visits():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=150)
    p = 1 / (1 + np.exp(-np.outer(2 * truth - 1 + 2 * rng.normal(size=150), [-1, 1])))
    stage, subjects = p.argmax(1), np.arange(150)
    once = Bootstrap(subjects, rng).scores(subjects, truth, stage, p)
    visits = [np.repeat(values, 4, axis=0) for values in (subjects, truth, stage, p)]
    repeated = Bootstrap(visits[0], rng).scores(*visits)
    for name, statistic, answer in [
        ("kappa", metrics.cohen_kappa_score, stage),
        ("auroc", metrics.roc_auc_score, p[:, 1]),
    ]:
        theirs = stats.bootstrap(
            (truth, answer), statistic, paired=True, n_resamples=500, method="percentile", rng=rng
        ).confidence_interval
        assert interval(once[name]) == pytest.approx(theirs, abs=0.025)
        assert interval(repeated[name]) == pytest.approx(theirs, abs=0.025)


def test_what_is_undefined_is_none():
    zeros = torch.zeros(3, dtype=torch.long)
    ours = score(
        zeros, torch.full((3, 4), 0.25), zeros, subjects=np.arange(3), names=NAMES, ordered=False
    )
    assert [ours.kappa, ours.quadratic_kappa, ours.auroc, ours.precision["b"]] == [None] * 4
    assert ours.accuracy == 1


@pytest.mark.parametrize("seed", range(5))
def test_the_rule_finds_the_assignment_with_the_best_expected_kappa(seed):
    p = np.random.default_rng(seed).dirichlet([3, 1, 0.5], 7)

    def expected_kappa(stage):
        chance = p.mean(0)[list(stage)].mean()
        return (p[range(7), stage].mean() - chance) / (1 - chance)

    ours = fit_decision(torch.tensor(p), torch.tensor(p.sum(0)), "kappa")(torch.tensor(p))
    assert tuple(ours.tolist()) == max(product(range(3), repeat=7), key=expected_kappa)


@pytest.mark.parametrize("goal", ["kappa", "accuracy", "balanced_accuracy"])
def test_a_stage_without_labels_is_never_chosen(goal):
    p = torch.tensor([[0.5, 0.3, 0.2], [0.5, 0.2, 0.3]])
    assert fit_decision(p, torch.tensor([0, 5, 5]), goal)(p).tolist() == [1, 2]
