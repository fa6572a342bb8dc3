"""Tests of MOGONET against a dense PyTorch reference implementation."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.functional import cross_entropy

from omicweave.core.cohort import Cohort
from omicweave.models.neural import graph_convolution
from omicweave.models.neural.mogonet import MAX_SUBJECTS, Mogonet
from omicweave.parameters.neural import MogonetParameters
from reference import networks
from tests.toy import make_toy_cohort

FAST_PARAMETERS = MogonetParameters(
    hidden=(12, 12, 6), neighbours=5, view_epochs=7, fusion_epochs=9, dropout=0, patience=None
)


def load_weights(model, weights):
    for parameter, values in zip(model.parameters(), weights, strict=True):
        parameter.data = torch.tensor(values.T.copy())
    return model


@pytest.mark.parametrize("neighbours", [1, 2, 10])
def test_chunked_sparse_graph_matches_dense_reference(neighbours, monkeypatch):
    monkeypatch.setattr(graph_convolution, "PAIRS_PER_CHUNK", 300)
    features = np.random.default_rng(0).standard_normal((50, 8), np.float32)
    graph = graph_convolution.build_training_graph(
        features, graph_convolution.compute_similarity_threshold(features, neighbours)
    )
    expected = networks.build_dense_adjacency(torch.tensor(features), neighbours)
    np.testing.assert_allclose(graph.toarray(), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("class_weights", "power"), [("uniform", 0), ("frequency", 1), ("inverse", -1)]
)
@pytest.mark.parametrize("transductive", [True, False])
def test_fit_matches_dense_reference(class_weights, power, transductive, monkeypatch):
    initial_weights, initialize = [], graph_convolution.initialize_xavier_weights

    def record_weights(*arguments):
        initial_weights.append(initialize(*arguments))
        return initial_weights[-1]

    monkeypatch.setattr(graph_convolution, "initialize_xavier_weights", record_weights)
    cohort = make_toy_cohort(70, "multiclass", missing=0)
    test_cohort = make_toy_cohort(12, missing=0, seed=1)
    parameters = FAST_PARAMETERS.model_copy(
        update={"class_weights": class_weights, "transductive": transductive}
    )
    predicted = Mogonet(parameters).fit(cohort).predict_outcome(test_cohort)

    labels = torch.tensor(cohort.target.values).long()

    def train_reference(model, inputs, learning_rate, steps):
        optimizer = torch.optim.Adam(model.parameters(), learning_rate)
        for _ in range(steps):
            optimizer.zero_grad()
            cross_entropy(model(*inputs), labels, labels.bincount().float() ** power).backward()
            optimizer.step()

    train_outputs, test_outputs = [], []
    for name, view_weights in zip(cohort.layers, initial_weights, strict=False):
        values, test_values = cohort.layers[name].read(), test_cohort.layers[name].read()
        X_train, X_test = (
            torch.tensor((v - values.mean(0)) / values.std(0)) for v in (values, test_values)
        )
        model = load_weights(networks.ReferenceGCN([X_train.shape[1], 12, 12, 6, 3]), view_weights)
        graph = networks.build_dense_adjacency(X_train, 5)
        train_reference(model, (X_train, graph), 1e-3, 7)
        train_reference(model, (X_train, graph), 5e-4, 9)
        train_outputs.append(model(X_train, graph).detach())
        outputs = []
        for batch in X_test.split(len(X_test) if transductive else 1):
            graph = networks.build_dense_adjacency(X_train, 5, batch)
            outputs.append(model(torch.cat([batch, X_train]), graph)[: len(batch)])
        test_outputs.append(torch.cat(outputs))
    fusion = load_weights(networks.build_reference_vcdn(3, 3), initial_weights[-1])
    train_reference(
        fusion,
        (networks.compute_cross_view_tensor(train_outputs),),
        parameters.fusion_learning_rate,
        9,
    )
    expected = fusion(networks.compute_cross_view_tensor(test_outputs)).softmax(dim=1).detach()
    np.testing.assert_allclose(predicted, expected, atol=1e-4)


def test_single_layer_has_no_fusion_network():
    cohort = make_toy_cohort(60, "multiclass", missing=0)
    cohort = replace(cohort, layers={"rna": cohort.layers["rna"]})
    assert Mogonet(FAST_PARAMETERS).fit(cohort).fusion_weights_ == []


def test_many_layers_are_fused_by_concatenation():
    cohort = make_toy_cohort(60, "multiclass", missing=0)
    layers = {f"layer{k}": cohort.layers["rna"].select_features([k]) for k in range(9)}
    model = Mogonet(FAST_PARAMETERS).fit(replace(cohort, layers=layers))
    assert model.fusion_weights_[0].shape == (27, 27)


def test_cohort_above_max_subjects_is_skipped():
    assert "50,000" in Mogonet().get_skip_reason(Cohort(pd.RangeIndex(MAX_SUBJECTS + 1), {}))
