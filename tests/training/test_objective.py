"""Eq. 13 and its optimiser, against answers worked out in NumPy and POT."""

import numpy as np
import ot
import pytest
import torch
from pytorch_lightning import Callback
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, rel_entr

from matchad.training.fit import fit, module_for


def untrained(data):
    """A new module, and its first batch of joint training."""
    module = module_for(data)
    loader = data.train_dataloader()
    loader.set_epoch(module.pretrain_epochs)
    return module, next(iter(loader))


def terms_of(module, batch):
    """What ``training_step`` would descend on."""
    module.descend = lambda terms: terms
    return module.training_step(batch, 0)


def inputs(batch):
    """The clean features, the initial labels and the withheld rows, of the final member."""
    x = batch.x[-1].double().numpy()
    withheld = (x[:, None] == x[: batch.n_labelled]).all(2).any(1)
    return x, batch.y0[-1].double().numpy(), withheld


def forward(network, x):
    """The final member's layers, with ReLU and any batch normalisation between them."""
    for layer in network:
        if isinstance(layer, torch.nn.ReLU):
            x = x.clip(0)
            continue
        weight = layer.weight[-1].detach().double().numpy()
        bias = layer.bias[-1].detach().double().numpy()
        if hasattr(layer, "variance"):
            x = (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5) * weight + bias
        else:
            x = x @ weight + bias
    return x


def affinities(z, k):
    """Eq. 6 as a dense matrix, with a row's weights on its own k nearest."""
    distance = cdist(z, z) + np.diag(np.full(len(z), np.inf))
    nearest = distance.argsort(1)[:, :k]
    sigma = np.take_along_axis(distance, nearest, 1).mean(1)
    linked = np.zeros_like(distance)
    np.put_along_axis(linked, nearest, 1, 1)
    return linked * np.exp(-(distance**2) / (2 * np.outer(sigma, sigma)))


def transport_costs(z, stage, entropy):
    costs = []
    for start in range(stage.max()):
        cost = ot.dist(z[stage == start], z[stage == start + 1])
        a = ot.unif(cost.shape[0])
        b = ot.unif(cost.shape[1])
        epsilon = entropy * cost.mean()
        plan = ot.sinkhorn(a, b, cost, epsilon, method="sinkhorn_log")
        costs.append((plan * cost).sum() + epsilon * rel_entr(plan, np.outer(a, b)).sum())
    return np.array(costs)


def default_terms(module, batch):
    x, y0, withheld = inputs(batch)
    n = batch.n_labelled
    z = forward(module.autoencoder.encoder, x)
    w = affinities(z, k=15)
    f = known = y0 * ~withheld[:, None]
    for _ in range(3):
        f = 0.1 * (w / w.sum(1, keepdims=True)) @ f + 0.9 * known
    f = (f + 1e-4) / (f + 1e-4).sum(1, keepdims=True)
    stage = np.where(withheld[:, None], y0, f).argmax(1)
    scaled = (z - z.mean(0)) / np.sqrt(z.var(0).sum())
    head_losses = -(y0 * log_softmax(forward([module.head], z), axis=1)).sum(1)
    return {
        "autoencoder": np.mean((forward(module.autoencoder.decoder, z) - x) ** 2),
        "propagation": -(y0 * np.log(f)).sum(1)[:n].mean(),
        "transport": transport_costs(scaled, stage, entropy=0.1).mean(),
        "smoothness": (w * cdist(f, f, "sqeuclidean")).sum() / (15 * len(z)),
        "head": head_losses[:n].mean() + head_losses[n:].mean(),
    }


def paper_terms(module, batch):
    x, y0, _ = inputs(batch)
    z = forward(module.autoencoder.encoder, x)
    w = affinities(z, k=15)
    w = np.maximum(w, w.T)
    s = w / np.sqrt(np.outer(w.sum(1), w.sum(1)))
    f = 0.8 * np.linalg.solve(np.eye(len(z)) - 0.2 * s, y0)
    variance = z.var(0, ddof=1)
    kl = (z.mean(0) ** 2 + variance - np.log(variance) - 1).sum() / 2
    error = ((forward(module.autoencoder.decoder, z) - x) ** 2).sum(1).mean()
    return {
        "autoencoder": error + 0.01 * kl,
        "propagation": 0,  # the residual of a fixed point, which is why it teaches nothing
        "transport": transport_costs(z, f.argmax(1), entropy=0.05).sum(),
        "smoothness": (w * cdist(f, f, "sqeuclidean")).sum(),
    }


WHOLE_CLOUDS = {"corruption": 0, "cloud_size": 256}


