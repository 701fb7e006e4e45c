"""How many threads training uses."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch as th
from threadpoolctl import ThreadpoolController

VARIABLES = "OMP_NUM_THREADS", "MKL_NUM_THREADS"


@contextmanager
def limited_threads(n_threads: int | None = None) -> Iterator[None]:
    """Use so many threads in PyTorch and NumPy for a while: by default one, unless the user has chosen a number.

    Our networks are too small to gain much from more. Idle threads spin, which stalls other runs on the same cores.
    """
    before = th.get_num_threads()
    n_threads = n_threads or (before if _chosen(before) else 1)
    th.set_num_threads(n_threads)
    try:
        with _numpy_pools().limit(limits=n_threads):
            yield
    finally:
        th.set_num_threads(before)


def _chosen(n_threads: int) -> bool:
    """PyTorch starts with a thread for each core of the machine, or for each that the process may use."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return any(name in os.environ for name in VARIABLES) or n_threads not in (th.get_num_interop_threads(), usable)


@cache
def _numpy_pools() -> ThreadpoolController:
    return ThreadpoolController().select(internal_api="openblas")
