import numpy as np
import pytest
from pytorch_lightning import Callback, Trainer
from sklearn.metrics import cohen_kappa_score

from matchad import MatchAD
from matchad.cohort.cohort import build_cohort
from matchad.cohort.simulate.table import simulate_table
from matchad.cohort.table import Table
from matchad.settings import FitSettings
from matchad.training.datamodule import CohortDataModule
from matchad.training.fit import conclude, fit
from matchad.training.module import MatchADModule


def untrained(xy, **settings):
    data = CohortDataModule(build_cohort(Table.of(*xy)), FitSettings(**settings))
    data.setup("fit")
    module = MatchADModule(data)
    module.configure_model()
    return module, data.batches(module.parts.pretrain_epochs)[0]


@pytest.mark.parametrize("term", ["autoencoder", "propagation", "transport", "smoothness", "head"])
def test_each_term_of_the_default_objective_reaches_every_members_encoder(xy, term):
    module, batch = untrained(xy)
    module.joint_terms(batch)[term].sum().backward()
    assert module.term_weights[term] > 0
    assert (module.autoencoder.encoder[0].weight.grad.norm(dim=(1, 2)) > 1e-4).all()


def test_the_printed_propagation_term_is_the_residual_of_a_fixed_point(xy):
    module, batch = untrained(xy, method="paper")
    terms = module.joint_terms(batch)
    assert (terms["propagation"] < 1e-9).all() and (terms["transport"] > 0).all()
    assert module.term_weights["smoothness"] == 0


@pytest.mark.parametrize(("method", "least"), [("matchad", 0.35), ("paper", 0.1)])
def test_each_method_learns_hidden_labels(method, least):
    table = simulate_table(400, seed=1, labelled=1)
    x, hidden = table.drop(columns=["id", "label"]), np.arange(400) >= 120
    model = MatchAD(method).fit(x, table["label"].mask(hidden))
    assert least < cohen_kappa_score(table["label"][hidden], model.transduction_[hidden]) < 0.8
    new = simulate_table(400, seed=2, labelled=1)
    assert least < cohen_kappa_score(new["label"], model.predict(new)) < 0.8


def test_the_checkpoint_stages_unlabelled_subjects_as_training_did(xy):
    x, y = xy
    model = MatchAD().fit(x, y)
    assert (model.predict(x) == model.transduction_)[y == ""].mean() >= 0.9


def test_training_through_the_graph_alone_teaches_the_encoder():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 30))
    truth = (x[:, 0] > 0).astype(int)
    y = np.where(np.arange(400) < 200, truth, -1)
    bare = {"prior": False, "feature_weights": False, "head_weight": 0, "transport_weight": 0}
    bare |= {"smoothness_weight": 0, "folds": 2}
    without, trained = (
        (MatchAD(settings=bare | {"propagation_weight": w}).fit(x, y).transduction_ == truth)[200:]
        for w in (0, 10)
    )
    assert trained.mean() > without.mean() + 0.1


def test_without_the_prior_the_graph_still_stages(xy):
    model = MatchAD(settings={"prior": False, "steps": 10}).fit(*xy)
    assert model.metrics_["out_of_fold"]["kappa"] > 0.25


class Weights(Callback):
    def __init__(self):
        self.epochs = []

    def on_train_epoch_end(self, trainer, module):
        self.epochs.append(module.autoencoder.encoder[0].weight.detach().clone())


@pytest.mark.parametrize(("tolerance", "rounds"), [(0, 4), (1, 1)])
def test_the_papers_rounds_stop_when_labels_settle(xy, tolerance, rounds):
    model = {"pretrain_epochs": 2, "rounds": 4, "tolerance": tolerance}
    seen = Weights()
    fit(
        CohortDataModule(build_cohort(Table.of(*xy)), FitSettings(method="paper", model=model)),
        [seen],
    )
    assert len(seen.epochs) == 2 + rounds


def test_a_settled_member_stays_as_it_is_while_others_train(xy):
    class Settle(Weights):
        def on_train_epoch_end(self, trainer, module):
            super().on_train_epoch_end(trainer, module)
            module.settled[0] = True

    seen, model = Settle(), {"rounds": 2, "steps": 3, "tolerance": 1e-9, "alpha": 0.9}
    fit(CohortDataModule(build_cohort(Table.of(*xy)), FitSettings(model=model)), [seen])
    assert (seen.epochs[0] != seen.epochs[1]).any((1, 2)).tolist() == [False] + [True] * 5


@pytest.mark.filterwarnings("ignore")
def test_a_trainer_of_ones_own_gives_the_same_result(table):
    table.to_csv("cohort.csv", index=False)
    data = CohortDataModule.from_files("cohort.csv", keep_labels=0.5, model={"steps": 2})
    module = MatchADModule(data)
    Trainer(accelerator="cpu", max_epochs=module.epochs, logger=False).fit(module, datamodule=data)
    assert conclude(module).scores == fit(data).scores
