"""Base learners of `Weave`, and the stacking weights that combine their scores."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from omicweave.models.fitted_models import TransformedModel
from omicweave.models.linear.estimators import (
    tune_elastic_net,
    tune_lasso_path,
    tune_marginal_regression,
    tune_ridge,
)
from omicweave.models.trees.estimators import (
    build_uniform_candidates,
    compute_max_features,
    tune_boosting,
    tune_forest,
)
from omicweave.models.trees.grower import TreeParameters
from omicweave.models.tuning import InnerCVDesign, TuningResult
from omicweave.models.weave.feature_weighting import build_weighted_candidates
from omicweave.models.weave.kernel import MAX_KERNEL_FEATURES, tune_kernel_ridge
from omicweave.preprocessing.robust_scaling import TanhScaler
from omicweave.stats import disclosure
from omicweave.stats.likelihoods import Likelihood

WEIGHT_SUM_PRECISION = 4.0
"""Precision of the Gaussian prior, with mean 1, on the weight sum; relevant only for small n."""
MIN_STACKING_WEIGHT = 1e-6
MIN_SCORE_STANDARD_DEVIATION = 0.01


def fit_stacking_weights(
    scores: np.ndarray, likelihood: Likelihood, prior_weights: np.ndarray, evenness: float
) -> tuple[np.ndarray, np.ndarray]:
    """Fit non-negative stacking weights and intercepts to out-of-fold scores.

    The objective is the summed loss plus `evenness` times the Kullback-Leibler divergence of the
    normalized weights from the normalized `prior_weights`. The weight sum is only weakly penalized
    and the intercepts are unpenalized, which calibrates the combined score.

    Parameters
    ----------
    scores : ndarray of shape (n_learners, n_outputs, n_subjects)
        Out-of-fold scores on the link scale.
    likelihood : Likelihood
        Loss function of the outcome.
    prior_weights : ndarray of shape (n_learners,)
        Positive relative weights.
    evenness : float
        Regularization strength.

    Returns
    -------
    weights : ndarray of shape (n_learners,)
        Stacking weights.
    intercepts : ndarray of shape (n_outputs,)
        Intercepts of the combined score.
    """
    n_learners, ones = len(scores), np.ones((1, scores.shape[2]))
    prior = prior_weights / prior_weights.sum()
    score_means = scores.mean(axis=2, dtype=np.float64)
    variances = scores.var(axis=2, dtype=np.float64).mean(axis=1)
    stds = np.sqrt(variances) + MIN_SCORE_STANDARD_DEVIATION
    # Without rescaling, the prior weight of a learner with low-variance scores has no effect.
    scale_factors = np.sqrt(np.median(stds) / stds)
    centered = (scores - score_means[..., None]) * scale_factors[:, None, None]

    def compute_objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights, intercepts = parameters[:n_learners], parameters[n_learners:]
        ensemble_scores = (np.tensordot(weights, centered, 1) + intercepts[:, None])[None]
        gradient = likelihood.compute_derivatives(ensemble_scores, ones)[0][0]
        weight_sum = weights.sum()
        log_ratios = evenness * np.log(weights / weight_sum / prior)
        divergence = weights @ log_ratios / weight_sum
        penalty = WEIGHT_SUM_PRECISION * (weight_sum - 1) ** 2 / 2
        objective = likelihood.compute_loss(ensemble_scores, ones)[0] + divergence + penalty
        weight_grad = np.tensordot(centered, gradient, 2) + (log_ratios - divergence) / weight_sum
        weight_grad += WEIGHT_SUM_PRECISION * (weight_sum - 1)
        return objective, np.concatenate([weight_grad, gradient.sum(axis=1)])

    x0 = np.concatenate([prior, likelihood.compute_null_intercepts(ones)[0]])
    bounds = [(MIN_STACKING_WEIGHT, None)] * n_learners + [(None, None)] * likelihood.n_outputs
    solution = minimize(compute_objective, x0, jac=True, method="L-BFGS-B", bounds=bounds).x
    weights, intercepts = solution[:n_learners], solution[n_learners:]
    weights = np.where(weights > MIN_STACKING_WEIGHT, weights * scale_factors, 0)
    return weights, intercepts - weights @ score_means


MAX_UNIFORM_FOREST_FEATURES = 5000
"""Above this count, a forest with uniform sampling is slow and mostly splits on null features."""
LEARNER_TREE_COUNT = 300
MIN_SPLIT_WEIGHT = 5
MIN_SPLIT_FRACTION = 0.01
"""Minimum node weight for splitting, as a fraction of the subjects or of the events."""

SINGLE_LAYER_LEARNER_PREFIX, NETWORK_LEARNER_NAME = "ridge on ", "joint network"
PRIOR_WEIGHTS = {
    "guided kernel": 6,
    "forest": 3,
    "concave lasso": 2,
    "kernel": 2,
    "guided forest": 2,
    NETWORK_LEARNER_NAME: 2,
}
"""Prior weights of the most accurate and the most distinct learners; the default is 1."""
FEATURE_SELECTING_LEARNERS = ("concave lasso", "guided kernel", "guided forest", "guided boosting")
HALF_WEIGHT_FEATURE_COUNT = 300
"""Feature count at which the prior weights of `FEATURE_SELECTING_LEARNERS` are halved.

