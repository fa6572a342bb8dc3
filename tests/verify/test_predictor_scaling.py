"""Scaling of the fit time and memory of weave and the baselines with the cohort size."""

import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from omicweave.core.cohort import Cohort
from omicweave.core.layer import Layer
from omicweave.core.prior_graph import PriorGraph
from omicweave.models.linear.estimators import (
    BestLayer,
    ElasticNet,
    GraphNet,
    Lasso,
    Modularity,
    Ridge,
)
from omicweave.models.trees.estimators import Boosting, RandomForest
from omicweave.models.weave.estimator import Weave
from tests.toy import make_toy_outcome

pytestmark = pytest.mark.verify


def make_cohort(values, role):
    risk = (values[:, :4] - values[:, :4].mean(axis=0)).sum(axis=1) / values[:, 0].std()
    outcome = make_toy_outcome("binary", risk, np.random.default_rng(1))
    return Cohort(pd.RangeIndex(len(values)), {"omics": Layer.from_array(values, role)}, outcome)


def measure_fit_cost(predictor, cohort):
    """Return the CPU seconds of one fit, and the peak traced memory in MB."""
    tracemalloc.start()
    start_time = time.process_time()
    predictor.fit(cohort)
    seconds, peak_bytes = time.process_time() - start_time, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([seconds, peak_bytes / 1e6])


def make_predictor(method, n_genes):
    """Instantiate `method`, with a random graph of five edges per gene if it takes a prior."""
    nodes = pd.DataFrame({"layer": "omics", "feature": [f"x{j}" for j in range(n_genes)]})
    edges = np.random.default_rng(0).integers(n_genes, size=(5 * n_genes, 2))
    prior = PriorGraph(nodes, pd.DataFrame(edges, columns=["source", "target"]), pd.DataFrame())
    return method(prior) if method in (GraphNet, Modularity) else method()


@pytest.mark.parametrize(
    "method",
    [Ridge, Lasso, ElasticNet, GraphNet, Modularity, BestLayer, RandomForest, Boosting, Weave],
)
def test_fit_cost_scales_linearly(method):
    rng = np.random.default_rng(0)
    shapes = {"300 x 2,000": (300, 2000), "subjects": (3000, 2000), "genes": (300, 20_000)}
    _warm_up, base_cost, *scaled_costs = (
        measure_fit_cost(
            make_predictor(method, shape[1]), make_cohort(rng.standard_normal(shape, "f4"), "gene")
        )
        for shape in [(40, 50), *shapes.values()]
    )
    ratios = pd.DataFrame(np.array(scaled_costs) / base_cost, list(shapes)[1:], ["time", "memory"])
    print(f"\n{method.__name__}: {base_cost[0]:.2f} s, {base_cost[1]:.0f} MB\n{ratios.round(1)}")
    assert ratios["memory"].max() < 13
    assert ratios["time"].max() < 13


def test_screening_of_500k_snps():
    genotypes = np.random.default_rng(0).integers(0, 3, (400, 500_000), np.int8)
    weave, cohort = Weave(), make_cohort(genotypes, "variant")
    seconds, megabytes = measure_fit_cost(weave, cohort)
    print(f"\nweave on 400 x 500,000 SNPs: {seconds:.0f} s, {megabytes:.0f} MB")
    importances = weave.compute_feature_importances(cohort.take(np.arange(50)))
    assert set(importances.nlargest(4, "score")["feature"]) == {"x0", "x1", "x2", "x3"}
    assert megabytes < 2000
