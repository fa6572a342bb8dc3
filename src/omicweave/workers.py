"""Worker processes or Dask cluster for `run_tasks`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import joblib

from omicweave.core.errors import UserError
from omicweave.core.extras import format_install_command
from omicweave.core.parallel import configure_garbage_collector, task_executor
from omicweave.parameters.project import ComputeParameters

CONNECT_TIMEOUT_SECONDS = 10


@contextmanager
def start_workers(compute: ComputeParameters) -> Iterator[None]:
    """Provide the parallel backend of `compute` to `run_tasks` within the context.

    Raises
    ------
    UserError
        If the Dask backend is not installed, or if `compute.scheduler` is unreachable.
    """
    worker_count = compute.workers or joblib.cpu_count()
    if compute.backend == "processes":
        worker_options = {"inner_max_num_threads": 1, "initializer": configure_garbage_collector}
        with joblib.parallel_config("loky", n_jobs=worker_count, **worker_options):
            yield
        return
    try:
        from distributed import Client

        from omicweave.dask_executor import execute_on_cluster
    except ImportError as error:
        raise UserError(f"The dask environment needs: {format_install_command('dask')}") from error
    local_cluster = {
        "n_workers": worker_count,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "silence_logs": logging.CRITICAL,
    }
    options = {"address": compute.scheduler} if compute.scheduler else local_cluster
    try:
        client = Client(timeout=CONNECT_TIMEOUT_SECONDS if compute.scheduler else "120s", **options)
    except (OSError, ValueError) as error:
        raise UserError(
            f"compute.scheduler: no Dask scheduler answers at {compute.scheduler}. "
            "Check the address, or omit it for a local cluster."
        ) from error
    with client:
        if not compute.scheduler:
            client.run(configure_garbage_collector)
            logging.getLogger("distributed.nanny").addFilter(_accept_nanny_record)
        task_executor.set(partial(execute_on_cluster, client, compute))
        try:
            yield
        finally:
            task_executor.set(None)


def _accept_nanny_record(record: logging.LogRecord) -> bool:
    """Drop the warning that a worker was killed because it was slow to exit at shutdown."""
    return not str(record.msg).startswith("Worker process still alive after")
