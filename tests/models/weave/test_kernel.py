import numpy as np
import pandas as pd
import pytest
import torch
from captum.attr import IntegratedGradients
from scipy.linalg import fractional_matrix_power
from sklearn.preprocessing import normalize

from omicweave.core.cohort import Cohort, Outcome
from omicweave.core.layer import Layer
from omicweave.models.tuning import InnerCVDesign
from omicweave.models.weave import kernel
from omicweave.models.weave.feature_weighting import estimate_shrunken_effects
from omicweave.parameters.models import TuningParameters
from tests.toy import make_toy_cohort


def make_interaction_design(n_features, n=300):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, n_features))
    y = x[:, 0] + x[:, 1] + x[:, 0] * x[:, 1] + 0.5 * rng.standard_normal(n)
    layers = {"a": Layer.from_array(x, "gene")}
    return InnerCVDesign.from_cohort(
        Cohort(pd.RangeIndex(n), layers, Outcome("continuous", y)), TuningParameters(), 0
    )


@pytest.mark.parametrize("weight_features", [True, False])
@pytest.mark.parametrize("n_features", [3, 60])
def test_model_matches_dense_kernel_ridge(n_features, weight_features):
    design = make_interaction_design(n_features)
    X_test = np.random.default_rng(1).standard_normal((n_features, 200), np.float32)
    transform = np.eye(n_features)
    if weight_features:
        transform *= (
            estimate_shrunken_effects(design, design.score_statistics)[-1] ** kernel.EFFECT_POWER
        )
        moments = (
            transform @ design.design_transposed @ design.design_transposed.T @ transform / 300
        )
        floor = kernel.WHITENING_FLOOR * np.trace(moments @ moments) / np.trace(moments)
        floored = moments + floor * np.eye(n_features)
        transform = fractional_matrix_power(floored, -kernel.WHITENING_POWER) @ transform
    transform /= np.linalg.norm(transform @ design.design_transposed) / 300**0.5
    train_vectors, test_vectors = (
        normalize(np.c_[(transform @ x).T, np.full(x.shape[1], kernel.BIAS_COORDINATE)])
        for x in (design.design_transposed, X_test)
    )

    result, intercept_variance = kernel.tune_kernel_ridge(design, weight_features), 1e6
    train_kernel, test_kernel = (
        result.best_params["variance"] * (cosines + kernel.QUADRATIC_WEIGHT * cosines**2)
        + intercept_variance
        for cosines in (train_vectors @ train_vectors.T, test_vectors @ train_vectors.T)
    )
    expected = test_kernel @ np.linalg.solve(
        train_kernel + np.eye(300), design.likelihood.targets[0]
    )
    assert np.allclose(result.model.decision_function(X_test)[0], expected, atol=0.02)


def test_kernel_detects_interaction_among_null_features():
    design = make_interaction_design(200)
    optimal_linear_loss = (1 + 0.25) / 3.25 / 2
    assert kernel.tune_kernel_ridge(design, True).loss < 0.8 * optimal_linear_loss


def test_components_do_not_span_training_subjects():
    design = make_interaction_design(200, n=45)
    model = kernel.tune_kernel_ridge(design, False).model.terms[0][1]
    projection_norms = np.linalg.norm(
        model.components @ model.compute_unit_vectors(design.design_transposed), axis=0
    )
    assert len(model.components) == 9 + 1
    assert projection_norms.max() < 0.95


@pytest.mark.parametrize(("n_observed", "n_features"), [(10, 20), (10, 200), (60, 200)])
def test_components_do_not_span_subjects_of_rare_layer(n_observed, n_features):
    rng = np.random.default_rng(0)
    common, rare = rng.standard_normal((150, 10)), rng.standard_normal((150, n_features))
    rare[n_observed:] = np.nan
    layers = {"a": Layer.from_array(common, "gene"), "b": Layer.from_array(rare, "gene")}
    cohort = Cohort(pd.RangeIndex(150), layers, Outcome("continuous", common[:, 0]))
    design = InnerCVDesign.from_cohort(cohort, TuningParameters(), 0)
    model = kernel.tune_kernel_ridge(design, False).model.terms[0][1]
    projection_norms = np.linalg.norm(
        model.components @ model.compute_unit_vectors(design.design_transposed), axis=0
    )
    assert projection_norms[:n_observed].max() < 0.95
    assert model.components[:, :-1][:, model.feature_indices >= 10].any() == (n_observed == 60)


def test_contributions_match_captum_integrated_gradients():
    design = InnerCVDesign.from_cohort(make_toy_cohort(90, "multiclass"), TuningParameters(), 0)
    model = kernel.tune_kernel_ridge(design, True).model.terms[0][1]
    tensors = {name: torch.tensor(value) for name, value in vars(model).items()}
    components = tensors["components"][:-1, :-1]
    whitening = (
        torch.eye(len(model.feature_indices))
        - components.T @ tensors["whitening_shrinkages"][:-1].diag() @ components
    )

    def forward(inputs):
        points = inputs[:, model.feature_indices] * tensors["feature_scales"] @ whitening
        augmented = torch.nn.functional.pad(points, (0, 1), value=kernel.BIAS_COORDINATE)
        unit_vectors = torch.nn.functional.normalize(augmented)
        projections = unit_vectors @ tensors["components"].T
        quadratic_terms = torch.einsum(
            "na,kab,nb->nk", projections, tensors["quadratic_coefficients"], projections
        )
        return unit_vectors @ tensors["linear_coefficients"].T + quadratic_terms

    inputs = torch.tensor(design.design_transposed.T)
    assert np.allclose(
        model.decision_function(design.design_transposed), forward(inputs).T, atol=1e-4
    )
    for output, contributions in enumerate(model.compute_contributions(design.design_transposed)):
        expected = IntegratedGradients(forward).attribute(inputs, target=output)
        assert np.allclose(contributions, expected.T, atol=1e-4)
