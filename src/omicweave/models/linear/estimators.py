"""Ridge, lasso, elastic net and graph-regularized models, tuned by inner cross-validation."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh
from sklearn.utils.validation import check_is_fitted

from omicweave.core.cohort import Cohort
from omicweave.core.prior_graph import PriorGraph
from omicweave.models.fitted_models import LinearModel
from omicweave.models.linear.dual_ridge import tune_dual_ridge
from omicweave.models.linear.lasso_solver import LassoPath, QuadraticPenalty
from omicweave.models.linear.ridge_solver import GramMatrix
from omicweave.models.tuning import (
    InnerCVDesign,
    SharedDesigns,
    TunedPredictor,
    Tuning,
    TuningResult,
    select_best_result,
)

L1_FRACTIONS = np.geomspace(1, 1e-3, 40)
"""L1 penalties, as fractions of the smallest penalty at which all coefficients are zero."""
L1_RATIOS = (0.1, 0.5, 0.9)
GRAPH_PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0)
PATH_N_ITER_NO_CHANGE = 6
"""A path stops after this many steps without a decrease in the out-of-fold loss."""


def tune_ridge(design: InnerCVDesign, alpha: float | None = None) -> TuningResult:
    """Fit a ridge model on the columns in `design.feature_mask`; tune `alpha` if it is None."""
    masks = design.feature_mask.copy()
    masks[:, : design.n_covariates] = False
    unique_masks = masks[-1:] if (masks == masks[-1]).all() else masks
    gram_scales = np.maximum(masks.sum(axis=1), 1e-6)
    grams = [design.compute_gram(mask) for mask in unique_masks]
    result = tune_dual_ridge(design, grams, gram_scales, alpha)
    feature_coefficients = result.dual_coefficients @ design.design_transposed.T * masks[-1]
    coefficients = result.covariate_model.coefficients + feature_coefficients
    return result.to_tuning_result(LinearModel(coefficients, result.covariate_model.intercepts))


def tune_marginal_regression(design: InnerCVDesign) -> TuningResult:
    """Weight each feature by its marginal score statistic, and fit only the scale of the sum."""
    directions = design.residuals @ design.design_transposed.T * design.feature_mask[:, None]
    directions[..., : design.n_covariates] = 0
    marginal_scores = directions @ design.design_transposed
    gram_scales = np.maximum((marginal_scores**2).sum(axis=1).mean(axis=1), 1e-6)
    grams = [GramMatrix.from_columns(scores) for scores in marginal_scores]
    result = tune_dual_ridge(design, grams, gram_scales)
    feature_coefficients = result.dual_coefficients @ marginal_scores[-1].T @ directions[-1]
    coefficients = result.covariate_model.coefficients + feature_coefficients
    return result.to_tuning_result(LinearModel(coefficients, result.covariate_model.intercepts))


def tune_lasso_path(
    design: InnerCVDesign,
    compute_l2: Callable[[float], float] = lambda _: 0.0,
    quadratic_penalty: QuadraticPenalty | None = None,
    concavity: float = 0.0,
    alpha: float | None = None,
) -> TuningResult:
    """Select the L1 penalty with the lowest out-of-fold loss along a regularization path.

    Parameters
    ----------
    design : InnerCVDesign
        Training data and inner folds.
    compute_l2 : callable, optional
        Maps the L1 penalty to the weight of the quadratic penalty; 0 by default.
    quadratic_penalty : QuadraticPenalty, optional
        Defaults to the ridge penalty.
    concavity : float, default=0.0
        Strength of L1 reweighting; see `LassoPath.solve`.
    alpha : float, optional
        Fixed L1 penalty, in the outcome's units, at which the path ends. By default it is tuned.

    Returns
    -------
    TuningResult
        Final model and out-of-fold scores at the selected hyperparameters.
    """
    path = LassoPath(
        design.design_transposed,
        design.likelihood,
        design.sample_weights,
        n_covariates=design.n_covariates,
        feature_scales=design.feature_mask,
        quadratic_penalty=quadratic_penalty,
    )
    results: list[TuningResult] = []
    penalties = (L1_FRACTIONS * path.max_l1.max()).tolist()
    if alpha is not None:
        fixed_l1 = alpha / design.likelihood.link.scale
        penalties = [*(l1 for l1 in penalties if l1 > fixed_l1), fixed_l1]
    for l1 in penalties:
        path.solve(l1, compute_l2(l1), concavity)
        oof_scores = design.gather_out_of_fold_scores(path.scores)
        model = LinearModel(path.coefficients[-1].copy(), path.intercepts[-1].copy())
        loss = design.compute_out_of_fold_loss(oof_scores)
        results.append(TuningResult(model, oof_scores, loss, {"l1": l1, "l2": compute_l2(l1)}))
        if alpha is None and select_best_result(results) not in results[-PATH_N_ITER_NO_CHANGE:]:
            break
    return select_best_result(results) if alpha is None else results[-1]


def tune_elastic_net(
    design: InnerCVDesign, l1_ratio: float, alpha: float | None = None
) -> TuningResult:
    """Tune an elastic net in which the L1 term is the fraction `l1_ratio` of the penalty."""
    if alpha is None:
        return tune_lasso_path(design, lambda l1: l1 * (1 - l1_ratio) / l1_ratio)
    return tune_lasso_path(design, lambda _: alpha * (1 - l1_ratio), alpha=alpha * l1_ratio)


class BaseLinearPredictor(TunedPredictor):
    """Base class of the linear predictors, whose coefficients are in the units of the inputs.

    `X @ coef_.T + intercept_` is the log odds, the class logits, the predicted value or the log
    relative hazard; a cohort's covariates add their terms times `covariate_coef_`. The model
    departs from this only where it imputes a missing value or clips an outlier.
    """

    model_: LinearModel

    @property
    def coef_(self) -> np.ndarray:
        """Shape (1, n_features_in_) if binary, (n_classes, n_features_in_) or (n_features_in_,)."""
        coefficients, table = self._unscale_coefficients()[0], self.scaler_.feature_table
        is_feature = (table["layer"] != "").to_numpy()
        aligned = self._align_to_inputs(table[is_feature], coefficients.T[is_feature]).T
        return aligned if self._is_classifier() else aligned[0]

    @property
    def covariate_coef_(self) -> pd.DataFrame:
        """Coefficients of the covariates: one row per output, one column per term."""
        coefficients = self._unscale_coefficients()[0]
        terms = self.scaler_.covariate_encoder.feature_names
        return pd.DataFrame(coefficients[:, : len(terms)], columns=terms)

    @property
    def intercept_(self) -> np.ndarray | float:
        """Shape (1,) if binary or (n_classes,); otherwise a float."""
        intercepts = self._unscale_coefficients()[1]
        return intercepts if self._is_classifier() else float(intercepts[0])

    def _unscale_coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        """Undo the outcome scaling, the standardization and the regression on the covariates."""
        check_is_fitted(self)
        encoder, scalers = self.scaler_.covariate_encoder, self.scaler_.layer_scalers.values()
        coefficients = self.link_.scale * self.model_.coefficients.astype(np.float64)
        intercepts = self.link_.mean + self.link_.scale * self.model_.intercepts
        boundaries = np.cumsum([len(encoder.terms), *(len(scaler.features) for scaler in scalers)])
        covariate_view, *layer_views = np.hsplit(coefficients, boundaries[:-1])
        for view, scaler in zip(layer_views, scalers, strict=True):
            view /= scaler.scale
            covariate_view -= view @ scaler.covariate_coefficients.T
            intercepts = intercepts - view @ scaler.mean
        covariate_view /= encoder.scale
        return coefficients, intercepts - covariate_view @ encoder.mean


class Ridge(BaseLinearPredictor):
    """Linear, logistic, multinomial or Cox regression with a tuned L2 penalty.

    Parameters
    ----------
    tuning : TuningParameters or dict, optional
        Inner fold count and feature screening limit.
    seed : int, default=0
        Random seed.
    alpha : float, optional
        L2 penalty on the standardized features, as in scikit-learn's `Ridge` or
        `LogisticRegression`. Tuned by default.

    Attributes
    ----------
    coef_, intercept_, covariate_coef_
        Coefficients in the units of the inputs; see `BaseLinearPredictor`.
    best_params_ : dict
        Selected prior `variance` of a coefficient.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from omicweave import Ridge
    >>> X, y = make_classification(random_state=0)
    >>> Ridge().fit(X, y).predict_proba(X).shape
    (100, 2)
    """

    def __init__(self, tuning: Tuning = None, seed: int = 0, *, alpha: float | None = None) -> None:
        self.tuning, self.seed, self.alpha = tuning, seed, alpha

    def _tune_model(self, design: InnerCVDesign) -> TuningResult:
        return tune_ridge(design, self._validate_keywords().alpha)


class Lasso(BaseLinearPredictor):
    """Linear, logistic, multinomial or Cox regression with a tuned L1 penalty.

    Parameters
    ----------
    tuning : TuningParameters or dict, optional
        Inner fold count and feature screening limit.
    seed : int, default=0
        Random seed.
    alpha : float, optional
        L1 penalty on the standardized features, as in scikit-learn's `Lasso`. Tuned by default.

    Attributes
    ----------
    coef_, intercept_, covariate_coef_
        Coefficients in the units of the inputs; see `BaseLinearPredictor`.
    best_params_ : dict
        Hyperparameters selected on the inner folds.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from omicweave import Lasso
    >>> X, y = make_classification(random_state=0)
    >>> Lasso().fit(X, y).predict_proba(X).shape
    (100, 2)
    """

    def __init__(self, tuning: Tuning = None, seed: int = 0, *, alpha: float | None = None) -> None:
        self.tuning, self.seed, self.alpha = tuning, seed, alpha

    def _tune_model(self, design: InnerCVDesign) -> TuningResult:
        return tune_lasso_path(design, alpha=self._validate_keywords().alpha)


class ElasticNet(BaseLinearPredictor):
    """Linear, logistic, multinomial or Cox regression with tuned L1 and L2 penalties.

    Parameters
    ----------
    tuning : TuningParameters or dict, optional
        Inner fold count and feature screening limit.
    seed : int, default=0
        Random seed.
    alpha : float, optional
        Penalty on the standardized features, as in scikit-learn's `ElasticNet`. Tuned by default.
    l1_ratio : float, optional
        Fraction of the penalty that is L1, in (0, 1]. Tuned by default.

    Attributes
    ----------
    coef_, intercept_, covariate_coef_
        Coefficients in the units of the inputs; see `BaseLinearPredictor`.
    best_params_ : dict
        Hyperparameters selected on the inner folds.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from omicweave import ElasticNet
    >>> X, y = make_classification(random_state=0)
    >>> ElasticNet().fit(X, y).predict_proba(X).shape
    (100, 2)
    """

    def __init__(
        self,
        tuning: Tuning = None,
        seed: int = 0,
        *,
        alpha: float | None = None,
        l1_ratio: float | None = None,
    ) -> None:
        self.tuning, self.seed, self.alpha, self.l1_ratio = tuning, seed, alpha, l1_ratio

    def _tune_model(self, design: InnerCVDesign) -> TuningResult:
        params = self._validate_keywords()
        ratios = [params.l1_ratio] if params.l1_ratio else L1_RATIOS
        return select_best_result(tune_elastic_net(design, ratio, params.alpha) for ratio in ratios)


def build_adjacency_matrix(prior: PriorGraph, feature_table: pd.DataFrame) -> sparse.csr_array:
    """Build the adjacency matrix of the prior graph over the design columns.

    Parameters
    ----------
    prior : PriorGraph
        Graph whose self-loops and unmeasured nodes are ignored.
    feature_table : DataFrame
        `layer` and `feature` of each column.

    Returns
    -------
    csr_array of shape (n_columns, n_columns)
        Symmetric binary matrix.
    """
    node_names = pd.MultiIndex.from_frame(prior.nodes[["layer", "feature"]])
    column_indices = pd.MultiIndex.from_frame(feature_table).get_indexer(node_names)
    column_indices[prior.nodes["layer"] == ""] = -1
    edges = column_indices[prior.edges[["source", "target"]].to_numpy(int)]
    edges = edges[(edges >= 0).all(axis=1) & (edges[:, 0] != edges[:, 1])]
    shape = (len(feature_table),) * 2
    adjacency = sparse.csr_array((np.ones(len(edges)), tuple(edges.T)), shape=shape)
    return ((adjacency + adjacency.T) > 0).astype(float)


class BaseGraphRegularizedPredictor(BaseLinearPredictor):
    """Base class for the lasso with a quadratic penalty derived from the prior graph."""

    def __init__(
        self,
        prior: PriorGraph | None = None,
        tuning: Tuning = None,
        seed: int = 0,
        *,
        alpha: float | None = None,
        graph_alpha: float | None = None,
    ) -> None:
        super().__init__(tuning, seed)
        self.prior, self.alpha, self.graph_alpha = prior, alpha, graph_alpha

    def get_skip_reason(self, cohort: Cohort) -> str | None:
        """Return a reason if `prior` is None."""
        return "The method requires a prior graph; got prior=None." if self.prior is None else None

    def _tune_model(self, design: InnerCVDesign) -> TuningResult:
        assert self.prior is not None
        adjacency = build_adjacency_matrix(self.prior, design.scaler.feature_table)
        params = self._validate_keywords()
        if not adjacency.nnz:
            return tune_lasso_path(design, alpha=params.alpha)
        quadratic = self.build_penalty(adjacency, design.n_covariates)

        def tune_path(l2: float) -> TuningResult:
            return tune_lasso_path(design, lambda _: l2, quadratic, alpha=params.alpha)

        penalties = GRAPH_PENALTIES if params.graph_alpha is None else [params.graph_alpha]
        return select_best_result(map(tune_path, penalties))

    @staticmethod
    def build_penalty(adjacency: sparse.csr_array, n_covariates: int) -> QuadraticPenalty:
        """Build the penalty from `adjacency`, whose first `n_covariates` rows are covariates."""
        raise NotImplementedError


class GraphNet(BaseGraphRegularizedPredictor):
    """Lasso with a graph Laplacian penalty on the differences of adjacent coefficients.

    Parameters
    ----------
    prior : PriorGraph, optional
        Prior graph; required for fitting. Without edges the model is the lasso.
    tuning : TuningParameters or dict, optional
        Inner fold count and feature screening limit.
    seed : int, default=0
        Random seed.
    alpha : float, optional
        L1 penalty on the standardized features, as in scikit-learn's `Lasso`. Tuned by default.
    graph_alpha : float, optional
        Weight of the graph penalty. Tuned by default.

    Attributes
    ----------
    coef_, intercept_, covariate_coef_
        Coefficients in the units of the inputs; see `BaseLinearPredictor`.
    best_params_ : dict
        Hyperparameters selected on the inner folds.

    Examples
    --------
    >>> predicted = GraphNet(prior).fit(train).predict_outcome(test)  # doctest: +SKIP
    """

    @staticmethod
    def build_penalty(adjacency: sparse.csr_array, n_covariates: int) -> QuadraticPenalty:
        """Build the graph Laplacian penalty."""
        laplacian = sparse.diags_array(adjacency.sum(axis=1)) - adjacency
        return QuadraticPenalty(laplacian.tocsr(), np.zeros(adjacency.shape[0]))


class Modularity(BaseGraphRegularizedPredictor):
    """Lasso with a penalty that favours coefficients concentrated in graph communities.

    The penalty matrix is c I - B, where B is the modularity matrix and c its spectral radius, which
    keeps the problem convex.

    Parameters
    ----------
    prior : PriorGraph, optional
        Prior graph; required for fitting. Without edges the model is the lasso.
    tuning : TuningParameters or dict, optional
        Inner fold count and feature screening limit.
    seed : int, default=0
        Random seed.
    alpha : float, optional
        L1 penalty on the standardized features, as in scikit-learn's `Lasso`. Tuned by default.
    graph_alpha : float, optional
        Weight of the graph penalty. Tuned by default.

    Attributes
    ----------
    coef_, intercept_, covariate_coef_
        Coefficients in the units of the inputs; see `BaseLinearPredictor`.
    best_params_ : dict
        Hyperparameters selected on the inner folds.

    Examples
    --------
    >>> predicted = Modularity(prior).fit(train).predict_outcome(test)  # doctest: +SKIP
    """

    @staticmethod
    def build_penalty(adjacency: sparse.csr_array, n_covariates: int) -> QuadraticPenalty:
        """Build the penalty c I - B, with the rank-one term of B stored as a vector."""
        scaled_degrees = adjacency.sum(axis=1) / np.sqrt(adjacency.sum())
        modularity = LinearOperator(
            adjacency.shape, lambda w: adjacency @ w - scaled_degrees * (scaled_degrees @ w)
        )
        v0 = np.random.default_rng(0).standard_normal(len(scaled_degrees))
        spectral_radius = abs(eigsh(modularity, k=1, v0=v0, return_eigenvectors=False)[0])
        identity = QuadraticPenalty.make_ridge(n_covariates, len(scaled_degrees)).matrix
        return QuadraticPenalty((spectral_radius * identity - adjacency).tocsr(), scaled_degrees)


class CovariatesOnly(BaseLinearPredictor):
    """Ridge regression on the covariates only, with a tuned penalty.

    Parameters
    ----------
    tuning : TuningParameters or dict, optional
        Inner fold count and feature screening limit.
    seed : int, default=0
        Random seed.

    Attributes
    ----------
    coef_, intercept_, covariate_coef_
        Coefficients in the units of the inputs; see `BaseLinearPredictor`.
    best_params_ : dict
        Hyperparameters selected on the inner folds.

    Examples
    --------
    >>> predicted = CovariatesOnly().fit(train).predict_outcome(test)  # doctest: +SKIP
    """

    def get_skip_reason(self, cohort: Cohort) -> str | None:
        """Return a reason if `cohort` has no covariates."""
        return "The cohort has no covariates." if cohort.covariates.columns.empty else None

    def compute_feature_importances(self, cohort: Cohort) -> None:
        """Return None, since the model uses no features."""

    def _build_design(self, cohort: Cohort, designs: SharedDesigns | None) -> InnerCVDesign:
        return super()._build_design(replace(cohort, layers={}), designs)

    def _tune_model(self, design: InnerCVDesign) -> TuningResult:
        penalised_design = replace(design, n_covariates=0)
        return select_best_result([tune_ridge(design), tune_ridge(penalised_design)])


class BestLayer(BaseLinearPredictor):
    """Ridge or elastic net on the covariates and the layer with the lowest out-of-fold loss.

    Parameters
    ----------
    tuning : TuningParameters or dict, optional
        Inner fold count and feature screening limit.
    seed : int, default=0
        Random seed.

    Attributes
    ----------
    coef_, intercept_, covariate_coef_
        Coefficients in the units of the inputs; see `BaseLinearPredictor`.
    best_params_ : dict
        Selected `layer` and penalty.

    Examples
    --------
    >>> layer = BestLayer().fit(cohort).best_params_["layer"]  # doctest: +SKIP
    """

    def get_skip_reason(self, cohort: Cohort) -> str | None:
        """Return a reason if `cohort` has no layers."""
        return None if cohort.layers else "The cohort has no layers."

    def _tune_model(self, design: InnerCVDesign) -> TuningResult:
        results = []
        for name in design.scaler.layer_scalers:
            layer_design = design.select_layer(name)
            for result in (tune_ridge(layer_design), tune_elastic_net(layer_design, 0.5)):
                results.append(replace(result, best_params={"layer": name} | result.best_params))
        return select_best_result(results)
