import pytest
import torch

from matchad.training.branches import terms_of_branches


@pytest.mark.parametrize("used", [("first", "second", "third"), ("second",), ("third", "constant")])
def test_branches_have_the_gradients_of_one_graph(generator, used):
    x = torch.randn(5, 3, generator=generator, requires_grad=True)
    weight = torch.randn(3, generator=generator, requires_grad=True)
    frozen = torch.ones(3)
    branches = [
        lambda z: {"first": (z * weight).sum(1), "second": (z * frozen).square().sum(1)},
        lambda z: {"third": z.sin() @ weight, "constant": torch.ones(5)},
    ]

    def gradients(terms):
        loss = sum((i + 2) * terms[name].square().sum() for i, name in enumerate(used))
        return torch.autograd.grad(loss, [x, weight], allow_unused=True)

    z = x.tanh()
    expected = gradients(branches[0](z) | branches[1](z))
    found = gradients(terms_of_branches(branches, x.tanh(), [weight, frozen]))
    torch.testing.assert_close(found, expected)
