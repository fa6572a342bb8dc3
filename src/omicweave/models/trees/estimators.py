"""Random forests and gradient boosting, tuned by inner cross-validation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from omicweave.core.cohort import Cohort
from omicweave.models.fitted_models import BoostedModel, ForestModel
from omicweave.models.trees.ensemble import TreeEnsemble
from omicweave.models.trees.grower import TreeParameters, grow_tree
from omicweave.models.tuning import (
    InnerCVDesign,
    TunedPredictor,
    Tuning,
    TuningResult,
    select_best_result,
)
from omicweave.stats.disclosure import MIN_SUBJECTS

FOREST_TREE_COUNT = 500
INNER_FOREST_FRACTION = 0.2
"""Tree count of an inner fold's forest, as a fraction of the final forest's."""
MIN_SPLIT_WEIGHT_GRID = (2, 8, 20, 50)
"""Minimum node weights for splitting, in subjects or, for survival, in expected events."""

BOOSTING_LEARNING_RATE = 0.05
MAX_BOOSTING_ROUNDS = 1000
BOOSTING_N_ITER_NO_CHANGE = 25
SUBSAMPLE_FRACTION = 0.6
BOOSTING_DEPTHS = (2, 4)


def build_uniform_candidates(design: InnerCVDesign) -> list[np.ndarray]:
    """Return the indices of each fit's unmasked columns, for uniform feature sampling."""
    return [np.flatnonzero(mask) for mask in design.feature_mask]


def tune_forest(
    design: InnerCVDesign,
    candidate_features: Sequence[np.ndarray],
    parameter_grid: Sequence[TreeParameters],
    tree_count: int,
    split_weights: Sequence[float] = MIN_SPLIT_WEIGHT_GRID,
) -> TuningResult:
    """Select the tree parameters and minimum split weight, and fit the final forest.

    The bootstrap resamples groups; extremely randomized trees use all subjects [1]. For survival
    outcomes the trees estimate the ratio of observed to expected events [2].

    Parameters
    ----------
    design : InnerCVDesign
        Training data and inner folds.
    candidate_features : sequence of ndarray
        Candidate column indices for each fit; see `grow_tree`.
    parameter_grid : sequence of TreeParameters
        Tree parameters to evaluate.
    tree_count : int
        Number of trees in the final forest.
    split_weights : sequence of float, optional
        Values of `min_split_weight` to evaluate.

    Returns
    -------
    TuningResult
        Final model and out-of-fold scores at the selected hyperparameters.

    References
    ----------
    [1] Geurts et al., doi:10.1007/s10994-006-6226-1
    [2] LeBlanc and Crowley, doi:10.2307/2532300
    """
    likelihood, rng = design.likelihood, np.random.default_rng(design.seed)
    group_indices = np.unique(design.groups, return_inverse=True)[1]
    exposures = np.ones((len(candidate_features), *likelihood.targets.shape), np.float32)
    if likelihood.link.kind == "survival":
        null_scores = likelihood.compute_null_scores(design.sample_weights)
        exposures = likelihood.compute_derivatives(null_scores, design.sample_weights)[1]

    def grow_forest(fit_index: int, parameters: TreeParameters, n_trees: int) -> TreeEnsemble:
        groups, trees = np.unique(group_indices[design.sample_weights[fit_index] > 0]), []
        shape, bins = (n_trees, len(groups)), design.get_bins(parameters.min_leaf_subjects)
        samples = np.broadcast_to(groups, shape)
        for sample in samples if parameters.use_random_splits else rng.choice(groups, shape):
            counts = np.bincount(sample, minlength=group_indices.max() + 1)[group_indices]
            sums = (counts * likelihood.targets, counts * exposures[fit_index])
            trees.append(grow_tree(bins, candidate_features[fit_index], *sums, parameters, rng))
        return TreeEnsemble.concatenate(trees, 1 / n_trees)

    trials: list[tuple[float, TreeParameters, np.ndarray]] = []
    for parameters in dict.fromkeys(parameter_grid):
        pruned = [replace(parameters, min_split_weight=weight) for weight in sorted(split_weights)]
        oof_scores = np.zeros((len(split_weights), *likelihood.targets.shape))
        for fold in range(len(candidate_features) - 1):
            trees = grow_forest(fold, pruned[0], round(INNER_FOREST_FRACTION * tree_count) or 1)
            test_mask = design.sample_weights[fold] == 0
            X_T = np.ascontiguousarray(design.design_transposed[:, test_mask])
            for scores, trial in zip(oof_scores, pruned, strict=True):
                model = ForestModel(trees.prune(trial.min_split_weight), likelihood.link)
                scores[:, test_mask] = model.decision_function(X_T)
        trials += zip(likelihood.compute_mean_loss(oof_scores), pruned, oof_scores, strict=True)
    best_loss, parameters, oof_scores = min(trials, key=lambda trial: trial[0])
    best_params = {"candidates": parameters.max_features, "node_size": parameters.min_split_weight}
    model = ForestModel(grow_forest(-1, parameters, tree_count), likelihood.link)
    return TuningResult(model, oof_scores, float(best_loss), best_params)


