"""Task execution on a Dask cluster whose workers may join and leave during a run.

joblib's Dask backend reads the cluster size once per batch: it fails with no worker, runs the batch
in the client process with one, and leaves workers that join later idle.
"""

import logging
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from distributed import Client, Future, KilledWorker, wait

from omicweave.core.errors import UserError
from omicweave.parameters.project import ComputeParameters

POLL_SECONDS = 0.5
TASKS_PER_THREAD = 2
"""Bounds the submitted tasks, whose pickled arguments the scheduler holds in memory."""

logger = logging.getLogger(__name__)


def execute_on_cluster(
    client: Client, compute: ComputeParameters, calls: Sequence[Callable[[], Any]]
) -> Iterator[Any]:
    """Run `calls` on the cluster and yield their results in order.

    Parameters
    ----------
    client : distributed.Client
        Connection to the scheduler.
    compute : ComputeParameters
        Supplies `worker_timeout` and the scheduler address.
    calls : sequence of callable
        Picklable functions without arguments.

    Raises
    ------
    UserError
        If the cluster has no worker for `compute.worker_timeout` seconds, or if workers die
        repeatedly on one task.
    """
    # A task's arguments are its fold's data, which often exceed Dask's threshold of 10 MB.
    warnings.filterwarnings("ignore", "Sending large graph", UserWarning, r"distributed\.")
    backlog = deque(enumerate(calls))
    submitted: dict[Future, int] = {}
    results: dict[int, Any] = {}
    for next_index in range(len(calls)):
        while next_index not in results:
            thread_count = sum(client.nthreads().values())
            # Submit even with no worker: pending tasks make an adaptive cluster scale up.
            while backlog and len(submitted) < TASKS_PER_THREAD * max(thread_count, 1):
                index, call = backlog.popleft()
                submitted[client.submit(call, pure=False)] = index
            if not thread_count:
                _wait_for_worker(client, compute)
            with suppress(TimeoutError):
                wait(list(submitted), POLL_SECONDS, return_when="FIRST_COMPLETED")
            for future in [future for future in submitted if future.done()]:
                results[submitted.pop(future)] = _fetch_result(future)
        yield results.pop(next_index)


def _wait_for_worker(client: Client, compute: ComputeParameters) -> None:
    """Block until the scheduler has a worker, for at most `compute.worker_timeout` seconds."""
    cluster_name = f"Dask scheduler at {compute.scheduler}" if compute.scheduler else "Dask cluster"
    logger.info(
        "The %s has no worker. Waiting up to %g s (compute.worker_timeout).",
        *(cluster_name, compute.worker_timeout),
    )
    deadline = time.monotonic() + compute.worker_timeout
    while not client.nthreads():
        if time.monotonic() >= deadline:
            raise UserError(
                f"compute.worker_timeout: the {cluster_name} had no worker for "
                f"{compute.worker_timeout:g} s. Check the cluster's job queue or increase the "
                "timeout; then add --only-missing-outputs to resume."
            )
        time.sleep(POLL_SECONDS)


def _fetch_result(future: Future) -> Any:
    try:
        return future.result()
    except KilledWorker as error:
        raise UserError(
            "Dask workers died repeatedly on one task, most likely for lack of memory. "
            "Increase the memory per worker, or lower compute.workers on a local cluster."
        ) from error
