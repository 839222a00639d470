import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics

from matchad import InputError, MatchAD
from matchad.features.applicability import Applicability
from matchad.scoring.conformal import ConformalSets
from matchad.scoring.fitting import fit_calibration, fit_decision
from matchad.scoring.postprocessor import Calibration, Postprocessor

SHORT = {"rounds": 1, "steps": 3}


def truthful(n, generator):
    """Probabilities of three stages, the last one rare, and labels drawn from them."""
    p = (1.5 * torch.randn(n, 3, generator=generator) - torch.tensor([0, 1, 3])).double().softmax(1)
    return p, torch.multinomial(p, 1, generator=generator)[:, 0]


def staged(n, seed):
    rng = np.random.default_rng(seed)
    y = rng.choice(3, n, p=[0.7, 0.22, 0.08])
    return pd.DataFrame(rng.normal(size=(n, 4)) + y[:, None] * [1, 0.7, 0, 0], columns=[*"abcd"]), y


def test_calibration_undoes_a_known_distortion_but_not_on_few_labels(generator):
    p, labels = truthful(20_000, generator)
    raw = (2.5 * p.log() + torch.tensor([1, 0, -1])).softmax(1)
    full = fit_calibration(raw, labels, "full")
    assert (
        full.inverse_temperature == pytest.approx(0.4, abs=0.02)
        and (full(raw) - p).abs().mean() < 0.01
    )
    assert torch.equal(fit_calibration(raw, labels, "temperature")(raw).argmax(1), raw.argmax(1))
    assert torch.allclose(fit_calibration(raw, labels, "none")(raw), raw)
    assert fit_calibration(raw[:5], labels[:5], "full").inverse_temperature > 0.55


@pytest.mark.parametrize(("ordered", "expected"), [(True, [1, 1, 1, 0]), (False, [1, 0, 1, 0])])
def test_a_set_holds_the_chosen_stage_and_is_a_run_of_neighbours(ordered, expected):
    p = torch.tensor([[0.6, 0.05, 0.3, 0.05]])
    decision = fit_decision(p, torch.ones(4), "accuracy")
    rule = Postprocessor(
        calibration=Calibration(inverse_temperature=1, bias=torch.zeros(4)),
        decision=decision,
        class_prior=torch.ones(4) / 4,
        discounts=True,
        conformal=ConformalSets(
            prior_log_odds=torch.zeros(4),
            mean_evidence=torch.zeros(4),
            thresholds=torch.tensor([0.9, 0.2, 0.2, 0.2]).logit(),
        ),
        ordered=ordered,
    )
    assert rule(p, Applicability.full(1)).sets[0].tolist() == expected


@pytest.mark.parametrize("level", [0.9, 0.7])
def test_sets_cover_each_stage_of_new_subjects_at_the_level_asked(level):
    model, (x, y) = (
        MatchAD(settings=SHORT | {"coverage": level}).fit(*staged(900, 0)),
        staged(5000, 1),
    )
    model.save("model.ckpt")
    table = MatchAD.load("model.ckpt").predict_table(x)
    covered = pd.Series(
        [str(a) in b.split("|") for a, b in zip(y, table["stage_set"], strict=True)]
    )
    assert covered.groupby(y).mean().between(level - 0.07, 1 - (1 - level) / 4).all()
    assert abs(table["confidence"].mean() - (table["stage"] == y).mean()) < 0.03
    scores = model.metrics_["out_of_fold"]
    assert min(scores["coverage"].values()) > level - 0.05 and scores["set_size"] < 2.2
    given = staged(900, 0)[1]
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(given, model.label_distributions_))


def test_each_goal_wins_on_its_own_score(generator):
    p, labels = truthful(20_000, generator)
    scores = {
        "kappa": metrics.cohen_kappa_score,
        "accuracy": metrics.accuracy_score,
        "balanced_accuracy": metrics.balanced_accuracy_score,
    }
    stages = {goal: fit_decision(p, labels.bincount(), goal)(p) for goal in scores}
    for goal, score in scores.items():
        assert max(stages, key=lambda name: score(labels, stages[name])) == goal


def test_the_goal_reaches_training_and_prediction():
    x, y = staged(300, 0)
    goals = ["accuracy", "kappa", "balanced_accuracy"]
    models = [MatchAD(settings=SHORT | {"goal": goal}).fit(x, y) for goal in goals]
    for stages in [m.transduction_ for m in models], [m.predict(x) for m in models]:
        mildest = [(own == 0).sum() for own in stages]
        assert mildest[0] > mildest[1] > mildest[2]
    with pytest.raises(InputError, match=r"Without model\.prior"):
        MatchAD("paper", settings={"goal": "kappa"}).fit(x, y)


def test_a_label_that_the_model_confidently_contradicts_is_flagged():
    y = np.arange(300) % 3
    x = np.random.default_rng(0).normal(size=(300, 3)) + 3 * y[:, None]
    y[[0, 2]] = 2, 0
    flagged = MatchAD(settings=SHORT).fit(x, y).predictions_["flag"].str.contains("doubtful_label")
    assert flagged[[0, 2]].all() and flagged.sum() <= 4


@pytest.mark.parametrize("shift", [0, 1.5, np.resize([2.5, -2.5], 300)])
def test_a_note_says_when_the_unlabelled_subjects_differ(shift):
    x, y = staged(400, 0)
    y[100:] = -1
    x.loc[100:, "c"] -= shift
    notes = [note for note in MatchAD(settings=SHORT).fit(x, y).notes_ if "differ" in note]
    assert ["most in c." in note for note in notes] == [True] * bool(np.any(shift))
