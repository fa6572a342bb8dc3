import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingClassifier
from sklearn.tree import DecisionTreeRegressor

from omicweave.models.trees.ensemble import TreeEnsemble
from omicweave.models.trees.grower import N_BINS, BinnedFeatures, TreeParameters, grow_tree
from omicweave.stats.likelihoods import make_likelihood
from tests.toy import make_regression_problem


def make_discrete_problem(kind):
    """Return features with three distinct values, for which binning is lossless."""
    X_T, outcome = make_regression_problem(kind, n=400, p=6)
    return np.clip(X_T.round(), -1, 1), outcome


def fit_tree(X_T, numerators, denominators, **hyperparameters):
    candidates, parameters = np.arange(len(X_T)), TreeParameters(len(X_T), **hyperparameters)
    rng = np.random.default_rng(0)
    return grow_tree(
        BinnedFeatures.from_columns(X_T), candidates, numerators, denominators, parameters, rng
    )


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_weighted_tree_matches_scikit_learn(n_outputs):
    X_T, rng = make_discrete_problem("binary")[0], np.random.default_rng(1)
    targets = X_T[:n_outputs] * X_T[3] + rng.standard_normal((n_outputs, 400))
    counts = np.tile(rng.poisson(1, 400), (n_outputs, 1))
    actual = fit_tree(X_T, counts * targets, counts, max_depth=4, min_leaf_weight=8)
    reference = DecisionTreeRegressor(max_depth=4, min_samples_leaf=8, random_state=0)
    reference.fit(X_T.T.repeat(counts[0], axis=0), targets.T.repeat(counts[0], axis=0))
    in_bag = X_T[:, counts[0] > 0]
    assert np.allclose(actual.predict(in_bag), reference.predict(in_bag.T).T, atol=1e-4)


def test_min_leaf_subjects_matches_scikit_learn():
    X_T, rng = make_discrete_problem("binary")[0], np.random.default_rng(1)
    targets = X_T[:1] * X_T[3] + rng.standard_normal((1, 400))
    counts = rng.poisson(1, (1, 400))
    in_bag = counts[0] > 0
    actual = fit_tree(X_T, counts * targets, counts, min_leaf_subjects=5)
    reference = DecisionTreeRegressor(min_samples_leaf=5, random_state=0)
    reference.fit(X_T.T[in_bag], targets[0, in_bag], sample_weight=counts[0, in_bag])
    expected = reference.predict(X_T.T[in_bag])
    np.testing.assert_allclose(actual.predict(X_T[:, in_bag])[0], expected, atol=1e-4)


@pytest.mark.parametrize(("carrier_count", "expected_count"), [(4, 0), (5, 5)])
def test_binning_enforces_min_subjects_per_bin(carrier_count, expected_count):
    X_T = (np.arange(500) < carrier_count).astype(np.float32)[None]
    assert np.count_nonzero(BinnedFeatures.from_columns(X_T, 5).codes) == expected_count


def test_newton_boosting_matches_scikit_learn():
    X_T, outcome = make_discrete_problem("binary")
    likelihood, sample_weights = make_likelihood(outcome), np.ones((1, 400))
    scores, trees = likelihood.compute_null_scores(sample_weights), []
    for _ in range(15):
        gradient, hessian = likelihood.compute_derivatives(scores, sample_weights)
        hyperparameters = {"max_depth": 2, "l2_regularization": 3, "min_leaf_weight": 1e-3}
        trees.append(fit_tree(X_T, -gradient[0], hessian[0], **hyperparameters))
        scores += 0.2 * trees[-1].predict(X_T)
    reference = HistGradientBoostingClassifier(
        learning_rate=0.2, max_iter=15, max_depth=2, l2_regularization=3, min_samples_leaf=1
    ).fit(X_T.T, outcome.values)
    ensemble_scores = TreeEnsemble.concatenate(trees, 0.2).predict(
        X_T
    ) + likelihood.compute_null_intercepts(sample_weights)
    assert np.allclose(ensemble_scores[0], reference.decision_function(X_T.T), atol=1e-3)


@pytest.mark.parametrize("n_outputs", [1, 2])
def test_random_splits_match_extra_trees(n_outputs):
    rng = np.random.default_rng(0)
    X_T = rng.integers(0, 8, (4, 300)).astype(np.float32)
    targets = np.sin(X_T[:n_outputs]) + 0.3 * X_T[2] + rng.normal(0, 0.3, (n_outputs, 300))
    bins = BinnedFeatures.from_columns(X_T)
    parameters = TreeParameters(4, 3, min_leaf_weight=10, use_random_splits=True)
    ones, candidates = np.ones_like(targets), np.arange(4)
    actual = TreeEnsemble.concatenate(
        [grow_tree(bins, candidates, targets, ones, parameters, rng) for _ in range(400)]
    )
    reference = ExtraTreesRegressor(400, max_depth=3, min_samples_leaf=10, random_state=0)
    expected = reference.fit(X_T.T, targets.T.squeeze()).predict(X_T.T).T
    assert np.sqrt(np.mean((actual.predict(X_T) / 400 - expected) ** 2)) < 0.04
    assert actual.node_weights.min() >= 10


def test_pruned_tree_matches_early_stopped_tree():
    X_T, outcome = make_regression_problem("continuous", n=300)
    sums = (make_likelihood(outcome).targets, np.ones((1, 300)))
    pruned = fit_tree(X_T, *sums, min_leaf_weight=10).prune(60)
    stopped = fit_tree(X_T, *sums, min_leaf_weight=10, min_split_weight=60)
    assert np.allclose(pruned.predict(X_T), stopped.predict(X_T), atol=1e-5)
    contribution_sums = pruned.compute_contributions(X_T).sum(axis=1) + pruned.base_values[:, None]
    assert np.allclose(contribution_sums, pruned.predict(X_T), atol=1e-5)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(arrays(np.float32, (2, 70), elements=st.floats(-50, 50, width=32)))
def test_bin_codes_match_edges(X_T):
    bins = BinnedFeatures.from_columns(X_T)
    assert bins.codes.max() < N_BINS
    for values, codes, edges in zip(X_T, bins.codes, bins.edges, strict=True):
        assert np.array_equal(codes, np.searchsorted(edges, values))


def test_single_carrier_gets_separate_bin():
    X_T = np.zeros((1, 500), np.float32)
    X_T[0, 7] = 1
    assert np.flatnonzero(BinnedFeatures.from_columns(X_T).codes).tolist() == [7]
