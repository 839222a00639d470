"""Tasks side by side, each on one thread."""

import subprocess
import sys
import threading
import weakref
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from matchad import MatchAD
from matchad.threads import Task, parallel_map, prefetched, task_threads

CPU = torch.device("cpu")


@pytest.fixture
def three_threads():
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(1)


def test_tasks_run_together_on_one_thread_each_and_may_nest(three_threads):
    together = threading.Barrier(3, timeout=20)

    def task(i):
        together.wait()
        inner = parallel_map(lambda j: 10 * i + j, range(3), CPU)
        return inner, torch.get_num_threads(), torch.is_grad_enabled()

    with task_threads(), torch.no_grad():
        found = parallel_map(task, range(3), CPU)
    assert found == [([10 * i, 10 * i + 1, 10 * i + 2], 1, False) for i in range(3)]
    assert torch.get_num_threads() == 3


def test_an_error_in_a_task_reaches_the_caller_and_restores_the_threads(three_threads):
    with pytest.raises(ZeroDivisionError), task_threads():
        parallel_map(lambda i: 1 / i, range(5), CPU)
    assert torch.get_num_threads() == 3


def test_a_task_runs_beside_its_caller_or_else_when_it_is_needed(three_threads):
    together = threading.Barrier(2, timeout=20)
    with task_threads():
        task = Task(together.wait)
        assert {together.wait(), task.result()} == {0, 1}
    calls = []
    task = Task(lambda: calls.append(threading.get_ident()) or 7)
    assert not calls
    assert (task.result(), task.result(), calls) == (7, 7, [threading.get_ident()])


def test_a_task_that_its_caller_took_over_leaves_nothing_in_the_queue(three_threads):
    release = threading.Event()
    with task_threads():
        for _ in range(2):
            Task(partial(release.wait, 20))
        rows = torch.ones(3)
        kept = weakref.ref(rows)
        assert Task(rows.sum).result() == 3
        del rows
        is_freed = kept() is None
        release.set()
    assert is_freed


def test_tasks_keep_mixed_precision(three_threads):
    def product(_):
        threading.Event().wait(0.05)
        return (torch.eye(2) @ torch.eye(2)).dtype

    with task_threads(), torch.autocast("cpu", torch.bfloat16):
        assert set(parallel_map(product, range(3), CPU)) == {torch.bfloat16}


def test_the_next_item_is_made_while_one_is_in_use(three_threads):
    made = [threading.Event() for _ in range(3)]
    items = (event.set() for event in made)
    with task_threads():
        for i, item in enumerate(prefetched(items, CPU)):
            assert item is None and made[min(i + 1, 2)].wait(20)
    assert i == 2


@pytest.mark.slow
def test_a_commands_files_do_not_depend_on_the_number_of_threads(table, monkeypatch):
    table.to_csv("t.csv", index=False)
    runs = []
    for n_threads in "1", "2":
        monkeypatch.setenv("OMP_NUM_THREADS", n_threads)
        command = [sys.executable, "-m", "matchad", "train", "t.csv", "--out", n_threads]
        done = subprocess.run([*command, "--model.steps", "2"], check=True, capture_output=True)
        assert not done.stderr
        files = [*Path(n_threads).glob("*.csv"), Path(n_threads, "metrics.json")]
        runs.append({path.name: path.read_bytes() for path in files})
    assert "reasons.csv" in runs[0] and runs[0] == runs[1]


def test_a_fit_does_not_depend_on_the_number_of_threads(staged, three_threads):
    X, y = staged(1500)
    X = X.mask(np.random.default_rng(0).random(X.shape) < 0.1)
    fits = []
    for n_threads in 3, 1:
        torch.set_num_threads(n_threads)
        model = MatchAD(settings={"rounds": 1}, accelerator="cpu")
        fits.append(model.fit(X, np.where(np.arange(1500) < 500, y, -1)).label_distributions_)
    np.testing.assert_array_equal(*fits)