@pytest.mark.parametrize(
    ("method", "by_hand"), [("matchad", default_terms), ("paper", paper_terms)]
)
def test_the_terms_equal_those_worked_by_hand(data_for, method, by_hand):
    module, batch = untrained(data_for(method, **WHOLE_CLOUDS))
    found = {name: term[-1].item() for name, term in terms_of(module, batch).items()}
    expected = by_hand(module, batch)
    assert found.pop("transport") == pytest.approx(expected.pop("transport"), rel=0.02)
    assert found == pytest.approx(expected, rel=1e-3, abs=1e-8)


@pytest.mark.parametrize("term", ["autoencoder", "propagation", "transport", "smoothness", "head"])
def test_steps_on_one_term_lower_it_through_every_members_encoder(data_for, term):
    module, batch = untrained(data_for(**WHOLE_CLOUDS))
    before = default_terms(module, batch)[term]
    optimizer = torch.optim.Adam(module.autoencoder.encoder.parameters(), lr=1e-3)
    for _ in range(10):
        optimizer.zero_grad()
        terms_of(module, batch)[term].sum().backward()
        optimizer.step()
    assert module.term_weights[term] > 0
    assert (module.autoencoder.encoder[0].weight.grad.norm(dim=(1, 2)) > 1e-5).all()
    assert default_terms(module, batch)[term] < 0.99 * before


def test_the_encoder_sees_a_quarter_of_the_cells_swapped(data_for):
    module, batch = untrained(data_for())
    seen = []
    module.autoencoder.encoder.register_forward_pre_hook(lambda _, x: seen.append(x[0]))
    terms_of(module, batch)
    swapped = ~np.isclose(seen[0][-1], inputs(batch)[0], atol=1e-5)
    assert 0.18 < swapped.mean() < 0.26  # a category can be swapped for the same one


class Rates(Callback):
    def __init__(self):
        self.rates = []

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.rates.append(optimizer.param_groups[0]["lr"])


def test_the_learning_rate_warms_up_and_then_follows_a_cosine(data_for):
    fit(data_for(rounds=2, steps=10, learning_rate=0.01), callbacks=[seen := Rates()])
    expected = {0: 0.0025, 1: 0.0075, 2: 0.0096194, 10: 0.0046077, 19: 0.0000154}
    assert {step: seen.rates[step] for step in expected} == pytest.approx(expected, abs=1e-7)


def test_the_papers_learning_rate_falls_every_ten_epochs_of_pretraining(data_for):
    model = {"pretrain_epochs": 21, "pretrain_batch_size": 100, "rounds": 2, "tolerance": 0}
    fit(data_for("paper", **model), callbacks=[seen := Rates()])
    assert seen.rates == pytest.approx([1e-3] * 20 + [0.95e-3] * 20 + [0.9025e-3] * 4)


def test_every_member_starts_from_the_pretrained_network(data_for):
    seen = {}

    class Starts(Callback):
        def on_train_batch_start(self, trainer, module, batch, batch_idx):
            if batch_idx == 0 and trainer.current_epoch in (0, 10):
                x = module.training_data.preprocessed.x.double().numpy()
                decoded = forward(
                    module.autoencoder.decoder, forward(module.autoencoder.encoder, x)
                )
                weights = module.autoencoder.encoder[0].weight
                seen[trainer.current_epoch] = (
                    np.mean((decoded - x) ** 2),
                    bool((weights == module.pretrained.encoder[0].weight).all()),
                )

    fit(data_for("paper", pretrain_epochs=10, rounds=1), callbacks=[Starts()])
    assert seen[10][1] and not seen[0][1]
    assert seen[10][0] < 0.5 * seen[0][0]


def test_the_papers_optimiser_adds_the_gradient_of_its_penalty(data_for):
    """Adam's first step moves each weight against the sign of its whole gradient."""
    expected = []

    class FirstStep(Callback):
        def on_before_optimizer_step(self, trainer, module, optimizer):
            weight = module.autoencoder.encoder[0].weight
            (penalty,) = torch.autograd.grad(0.3 * weight.square().sum(), weight)
            expected.append(weight.detach() - 1e-3 * (weight.grad + penalty).sign())

        def on_train_end(self, trainer, module):
            error = (module.autoencoder.encoder[0].weight - expected.pop()).abs()
            assert (error < 1e-4).float().mean() > 0.999

    data = data_for("paper", pretrain_epochs=0, rounds=1, weight_decay=0.3)
    fit(data, callbacks=[FirstStep()])
    assert not expected
