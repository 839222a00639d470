import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors
from torch_geometric.nn import LabelPropagation

from matchad.nn import neighbors, objective
from matchad.nn.graph import KNNGraph, Propagation


def algorithm_3(z, k, symmetric=True):
    """W and S as dense matrices, straight from the paper."""
    distance, near = NearestNeighbors(n_neighbors=k).fit(z).kneighbors()
    sigma, edge = distance.mean(1), np.zeros((len(z), len(z)), bool)
    np.put_along_axis(edge, near, True, axis=1)
    w = np.exp(-(cdist(z, z) ** 2) / (2 * np.outer(sigma, sigma)))
    w = w * (edge | edge.T if symmetric else edge)
    degree = w.sum(1)
    return w, w / np.sqrt(np.outer(degree, degree)) if symmetric else w / degree[:, None]


@pytest.fixture
def z(generator):
    return torch.randn(2, 60, 4, generator=generator, dtype=torch.float64)


@pytest.fixture
def seeds(generator):
    return torch.rand(2, 60, 3, generator=generator, dtype=torch.float64)


@pytest.mark.parametrize("n", [40, 1501])
def test_neighbours_equal_scikit_learn(n, generator, monkeypatch):
    monkeypatch.setattr(neighbors, "chunk_size", lambda *_: 17)
    z = 100 + torch.randn(2, n, 8, generator=generator, dtype=torch.float64)
    found = neighbors.nearest(z, z, 7, exclude_self=True).sort().values
    for points, near in zip(z, found, strict=True):
        expected = NearestNeighbors(n_neighbors=7).fit(points).kneighbors(return_distance=False)
        np.testing.assert_array_equal(near, np.sort(expected))


def test_a_duplicate_row_is_never_its_own_neighbour():
    z = torch.ones(1, 9, 3)
    assert not (neighbors.nearest(z, z, 8, exclude_self=True) == torch.arange(9)[:, None]).any()


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("alpha", [0.0, 0.2, 0.9])
def test_propagation_reaches_equation_9(z, seeds, symmetric, alpha):
    layer = Propagation(alpha)
    f = layer(KNNGraph(5, symmetric)(z), seeds, layer.steps_for(1e-9))
    for member in range(2):
        _, s = algorithm_3(z[member].numpy(), 5, symmetric)
        expected = (1 - alpha) * np.linalg.solve(np.eye(60) - alpha * s, seeds[member].numpy())
        np.testing.assert_allclose(f[member], expected, atol=1e-6)


def test_propagation_converges_at_the_rate_of_lemma_2_1(z, seeds):
    _, s = algorithm_3(z[0].numpy(), 5)
    fixed = 0.3 * np.linalg.solve(np.eye(60) - 0.7 * s, seeds[0].numpy())
    graph, layer = KNNGraph(5, True)(z), Propagation(0.7)
    errors = [np.linalg.norm(layer(graph, seeds, t)[0].numpy() - fixed) for t in range(15)]
    assert all(0 < error <= 0.7**t * errors[0] for t, error in enumerate(errors))


def test_propagation_equals_torch_geometrics_own(z, seeds):
    graph = KNNGraph(5, True)(z)
    expected = LabelPropagation(6, 0.5)(
        seeds.flatten(0, 1), graph.edges, edge_weight=graph.weights, post_step=lambda f: f
    )
    torch.testing.assert_close(Propagation(0.5)(graph, seeds, 6).flatten(0, 1), expected)


@pytest.mark.parametrize("symmetric", [True, False])
def test_gradients_through_graph_and_propagation_match_finite_differences(z, seeds, symmetric):
    def propagated(z):
        return Propagation(0.5)(KNNGraph(3, symmetric)(z), seeds[:1, :10], 3)

    assert torch.autograd.gradcheck(propagated, z[:1, :10].clone().requires_grad_())


@pytest.mark.parametrize("symmetric", [True, False])
def test_identical_rows_and_a_distant_one_have_finite_gradients(symmetric):
    z = torch.tensor([[0.0]] * 5 + [[1e4]])[None].requires_grad_()
    Propagation(0.5)(KNNGraph(2, symmetric)(z), torch.eye(6)[None], 3).square().sum().backward()
    assert z.grad.isfinite().all()


def test_smoothness_is_the_sum_in_equation_13(z, seeds):
    expected = [
        (algorithm_3(points.numpy(), 5)[0] * cdist(f, f) ** 2).sum()
        for points, f in zip(z, seeds, strict=True)
    ]
    np.testing.assert_allclose(objective.smoothness(KNNGraph(5, True)(z), seeds), expected, 1e-6)
