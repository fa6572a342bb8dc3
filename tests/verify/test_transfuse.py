"""TransFuse on the public cohorts, and scaling of the neural networks' fit cost."""

import time
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from omicweave.core.cohort import Cohort, Outcome
from omicweave.core.layer import Layer
from omicweave.evaluation.cross_validation import cross_validate
from omicweave.evaluation.metrics import score_predictions
from omicweave.models.neural.baselines import MLP, MoFNet
from omicweave.models.neural.mogonet import Mogonet
from omicweave.models.neural.transfuse import TransFuse
from omicweave.models.weave.estimator import JointNetwork
from omicweave.parameters import neural
from omicweave.parameters.neural import FinetuningParameters, PretrainingParameters
from omicweave.preprocessing.ingestion.folds import make_folds
from reference.prior_graphs import make_random_prior
from reference.real_tasks import load_task

pytestmark = pytest.mark.verify


def compute_complete_case_auc(cohort, prior):
    folds = make_folds(cohort, 5, 1, 0)
    run = cross_validate({"transfuse": TransFuse(prior)}, cohort, folds)["transfuse"]
    aucs = []
    for fold in run.folds:
        complete_mask = cohort.complete_mask[fold.split.test]
        outcome = cohort.target.take(fold.split.test[complete_mask])
        aucs.append(score_predictions(outcome, fold.predicted[complete_mask])["auc"])
    return np.mean(aucs)


@pytest.mark.parametrize(("task", "min_auc"), [("kidney grade", 0.65), ("breast lobular", 0.95)])
def test_transfuse_auc_against_permuted_labels(real_data, task, min_auc):
    task_data = load_task(task, repeats=1)
    cohort, prior = task_data["cohort"], task_data["prior"]
    shuffled = cohort.target.take(np.random.default_rng(0).permutation(len(cohort)))
    observed_auc = compute_complete_case_auc(cohort, prior)
    null_auc = compute_complete_case_auc(replace(cohort, outcome=shuffled), prior)
    print(
        f"\n{task}: AUC {observed_auc:.3f} on complete cases, {null_auc:.3f} with permuted labels"
    )
    assert observed_auc > min_auc
    assert abs(null_auc - 0.5) < 0.09


def make_fixed_epoch_networks(prior):
    schedule = {"epochs": 4, "patience": 4}
    mogonet = neural.MogonetParameters(view_epochs=30, fusion_epochs=30, patience=None)
    return [
        TransFuse(prior, PretrainingParameters(**schedule), FinetuningParameters(**schedule)),
        MoFNet(prior, neural.MoFNetParameters(**schedule)),
        MLP(neural.MLPParameters(**schedule)),
        JointNetwork(prior, neural.JointNetworkParameters(**schedule, members=2)),
        Mogonet(mogonet),
    ]


def measure_fit_costs(n_subjects, scale_factor):
    """Return each network's CPU seconds and peak traced memory in MB."""
    prior, rng = make_random_prior(scale_factor), np.random.default_rng(0)
    layers = {}
    for role, nodes in prior.nodes.groupby("role"):
        values = rng.standard_normal((n_subjects, len(nodes)), np.float32)
        values[rng.random(n_subjects) < 0.25] = np.nan
        layers[role] = Layer.from_array(values, role, nodes.set_index("feature")[["gene"]])
    outcome = Outcome("binary", rng.integers(2, size=n_subjects).astype(float), ("no", "yes"))
    cohort, rows = Cohort(pd.RangeIndex(n_subjects), layers, outcome), {}
    for network in make_fixed_epoch_networks(prior):
        tracemalloc.start()
        start_time = time.process_time()
        network.fit(cohort)
        peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
        rows[type(network).__name__] = {"seconds": time.process_time() - start_time, "mb": peak_mb}
        tracemalloc.stop()
    return pd.DataFrame(rows).T


def test_fit_cost_scales_linearly():
    measure_fit_costs(60, 1)  # warm-up
    base_costs = measure_fit_costs(600, 1)
    scaled_costs = pd.concat(
        {"subjects": measure_fit_costs(6000, 1), "features": measure_fit_costs(600, 10)}, axis=1
    )
    ratios = scaled_costs.div(base_costs, level=1)
    print(f"\n{base_costs.round(2)}\n{ratios.round(1)}")
    assert (ratios <= 12).all(axis=None)
