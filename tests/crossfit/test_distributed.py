from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, get_ident

import torch

from matchad.crossfit.distributed import DistributedContext


def test_each_process_does_its_share_and_gets_all_results_in_order(monkeypatch):
    sent = {}
    ranks = {}
    everyone = Barrier(3)

    def all_gather_object(received, value):
        sent[ranks[get_ident()]] = value
        everyone.wait()
        received[:] = [sent[rank] for rank in range(3)]

    def process(rank):
        ranks[get_ident()] = rank
        context = DistributedContext(rank=rank, world_size=3)
        return context.map_and_gather(lambda i: (i, rank), 5)

    monkeypatch.setattr(torch.distributed, "all_gather_object", all_gather_object)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(process, range(3)))
    assert results == [[(0, 0), (1, 1), (2, 2), (3, 0), (4, 1)]] * 3
