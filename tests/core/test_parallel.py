import logging
import os
import signal
import threading
import time
import warnings

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster
from joblib.externals.loky import get_reusable_executor

from omicweave.core.errors import UserError
from omicweave.core.parallel import run_tasks
from omicweave.parameters.project import ComputeParameters
from omicweave.workers import start_workers


@pytest.fixture
def empty_cluster():
    """A scheduler with no worker; `scale` adds single-threaded workers in this process."""
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=0, processes=False, protocol="tcp://", **options) as cluster:
        yield cluster


def connect_workers(cluster, **parameters):
    return start_workers(
        ComputeParameters(backend="dask", scheduler=cluster.scheduler_address, **parameters)
    )


@pytest.mark.parametrize("backend", ["processes", "dask"])
def test_tasks_are_retried_after_worker_death(tmp_path, backend):
    def compute_product(seed, marker=None):
        if marker and seed == 3 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        values = np.random.default_rng(seed).random((60, 60))
        return os.getpid(), values @ values

    with start_workers(ComputeParameters(backend=backend, workers=2)):
        results = run_tasks(compute_product, [(seed, tmp_path / "died") for seed in range(6)], "")
    assert (tmp_path / "died").exists()
    for seed, (process_id, values) in enumerate(results):
        assert process_id != os.getpid()
        np.testing.assert_array_equal(values, compute_product(seed)[1])


@pytest.mark.parametrize("backend", ["processes", "dask"])
def test_repeated_worker_death_raises_user_error(backend):
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        start_workers(ComputeParameters(backend=backend, workers=2)),
        pytest.raises(UserError, match="lack of memory"),
    ):
        run_tasks(lambda: os.kill(os.getpid(), signal.SIGKILL), [(), ()], "")


def test_tasks_run_on_external_scheduler():
    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster:
        with start_workers(ComputeParameters(backend="dask", scheduler=cluster.scheduler_address)):
            process_ids = run_tasks(os.getpid, [(), ()], "")
        assert set(process_ids) == {nanny.pid for nanny in cluster.workers.values()}


def test_tasks_wait_for_queued_worker(empty_cluster, caplog):
    caplog.set_level(logging.INFO, "omicweave")

    def add_worker(record):
        empty_cluster.scale(1)
        return True

    caplog.handler.addFilter(lambda record: "no worker" not in record.msg or add_worker(record))
    try:
        with connect_workers(empty_cluster, worker_timeout=60):
            results = run_tasks(lambda x: (x, threading.get_ident()), [(x,) for x in range(5)], "")
    finally:
        caplog.handler.filters.clear()
    assert [x for x, _ in results] == list(range(5))
    assert threading.get_ident() not in {thread_id for _, thread_id in results}
    expected = f"{empty_cluster.scheduler_address} has no worker. Waiting up to 60 s"
    assert caplog.text.count(expected) == 1


def test_adaptive_cluster_scales_from_zero(empty_cluster):
    empty_cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=1000)
    with connect_workers(empty_cluster, worker_timeout=60):
        assert run_tasks(abs, [(-1,), (-2,)], "") == [1, 2]


@pytest.mark.parametrize("had_worker", [False, True])
def test_scheduler_without_workers_times_out(empty_cluster, had_worker):
    with connect_workers(empty_cluster, worker_timeout=0.1):
        if had_worker:
            empty_cluster.scale(1)
            empty_cluster.wait_for_workers(1)
            assert run_tasks(abs, [(-1,), (-2,)], "") == [1, 2]
            with Client(empty_cluster, set_as_default=False) as client:
                empty_cluster.scale(0)
                while client.nthreads():
                    time.sleep(0.01)
        with pytest.raises(UserError, match=r"compute\.worker_timeout: .* no worker for 0\.1 s"):
            run_tasks(abs, [(-1,), (-2,)], "")


def test_user_error_propagates_from_dask_worker(empty_cluster):
    def raise_error():
        raise UserError("invalid input")

    empty_cluster.scale(1)
    with connect_workers(empty_cluster), pytest.raises(UserError, match=r"^invalid input$"):
        run_tasks(raise_error, [(), ()], "")


def test_large_task_arguments_cause_no_dask_warning(empty_cluster):
    empty_cluster.scale(1)
    with connect_workers(empty_cluster), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        assert run_tasks(np.sum, [(np.ones(2_000_000),)] * 2, "") == [2_000_000] * 2
    assert [str(w.message) for w in caught if w.category is UserWarning] == []


def test_loky_worker_replacement_causes_no_warning():
    def exceed_memory_limit():
        from joblib.externals.loky import process_executor

        process_executor._MAX_MEMORY_LEAK_SIZE = -np.inf
        process_executor._MEMORY_LEAK_CHECK_DELAY = 0
        return os.getpid()

    with (
        start_workers(ComputeParameters(workers=2)),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always", UserWarning)
        process_ids = run_tasks(exceed_memory_limit, [()] * 8, "")
    get_reusable_executor(reuse=True).shutdown()  # later tests must not reuse the patched workers
    assert len(set(process_ids)) > 2
    assert [str(w.message) for w in caught if w.category is UserWarning] == []
