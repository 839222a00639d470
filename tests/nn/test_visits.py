"""The edges between visits, and the layer that propagates along them."""

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal, norm

from matchad.nn.visit_graph import History, diagnosis_offsets, thinned, visit_graph
from matchad.nn.visits import Evidence, VisitPropagation


def history(people, time, labels):
    time = np.array(time, dtype=float)
    return History(np.array(people), time, time, np.array(labels))


def run(layer, proba, graph, reliability=None):
    proba = torch.as_tensor(proba, dtype=torch.double)
    reliability = torch.ones(len(proba)) if reliability is None else torch.tensor(reliability)
    prior = torch.full((1, proba.shape[1]), 1 / proba.shape[1]).double()
    return layer.double()(Evidence(proba, reliability.double()), graph, prior)


def test_the_edges_are_those_that_a_search_finds():
    rng = np.random.default_rng(0)
    visits = history(
        rng.integers(12, size=90), rng.permutation(90), rng.integers(-2, 2, 90).clip(-1)
    )
    graph = visit_graph(visits)
    for row in range(90):
        own = [i for i in np.argsort(visits.time) if visits.people[i] == visits.people[row]]
        for ends, rows in (
            (graph.neighbours, own),
            (graph.diagnoses, [i for i in own if visits.labels[i] >= 0]),
        ):
            n = ends.shape[1] // 2
            before = [i for i in rows if visits.time[i] < visits.time[row]]
            after = [i for i in rows if visits.time[i] > visits.time[row]]
            assert ends[row].tolist() == ([-1] * n + before)[-n:] + (after + [-1] * n)[:n]


def test_two_scans_of_one_day_do_not_pass_each_other_their_diagnosis():
    graph = visit_graph(history([0, 0, 0], [0, 0, 0], [1, 1, -1]))
    assert graph.has_diagnosis.tolist() == [False, False, True]


def test_thinning_gives_withheld_rows_the_distances_of_the_rows_to_stage():
    visits = history([0] * 5 + [1] * 5, [*range(5)] * 2, [1] * 5 + [1, -1, -1, -1, -1])
    graph = visit_graph(visits)
    offsets = diagnosis_offsets(graph, visits)
    assert offsets.tolist() == [[0, -distance, 0, 0] for distance in (1, 2, 3, 4)]
    ends = thinned(graph, visits, offsets[[2] * 10]).diagnoses[:5]
    assert ends.tolist() == [[-1, end, -1, -1] for end in (-1, 0, 0, 0, 1)]


@pytest.mark.parametrize("diagnosis", range(3))
def test_conditioning_on_a_diagnosis_is_close_to_the_exact_bivariate_normal(diagnosis):
    layer = VisitPropagation(1, 3, ordered=True)
    graph = visit_graph(history([0, 0], [0, 2], [diagnosis, -1]))
    blind, _, informed = run(layer, [[0.5, 0.3, 0.2], [0.3, 0.4, 0.3]], graph)
    weights = {name: value.item() for name, value in layer.summary().items()}
    fading = weights["fading_residual_share"] * np.exp(-2 / weights["residual_time"])
    r = fading + weights["lasting_residual_share"]
    first, second = (
        np.r_[-9, norm.ppf(p.cumsum()[:2]), 9] for p in blind[0].exp().detach().numpy()
    )
    joint = multivariate_normal(cov=[[1, r], [r, 1]])
    low, high = first[diagnosis : diagnosis + 2]
    exact = np.array(
        [joint.cdf([high, second[k + 1]], lower_limit=[low, second[k]]) for k in range(3)]
    )
    np.testing.assert_allclose(informed[0, 1].exp().detach(), exact / exact.sum(), atol=0.02)


def test_a_visit_without_measurements_takes_its_neighbours_evidence():
    graph = visit_graph(history([0, 0, 0], [0, 1, 2], [-1] * 3))
    proba = [[0.1, 0.9], [0.5, 0.5], [0.1, 0.9]]
    blind, reliability, _ = run(VisitPropagation(1, 2, ordered=True), proba, graph, [1, 0.01, 1])
    assert blind[0, 1, 1].exp() > 0.88 and reliability[0, 1] > 0.95


@pytest.mark.parametrize("ordered", [True, False])
def test_gradients_match_finite_differences_and_a_diagnosis_pulls(ordered):
    rng = np.random.default_rng(0)
    graph = visit_graph(history([0] * 6, range(6), [2, -1, 1, 2, -1, 0]))
    evidence = Evidence(
        torch.tensor(rng.dirichlet([5] * 3, 6)), torch.tensor(rng.uniform(0.5, 1, 6))
    )
    layer = VisitPropagation(1, 3, ordered=ordered).double()
    prior = torch.full((1, 3), 1 / 3).double()
    assert torch.autograd.gradcheck(
        lambda w: layer(evidence, graph, prior, w).informed, layer.weight
    )
    blind, _, informed = layer(evidence, graph, prior)
    assert informed[0, 1, 0] < blind[0, 1, 0]
