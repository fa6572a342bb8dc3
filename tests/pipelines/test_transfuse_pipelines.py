"""Nodes from pretraining to sub-network pruning, called in sequence."""

from dataclasses import replace

import pytest

from omicweave.core.errors import UserError
from omicweave.core.storable import Skipped
from omicweave.parameters.neural import FinetuningParameters, PretrainingParameters
from omicweave.parameters.project import ComputeParameters
from omicweave.pipeline_registry import register_pipelines
from omicweave.preprocessing.ingestion.folds import make_folds
from tests.toy import make_toy_cohort, make_toy_prior


def run_nodes(cohort, prior, methods=None, **finetuning):
    values = {
        "cohort": cohort,
        "folds": make_folds(cohort, 2, 1, 0),
        "prior": prior,
        "params:pretraining": PretrainingParameters(epochs=2),
        "params:finetuning": FinetuningParameters(epochs=2, **finetuning),
        "params:evaluation.methods": methods,
        "params:seed": 0,
        "params:compute": ComputeParameters(),
    }
    for output in ("pretrained_modules", "transfuse_model", "subnetworks"):
        values |= run_producer(output, values)
    return values


def run_producer(output, values):
    (node,) = register_pipelines()["__default__"].only_nodes_with_outputs(output).nodes
    return node.run({name: values[name] for name in node.inputs})


def test_nodes_produce_runs_for_all_folds():
    cohort, prior = make_toy_cohort(150), make_toy_prior()
    values = run_nodes(cohort, prior)
    runs, model = values["transfuse_runs"], values["transfuse_model"]
    assert {name: len(run.folds) for name, run in runs.items()} == dict.fromkeys(
        ["transfuse", "transfuse_scratch", "rewired"], 2
    )
    biomarkers = model.compute_feature_importances(cohort).assign(method="transfuse")
    table = run_producer("connectedness", values | {"biomarkers": biomarkers})["connectedness"]
    assert table["method"].tolist() == ["subnetworks", "transfuse"]


@pytest.mark.parametrize(
    ("cohort", "prior", "methods", "reason"),
    [
        (make_toy_cohort(60), Skipped("No interactions."), None, "No interactions."),
        (replace(make_toy_cohort(60), outcome=None), make_toy_prior(), None, "no outcome"),
        (
            make_toy_cohort(60).take(~make_toy_cohort(60).complete_mask),
            make_toy_prior(),
            ["transfuse"],
            "all layers",
        ),
        (make_toy_cohort(150), make_toy_prior(), ["transfuse_scratch"], "not listed"),
    ],
)
def test_skip_reason_propagates_downstream(cohort, prior, methods, reason):
    values = run_nodes(cohort, prior, methods)
    values |= run_producer("connectedness", values | {"biomarkers": Skipped("")})
    assert reason in values["transfuse_runs"]["transfuse"].reason
    for name in ("transfuse_model", "subnetworks", "cytoscape_files", "connectedness"):
        assert reason in values[name].reason


def test_divergence_raises_user_error():
    with pytest.raises(UserError, match="no model was saved"):
        run_nodes(make_toy_cohort(150), make_toy_prior(), ["transfuse"], frozen_learning_rate=1e30)