def tune_boosting(
    design: InnerCVDesign,
    candidate_features: Sequence[np.ndarray],
    max_features: int,
    max_depth: int,
    min_leaf_subjects: int = 1,
    learning_rate: float = BOOSTING_LEARNING_RATE,
    n_rounds: int | None = None,
) -> TuningResult:
    """Run Newton boosting on all fits, with early stopping on the out-of-fold loss.

    Parameters
    ----------
    design : InnerCVDesign
        Training data and inner folds.
    candidate_features : sequence of ndarray
        Candidate column indices for each fit; see `grow_tree`.
    max_features : int
        Number of candidate features drawn at each node.
    max_depth : int
        Maximum tree depth.
    min_leaf_subjects : int, default=1
        Minimum number of distinct subjects in a leaf.
    learning_rate : float, default=0.05
        Shrinkage of each tree.
    n_rounds : int, optional
        Fixed number of rounds, which disables early stopping.

    Returns
    -------
    TuningResult
        Final model and out-of-fold scores at the selected hyperparameters.
    """
    likelihood, rng = design.likelihood, np.random.default_rng(design.seed)
    parameters = TreeParameters(
        max_features, max_depth, l2_regularization=3.0, min_leaf_subjects=min_leaf_subjects
    )
    bins = design.get_bins(min_leaf_subjects)
    scores = likelihood.compute_null_scores(design.sample_weights)
    trees: list[TreeEnsemble] = []
    best_loss, best_round, best_scores = np.inf, 0, design.gather_out_of_fold_scores(scores)
    while len(trees) < (
        n_rounds or min(best_round + BOOSTING_N_ITER_NO_CHANGE, MAX_BOOSTING_ROUNDS)
    ):
        gradient, hessian = likelihood.compute_derivatives(scores, design.sample_weights)
        for fit_index, candidates in enumerate(candidate_features):
            sample = rng.random(scores.shape[2]) < SUBSAMPLE_FRACTION
            sums = (-gradient[fit_index] * sample, hessian[fit_index] * sample)
            tree = grow_tree(bins, candidates, *sums, parameters, rng)
            scores[fit_index] += learning_rate * tree.predict(design.design_transposed)
        trees.append(tree)
        oof_scores = design.gather_out_of_fold_scores(scores)
        if (loss := design.compute_out_of_fold_loss(oof_scores)) < best_loss - 1e-5 or n_rounds:
            best_loss, best_round, best_scores = loss, len(trees), oof_scores
    ensemble = TreeEnsemble.concatenate(trees[:best_round], learning_rate)
    model = BoostedModel(ensemble, likelihood.compute_null_intercepts(design.sample_weights)[-1])
    return TuningResult(model, best_scores, best_loss, {"depth": max_depth, "rounds": best_round})


def compute_max_features(design: InnerCVDesign, factor: float = 1) -> int:
    """Return `factor` times the square root of the column count, rounded, and at least 1."""
    return max(1, round(factor * design.feature_mask[-1].sum() ** 0.5))


class BaseTreePredictor(TunedPredictor):
    """Base class of the tree ensembles, which may be published only with large enough leaves."""

    min_samples_leaf: int

    has_feature_importances = True

    def _get_withholding_reason(self, cohort: Cohort) -> str | None:
        if self.min_samples_leaf >= MIN_SUBJECTS:
            return super()._get_withholding_reason(cohort)
        return (
            f"No model is saved: a leaf of fewer than {MIN_SUBJECTS} subjects discloses their "
            f"data. Fit {type(self).__name__}(min_samples_leaf={MIN_SUBJECTS}) instead."
        )


