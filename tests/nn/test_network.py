import pytest
import torch
from torch import nn
from torch.distributions import Normal, kl_divergence

from matchad.nn import objective
from matchad.nn.network import Network


def test_each_member_is_an_ordinary_perceptron_with_batch_norm(generator):
    network = Network(3, [5, 7, 2], batch_norm=True, generator=generator)
    x = torch.randn(3, 11, 5, generator=generator)
    trained, evaluated = network(x), network.eval()(x + 1)
    for member in range(3):
        plain = nn.Sequential(
            nn.Linear(5, 7), nn.BatchNorm1d(7, momentum=1), nn.ReLU(), nn.Linear(7, 2)
        )
        for i in (0, 3):
            weight, bias = network[i].weight[member].T, network[i].bias[member, 0]
            plain[i].load_state_dict({"weight": weight, "bias": bias})
        torch.testing.assert_close(trained[member], plain(x[member]))
        torch.testing.assert_close(evaluated[member], plain.eval()(x[member] + 1))


def test_the_autoencoder_loss_is_equation_5():
    x, decoded = torch.tensor([[[1.0, 2], [3, 4]]]), torch.tensor([[[1.0, 0], [0, 4]]])
    z = torch.tensor([[[1.0], [4]]])
    kl = kl_divergence(Normal(2.5, 4.5**0.5), Normal(0, 1)).item()
    assert objective.autoencoder_loss(x, decoded, z, 0.5).item() == pytest.approx(6.5 + 0.5 * kl)
