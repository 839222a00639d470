"""Keeping NumPy's threads out of the way of torch's and scikit-learn's."""

from contextlib import AbstractContextManager

from threadpoolctl import ThreadpoolController


def one_blas_thread() -> AbstractContextManager[object]:
    """NumPy's and SciPy's idle threads spin, which can slow an OpenMP loop fiftyfold.

    Only their own copies of OpenBLAS are limited, so torch keeps all cores.
    """
    limit: AbstractContextManager[object] = (
        ThreadpoolController().select(prefix="libscipy_openblas").limit(limits=1)
    )
    return limit
