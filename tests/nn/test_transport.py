import numpy as np
import ot
import pytest
import torch
from scipy.special import rel_entr

from matchad.nn.transport import StageTransport, sinkhorn


def with_pot(x, y, entropy):
    """The regularised cost, and its gradient at x, from POT's converged plan."""
    x, y = x.detach().numpy(), y.detach().numpy()
    a, b, cost = ot.unif(len(x)), ot.unif(len(y)), ot.dist(x, y)
    eps = entropy * cost.mean()
    plan = ot.sinkhorn(a, b, cost, eps, method="sinkhorn_log", numItermax=5000)
    value = (plan * cost).sum() + eps * rel_entr(plan, np.outer(a, b)).sum()
    return value, 2 * (a[:, None] * x - plan @ y)


@pytest.mark.parametrize("entropy", [0.05, 0.1])
@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_sinkhorn_matches_pot(entropy, scale, generator):
    x = (scale * torch.randn(40, 32, generator=generator).double()).requires_grad_()
    y = scale * (0.5 + torch.randn(30, 32, generator=generator).double())
    value = sinkhorn(
        x.new_full((1, 40), 1 / 40), x[None], x.new_full((1, 30), 1 / 30), y[None], entropy
    )
    value.backward()
    expected, gradient = with_pot(x, y, entropy)
    assert value.item() == pytest.approx(expected, rel=0.01)
    assert np.linalg.norm(x.grad.numpy() - gradient) < 0.05 * np.linalg.norm(gradient)


def test_each_stage_is_paired_with_the_next_that_has_rows(generator):
    z = torch.randn(2, 30, 8, generator=generator).double()
    stage = torch.tensor([[0] * 12 + [1] * 10 + [2] * 8, [0] * 29 + [2]])
    costs = StageTransport(3, 0.1, 64)(z, stage, generator)
    pairs = [(z[0, :12], z[0, 12:22]), (z[0, 12:22], z[0, 22:]), (z[1, :29], z[1, 29:])]
    expected = [with_pot(x, y, 0.1)[0] for x, y in pairs]
    assert costs.flatten().tolist() == pytest.approx([*expected, 0], rel=0.01)


@pytest.mark.parametrize("stage", [[0, 0, 0, 0], [0, 0, 1, 1]])
def test_a_collapsed_embedding_costs_nothing_and_has_finite_gradients(stage, generator):
    z = torch.ones(1, 4, 3, requires_grad=True)
    cost = StageTransport(2, 0.1, 8)(z, torch.tensor([stage]), generator)
    cost.backward()
    assert cost.item() == pytest.approx(0, abs=1e-9)
    assert z.grad.isfinite().all()


def test_autograd_stays_off(generator):
    with torch.no_grad():
        StageTransport(2, 0.1, 8)(torch.eye(4)[None], torch.tensor([[0, 0, 1, 1]]), generator)
        assert not torch.is_grad_enabled()
