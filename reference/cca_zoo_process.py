"""Run cca-zoo in a separate process, which imports the scikit-learn release that cca-zoo needs."""

import importlib
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from threadpoolctl import threadpool_limits

SITE_DIRECTORY = Path(sys.prefix) / "cca-zoo"
"""Where `make verify` and `make bench` install cca_zoo_requirements.txt."""
SPAN_CCA = ("SpanCCA", {"span": [30, 10, 10, 10, 10], "random_state": 0})

_worker_views = {}


class CcaZooProcess(ProcessPoolExecutor):
    """A worker that holds the training and test views, so that a fit's time excludes transfers."""

    def __init__(self, train_views, test_views):
        super().__init__(1, mp_context=multiprocessing.get_context("spawn"))
        self.submit(_initialize_worker, train_views, test_views).result()

    def predict_test_variates(self, class_name, hyperparameters):
        """Fit the `cca_zoo.sparse` estimator, and return its variates of the test views."""
        return self.submit(_predict_test_variates, class_name, hyperparameters).result()

    def get_cpu_time(self):
        """Return the CPU seconds that the worker has used."""
        return self.submit(time.process_time).result()


def _initialize_worker(train_views, test_views):
    sys.path.insert(0, str(SITE_DIRECTORY))
    importlib.import_module("cca_zoo.sparse")
    threadpool_limits(1)
    _worker_views.update(train=train_views, test=test_views)


def _predict_test_variates(class_name, hyperparameters):
    estimator = getattr(sys.modules["cca_zoo.sparse"], class_name)(**hyperparameters)
    return estimator.fit(_worker_views["train"]).transform(_worker_views["test"])
