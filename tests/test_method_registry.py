"""A method that is added to the registry is constructed, evaluated and labelled."""

import subprocess
import sys

import pytest

from omicweave.association.estimators import AdaSMCCA
from omicweave.models.registry import build_baseline_predictors
from omicweave.parameters.macbxdp import MACBxDPParameters
from omicweave.parameters.methods import METHODS, Method, get_method_names
from omicweave.parameters.models import BaselineParameters
from omicweave.parameters.neural import NeuralBaselineParameters
from omicweave.report.formatting import get_method_label
from tests.toy import make_toy_prior


def test_registered_baseline_is_constructed_and_labelled(monkeypatch):
    method = Method("Second ridge", "A test entry.", "models.linear.estimators:Ridge")
    monkeypatch.setitem(METHODS, "second_ridge", method)
    prior, tuning = make_toy_prior(), BaselineParameters(inner_folds=3)
    networks = NeuralBaselineParameters()
    predictors = build_baseline_predictors(prior, tuning, networks, seed=7, device="cuda")
    assert type(predictors["second_ridge"]).__name__ == "Ridge"
    assert predictors["second_ridge"].tuning is tuning
    assert get_method_label("second_ridge") == "Second ridge"
    assert {predictor.seed for predictor in predictors.values()} == {7}
    assert {predictors[name].device for name in ("mlp", "mofnet", "mogonet")} == {"cuda"}
    assert predictors["mofnet"].parameters is networks.mofnet
    assert predictors["graphnet"].prior is prior


def test_association_baselines_receive_their_arguments():
    parameters = MACBxDPParameters()
    estimators = {name: METHODS[name].make_estimator(parameters) for name in parameters.baselines}
    variants = [item.variant for item in estimators.values() if isinstance(item, AdaSMCCA)]
    assert variants == ["adaptive", "robust", "uncertainty"]


@pytest.mark.parametrize("name", get_method_names(role="ablation"))
def test_ablation_overrides_are_valid_parameters(name):
    assert MACBxDPParameters(**METHODS[name].arguments) != MACBxDPParameters()


def test_titles_are_unique():
    assert len({method.title for method in METHODS.values()}) == len(METHODS)


def test_registry_imports_no_estimator_library():
    code = "import sys, omicweave.parameters.methods; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "sklearn", "numba", "matplotlib"} & set(modules)