With few features, selection adds variance for little gain.
"""


def fit_base_learners(design: InnerCVDesign) -> dict[str, TuningResult]:
    """Tune the linear, robust and tree learners, and return the results by learner name."""
    return _fit_linear_learners(design) | _fit_robust_learners(design) | _fit_tree_learners(design)


def get_prior_weights(names: list[str], n_features: int) -> np.ndarray:
    """Return the prior stacking weight of each learner.

    Parameters
    ----------
    names : list of str
        Learner names. The weights of the single-layer ridge learners sum to 1.
    n_features : int
        Number of features after screening.

    Returns
    -------
    ndarray of shape (n_learners,)
        Unnormalized weights.
    """
    is_single_layer = np.char.startswith(names, SINGLE_LAYER_LEARNER_PREFIX)
    base_weights = [PRIOR_WEIGHTS.get(name, 1) for name in names]
    weights = np.where(is_single_layer, 1 / max(int(is_single_layer.sum()), 1), base_weights)
    shrinkage = 1 + HALF_WEIGHT_FEATURE_COUNT / max(n_features, 1)
    weights[np.isin(names, FEATURE_SELECTING_LEARNERS)] /= shrinkage
    return weights


def _fit_linear_learners(design: InnerCVDesign) -> dict[str, TuningResult]:
    results = {"ridge": tune_ridge(design), "concave lasso": tune_lasso_path(design, concavity=0.5)}
    layers = [name for name, scaler in design.scaler.layer_scalers.items() if len(scaler.features)]
    if len(layers) > 1:
        for name in layers:
            results[SINGLE_LAYER_LEARNER_PREFIX + name] = tune_ridge(design.select_layer(name))
    return results


def _fit_robust_learners(design: InnerCVDesign) -> dict[str, TuningResult]:
    scaler = TanhScaler.fit(
        design.design_transposed, design.n_covariates, design.score_statistics[-1]
    )
    scaled = design.replace_design(scaler.transform(design.design_transposed))
    results = {
        "robust marginal": tune_marginal_regression(scaled),
        "robust elastic net": tune_elastic_net(scaled, l1_ratio=0.3),
        "guided kernel": tune_kernel_ridge(scaled, weight_features=True),
    }
    if len(design.design_transposed) - design.n_covariates <= MAX_KERNEL_FEATURES:
        results["kernel"] = tune_kernel_ridge(scaled, weight_features=False)
    return {
        name: replace(result, model=TransformedModel(scaler, result.model))
        for name, result in results.items()
    }


def _fit_tree_learners(design: InnerCVDesign) -> dict[str, TuningResult]:
    weighted_ids, results = build_weighted_candidates(design), {}
    # Tuning node_size by the forest's loss lowers discrimination; stacking provides the shrinkage.
    is_survival = design.likelihood.link.kind == "survival"
    total_weight = design.likelihood.targets.sum() if is_survival else len(design.groups)
    node_size = max(MIN_SPLIT_WEIGHT, MIN_SPLIT_FRACTION * float(total_weight))

    def fit_forest(candidates: list[np.ndarray], parameters: TreeParameters) -> TuningResult:
        parameters = replace(parameters, min_leaf_subjects=disclosure.MIN_SUBJECTS)
        return tune_forest(design, candidates, [parameters], LEARNER_TREE_COUNT, [node_size])

    max_features = compute_max_features(design, 2)
    if design.feature_mask[-1].sum() <= MAX_UNIFORM_FOREST_FEATURES:
        parameters = TreeParameters(max_features, min_leaf_weight=3)
        results["forest"] = fit_forest(build_uniform_candidates(design), parameters)
    extra_trees_features = compute_max_features(design, 1.5)
    parameters = TreeParameters(extra_trees_features, min_leaf_weight=2, use_random_splits=True)
    results["guided forest"] = fit_forest(weighted_ids, parameters)
    results["guided boosting"] = tune_boosting(
        design, weighted_ids, max_features, max_depth=3, min_leaf_subjects=disclosure.MIN_SUBJECTS
    )
    return results
