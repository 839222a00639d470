import numpy as np
import pytest
from pytorch_lightning import Callback
from sklearn.metrics import cohen_kappa_score

from matchad import MatchAD
from matchad.cohort.simulate.table import simulate_table
from matchad.training.fit import fit


@pytest.mark.parametrize(("method", "least"), [("matchad", 0.4), ("paper", 0.15)])
def test_each_method_learns_hidden_labels(method, least):
    """On 900 rows, chance has a standard error near 0.025."""
    table = simulate_table(1200, seed=1, labelled=1)
    x = table.drop(columns=["id", "label"])
    hidden = np.arange(1200) >= 300
    settings = {"pretrain_epochs": 20, "rounds": 2} if method == "paper" else {}
    model = MatchAD(method, settings=settings).fit(x, table["label"].mask(hidden))
    assert cohen_kappa_score(table["label"][hidden], model.transduction_[hidden]) > least
    new = simulate_table(900, seed=2, labelled=1)
    assert cohen_kappa_score(new["label"], model.predict(new)) > least


def test_training_through_the_graph_alone_teaches_the_encoder():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 30))
    truth = (x[:, 0] > 0).astype(int)
    y = np.where(np.arange(400) < 200, truth, -1)
    bare = {"prior": False, "feature_weights": False, "head_weight": 0, "transport_weight": 0}
    bare |= {"smoothness_weight": 0, "folds": 2}

    def accuracy(weight, seed):
        model = MatchAD(settings=bare | {"propagation_weight": weight}, random_state=seed)
        return (model.fit(x, y).transduction_ == truth)[200:].mean()

    assert np.mean([accuracy(10, seed) - accuracy(0, seed) for seed in range(3)]) > 0.1


def test_without_the_prior_the_graph_still_stages(xy):
    model = MatchAD(settings={"prior": False, "steps": 10}).fit(*xy)
    assert model.metrics_["out_of_fold"]["kappa"] > 0.25


class Weights(Callback):
    def __init__(self):
        self.epochs = []

    def on_train_epoch_end(self, trainer, module):
        self.epochs.append(module.autoencoder.encoder[0].weight.detach().clone())


@pytest.mark.parametrize(("tolerance", "rounds"), [(0, 4), (1, 1)])
def test_the_papers_rounds_stop_when_labels_settle(data_for, tolerance, rounds):
    model = {"pretrain_epochs": 2, "rounds": 4, "tolerance": tolerance}
    seen = Weights()
    fit(data_for("paper", **model), callbacks=[seen])
    assert len(seen.epochs) == 2 + rounds


def test_a_settled_member_stays_as_it_is_while_others_train(data_for):
    class Settle(Weights):
        def on_train_epoch_end(self, trainer, module):
            super().on_train_epoch_end(trainer, module)
            module.converged[0] = True

    seen, model = Settle(), {"rounds": 2, "steps": 3, "tolerance": 1e-9, "alpha": 0.9}
    fit(data_for(**model), callbacks=[seen])
    assert (seen.epochs[0] != seen.epochs[1]).any((1, 2)).tolist() == [False] + [True] * 5
