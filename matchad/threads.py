"""Using the cores for whole tasks, such as a member or a chunk, and not within each operation.

Threads that share one small operation wait for each other at its end, spinning. On a busy machine
one of them is always descheduled, which slows a fit manyfold. Whole tasks wait for nothing, and
their results do not depend on the number of threads.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from itertools import islice
from typing import Generic, TypeVar

import torch
from threadpoolctl import ThreadpoolController

A = TypeVar("A")
B = TypeVar("B")
_CPU = torch.device("cpu")


class _State(threading.local):
    pool: ThreadPoolExecutor | None = None
    n_threads = 1


_state = _State()


@contextmanager
def task_threads() -> Iterator[None]:
    """Within the block, an operation takes one thread, and ``parallel_map`` all of torch's."""
    n_threads = torch.get_num_threads()
    if _state.pool is not None:
        yield
        return
    with _numpy_blas().limit(limits=1):
        if n_threads == 1:
            yield
            return

        def start_thread() -> None:
            torch.set_num_threads(1)
            _state.pool = pool

        pool = ThreadPoolExecutor(n_threads - 1, initializer=start_thread)
        start_thread()
        _state.n_threads = n_threads
        try:
            yield
        finally:
            _state.pool = None
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(n_threads)


@contextmanager
def threads_within_operations() -> Iterator[None]:
    """Undo ``task_threads`` for a block whose operations are large, and come one at a time."""
    before = torch.get_num_threads()
    torch.set_num_threads(_state.n_threads if _state.pool else before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class Task(Generic[B]):
    """A call that begins on a spare thread of ``task_threads``, if it works on the CPU.

    If no thread has begun it by the time that its result is needed, the caller runs it itself. So
    tasks may nest, and none waits in a queue.
    """

    def __init__(self, function: Callable[[], B], device: torch.device = _CPU) -> None:
        has_grad = torch.is_grad_enabled()
        # The pool's queue keeps even a cancelled entry, so the function is taken out of it.
        self._waiting = waiting = [torch.set_grad_enabled(has_grad)(function)]
        self._future: Future[B] = Future()
        # Another thread would lack the caller's mixed precision.
        if _state.pool and device.type == "cpu" and not torch.is_autocast_enabled("cpu"):
            self._future = _state.pool.submit(lambda: waiting.pop()())

    def run_unless_begun(self) -> None:
        """Run it here, unless a thread has begun it."""
        if self._future.cancel():
            done: Future[B] = Future()
            done.set_result(self._waiting[0]())
            self._waiting.clear()
            self._future = done

    def result(self) -> B:
        """What the function returns. One thread alone may ask."""
        self.run_unless_begun()
        return self._future.result()

    def cancel(self) -> None:
        """Keep it from beginning on another thread."""
        self._future.cancel()


def parallel_map(function: Callable[[A], B], items: Iterable[A], device: torch.device) -> list[B]:
    """``function`` of each item, each as a ``Task``. The caller begins with the last."""
    items = list(items)
    if _state.pool is None or device.type != "cpu" or len(items) < 2:
        return [function(item) for item in items]
    tasks = [Task(partial(function, item)) for item in items[:-1]]
    try:
        last = function(items[-1])
        for task in reversed(tasks):
            task.run_unless_begun()
        return [*(task.result() for task in tasks), last]
    finally:
        for task in tasks:
            task.cancel()


def prefetched(items: Iterator[A], device: torch.device) -> Iterator[A]:
    """The ``items``, each made as a ``Task`` while the one before it is in use."""

    def take_one() -> list[A]:
        return list(islice(items, 1))

    taken = take_one()
    while taken:
        following = Task(take_one, device)
        yield taken[0]
        taken = following.result()


@cache
def _numpy_blas() -> ThreadpoolController:
    """NumPy's and SciPy's own copies of OpenBLAS, whose idle threads spin too."""
    import scipy.linalg  # noqa: F401  (which loads SciPy's)

    return ThreadpoolController().select(prefix="libscipy_openblas")