class RandomForest(BaseTreePredictor):
    """Random forest, with tuned `max_features` and minimum split weight.

    Parameters
    ----------
    tuning : TuningParameters or dict, optional
        Inner fold count and feature screening limit.
    seed : int, default=0
        Random seed.
    n_estimators : int, default=500
        Number of trees.
    max_depth : int, optional
        Maximum tree depth; 64 by default.
    max_features : int, optional
        Number of candidate features drawn at each node. Tuned by default.
    min_samples_split : float, optional
        Minimum node weight for splitting, in subjects or expected events. Tuned by default.
    min_samples_leaf : int, default=1
        Minimum number of distinct subjects in a leaf; `save` requires at least 5.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features_in_,)
        Normalized attributions on the training subjects; see `Predictor`.
    best_params_ : dict
        Selected `candidates` (features drawn per node) and `node_size` (minimum split weight).

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from omicweave import RandomForest
    >>> X, y = make_classification(random_state=0)
    >>> RandomForest().fit(X, y).predict_proba(X).shape
    (100, 2)
    """

    def __init__(
        self,
        tuning: Tuning = None,
        seed: int = 0,
        *,
        n_estimators: int = FOREST_TREE_COUNT,
        max_depth: int | None = None,
        max_features: int | None = None,
        min_samples_split: float | None = None,
        min_samples_leaf: int = 1,
    ) -> None:
        super().__init__(tuning, seed)
        self.min_samples_leaf = min_samples_leaf
        self.n_estimators, self.max_depth = n_estimators, max_depth
        self.max_features, self.min_samples_split = max_features, min_samples_split

    def _tune_model(self, design: InnerCVDesign) -> TuningResult:
        params, candidates = self._validate_keywords(), build_uniform_candidates(design)
        counts = [params.max_features or compute_max_features(design, factor) for factor in (1, 4)]
        depth, leaf_size = params.max_depth or TreeParameters.max_depth, params.min_samples_leaf
        grid = [TreeParameters(n, depth, min_leaf_subjects=leaf_size) for n in counts]
        weights = [params.min_samples_split] if params.min_samples_split else MIN_SPLIT_WEIGHT_GRID
        return tune_forest(
            design, candidates, grid, params.n_estimators or FOREST_TREE_COUNT, weights
        )


class Boosting(BaseTreePredictor):
    """Gradient-boosted trees, with tuned depth and number of boosting rounds.

    Parameters
    ----------
    tuning : TuningParameters or dict, optional
        Inner fold count and feature screening limit.
    seed : int, default=0
        Random seed.
    n_estimators : int, optional
        Number of boosting rounds. By default it is selected by early stopping.
    max_depth : int, optional
        Maximum tree depth. Tuned by default.
    learning_rate : float, default=0.05
        Shrinkage of each tree.
    min_samples_leaf : int, default=1
        Minimum number of distinct subjects in a leaf; `save` requires at least 5.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features_in_,)
        Normalized attributions on the training subjects; see `Predictor`.
    best_params_ : dict
        Selected `depth` and `rounds`.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from omicweave import Boosting
    >>> X, y = make_classification(random_state=0)
    >>> Boosting().fit(X, y).predict_proba(X).shape
    (100, 2)
    """

    def __init__(
        self,
        tuning: Tuning = None,
        seed: int = 0,
        *,
        n_estimators: int | None = None,
        max_depth: int | None = None,
        learning_rate: float = BOOSTING_LEARNING_RATE,
        min_samples_leaf: int = 1,
    ) -> None:
        super().__init__(tuning, seed)
        self.min_samples_leaf = min_samples_leaf
        self.n_estimators, self.max_depth = n_estimators, max_depth
        self.learning_rate = learning_rate

    def _tune_model(self, design: InnerCVDesign) -> TuningResult:
        params = self._validate_keywords()
        rate, leaf_size = params.learning_rate or BOOSTING_LEARNING_RATE, params.min_samples_leaf
        candidates, max_features = build_uniform_candidates(design), compute_max_features(design, 6)
        return select_best_result(
            tune_boosting(
                design, candidates, max_features, depth, leaf_size, rate, params.n_estimators
            )
            for depth in ([params.max_depth] if params.max_depth else BOOSTING_DEPTHS)
        )
