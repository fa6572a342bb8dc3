"""Conditional association tests by nodewise regression."""

import numpy as np

from omicweave.core.jit import compile_kernel

MAX_CONDITIONING_FEATURES = 15
MIN_SUBJECTS_PER_CONDITIONING_FEATURE = 10
COLLINEARITY_TOLERANCE = 1e-6


class NodewiseRegression:
    """Regression of each feature on the outcome and on forward-selected other features.

    A feature is conditioned on the features with correlated residuals, not on those that are
    correlated with it only through the outcome.

    Parameters
    ----------
    features : ndarray of shape (n_features, n_subjects)
        Sorted by descending association; earlier features have lower entry thresholds.
    outcome : ndarray of shape (n_outputs, n_subjects)
        The encoded outcome.
    degrees_of_freedom : int
        The number of subjects minus the number of terms already projected out.
    """

    def __init__(self, features: np.ndarray, outcome: np.ndarray, degrees_of_freedom: int) -> None:
        features = features - features.mean(axis=1, keepdims=True)
        outcome = outcome - outcome.mean(axis=1, keepdims=True)
        norms = np.linalg.norm(features, axis=1, keepdims=True)
        features /= np.where(norms > COLLINEARITY_TOLERANCE, norms, np.inf)
        _, singular_values, basis = np.linalg.svd(outcome, full_matrices=False)
        basis = basis[singular_values > COLLINEARITY_TOLERANCE * singular_values[0]]
        self._outcome_cov = features @ basis.T
        self._residual_gram = features @ features.T - self._outcome_cov @ self._outcome_cov.T
        self._df = degrees_of_freedom

    def compute_marginal_statistics(self) -> np.ndarray:
        """Compute each feature's marginal chi-square statistic against the outcome."""
        return self._df * (self._outcome_cov**2).sum(axis=1)

    def compute_conditional_statistics(
        self, forced: np.ndarray, optional: np.ndarray, higher_ranked_only: bool
    ) -> np.ndarray:
        """Compute each feature's chi-square statistic conditional on other features.

        Parameters
        ----------
        forced, optional : ndarray of shape (n_features,)
            Boolean masks of the features that always enter a regression, and of the candidates for
            forward selection.
        higher_ranked_only : bool
            Whether to condition each feature only on earlier features.

        Returns
        -------
        statistics : ndarray of shape (n_features,)
            The statistics; 0 where conditioning reverses the sign of the association.
        """
        thresholds = np.where(optional, 2 + 2 * np.log(np.cumsum(optional) + 1), np.inf)
        thresholds[forced] = -np.inf
        max_count = self._df // MIN_SUBJECTS_PER_CONDITIONING_FEATURE
        max_steps = forced.sum() + min(MAX_CONDITIONING_FEATURES, max_count)
        conditioning_sets = _run_forward_selection(
            self._residual_gram, thresholds, self._df, max_steps, higher_ranked_only
        )
        statistics = self.compute_marginal_statistics()
        set_sizes = (conditioning_sets >= 0).sum(axis=1)
        for set_size in np.unique(set_sizes[set_sizes > 0]):
            targets = np.flatnonzero(set_sizes == set_size)
            terms = np.column_stack([conditioning_sets[targets, :set_size], targets])
            partial_r2 = _compute_partial_r2(self._residual_gram, self._outcome_cov, terms)
            statistics[targets] = (self._df - set_size) * partial_r2
        return statistics


def _compute_partial_r2(
    residual_gram: np.ndarray, outcome_cov: np.ndarray, terms: np.ndarray
) -> np.ndarray:
    """Compute the partial R² with the outcome of each row's last term, given its other terms."""
    term_cov = outcome_cov[terms]
    gram = residual_gram[terms[:, :, None], terms[:, None]] + term_cov @ term_cov.mT
    cholesky_factor = np.linalg.cholesky(gram + COLLINEARITY_TOLERANCE * np.eye(terms.shape[1]))
    orthogonal = np.linalg.solve(cholesky_factor, term_cov)
    conditioning, tested = orthogonal[:, :-1], orthogonal[:, -1]
    outcome_gram = np.eye(term_cov.shape[2]) - conditioning.mT @ conditioning
    beta = np.linalg.solve(outcome_gram, tested[..., None])[..., 0]
    return np.where((beta * term_cov[:, -1]).sum(axis=1) > 0, (beta * tested).sum(axis=1), 0)


@compile_kernel()
def _run_forward_selection(
    gram: np.ndarray, thresholds: np.ndarray, df: int, max_steps: int, higher_ranked_only: bool
) -> np.ndarray:
    """Return each feature's conditioning features in order of entry, padded with -1."""
    n_features = len(gram)
    selected = np.full((n_features, max_steps), -1)
    factor, diagonal = np.empty((max_steps, n_features)), np.diag(gram).copy()
    for target in range(n_features):
        covariance, variance = gram[target].copy(), diagonal.copy()
        for step in range(max_steps):
            if variance[target] < COLLINEARITY_TOLERANCE:
                break
            best_index, best_gain, scale = -1, 0.0, (df - step) / variance[target]
            for j in range(target if higher_ranked_only else n_features):
                if j != target and variance[j] > COLLINEARITY_TOLERANCE:
                    gain = scale * covariance[j] ** 2 / variance[j] - thresholds[j]
                    if gain > best_gain:
                        best_index, best_gain = j, gain
            if best_index < 0:
                break
            selected[target, step] = best_index
            column = factor[step]
            column[:] = gram[best_index]
            for previous_step in range(step):
                weight = factor[previous_step, best_index]
                for j in range(n_features):
                    column[j] -= weight * factor[previous_step, j]
            column /= np.sqrt(variance[best_index])
            for j in range(n_features):
                covariance[j] -= column[target] * column[j]
                variance[j] -= column[j] ** 2
    return selected
