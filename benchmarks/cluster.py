"""joblib on an existing Ray cluster, whose nodes need the project's dependencies but not its code."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import joblib
import ray

import benchmarks
import sb3_fail

THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class RayTasks(joblib.ParallelBackendBase):
    """One Ray task per job. Ray's own backend returns nothing until all jobs end, so it could not save as it goes."""

    supports_retrieve_callback = True

    def __init__(self, threads: int):
        super().__init__(nesting_level=0)
        self._call = ray.remote(num_cpus=threads)(lambda job: job())

    def effective_n_jobs(self, n_jobs: int) -> int:
        return n_jobs

    def submit(self, func: Callable, callback: Callable) -> Future:
        future = self._call.remote(func).future()
        future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, future: Future) -> Any:
        return future.result()


def ray_backend(address: str, threads: int) -> tuple[joblib.parallel_config, int]:
    """The backend, and the cluster's number of cores."""
    environment = {"py_modules": [sb3_fail, benchmarks], "env_vars": dict.fromkeys(THREAD_LIMITS, str(threads))}
    ray.init(address, runtime_env=environment)
    return joblib.parallel_config(RayTasks(threads)), int(ray.cluster_resources().get("CPU", 0))
