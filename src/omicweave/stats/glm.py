"""Batched unpenalized linear, logistic, multinomial and Cox regression.

In array shapes, B counts fits (a broadcast axis), c terms, n subjects, and k
linear predictors: n_classes - 1 for a categorical outcome, otherwise 1.
"""

import numpy as np

from omicweave.core.cohort import Outcome
from omicweave.stats.likelihoods import LikelihoodDerivatives, Link, make_likelihood
from omicweave.stats.survival import compute_martingale_residuals

MAX_NEWTON_STEPS = 40
CONVERGENCE_TOLERANCE = 1e-6
DAMPING = 1e-8


def fit_glm_newton(
    outcome: Outcome,
    terms: np.ndarray,
    weights: np.ndarray | None = None,
    initial_coefficients: np.ndarray | None = None,
) -> tuple[np.ndarray, LikelihoodDerivatives]:
    """Fit a batch of regressions by Newton's method with step halving.

    Parameters
    ----------
    outcome : Outcome
        Every class of a categorical outcome must occur.
    terms : ndarray of shape (B, c, n)
        The transposed design matrices.
    weights : ndarray of shape (B, n), optional
        Frequency weights; 1 by default.
    initial_coefficients : ndarray of shape (B, c, k), optional
        The starting point; 0 by default.

    Returns
    -------
    coefficients : ndarray of shape (B, c, k)
        The maximum likelihood estimates.
    derivatives : LikelihoodDerivatives
        The log-likelihood and its derivatives at `coefficients`.
    """
    evaluate = make_likelihood(outcome, Link(outcome.kind), np.float64).compute_taylor_expansion
    weights = np.ones((1, terms.shape[2])) if weights is None else weights
    k = len(outcome.classes) - 1 if outcome.is_categorical else 1
    coefficients = np.zeros((max(len(terms), len(weights)), terms.shape[1], k))
    coefficients += 0 if initial_coefficients is None else initial_coefficients
    derivatives = evaluate(coefficients.mT @ terms, weights)
    for _ in range(MAX_NEWTON_STEPS):
        score = derivatives.compute_score(terms)
        step = solve_damped(derivatives.compute_information(terms, terms), score)
        decrement = (score * step).sum(axis=(1, 2))
        step = step.reshape(coefficients.shape)
        for _ in range(MAX_NEWTON_STEPS):
            trial = evaluate((coefficients + step).mT @ terms, weights)
            rejected = ~(trial.log_likelihood > derivatives.log_likelihood - CONVERGENCE_TOLERANCE)
            if outcome.kind == "continuous" or not rejected.any():
                break
            step[rejected] /= 2
        coefficients, derivatives = coefficients + step, trial
        if outcome.kind == "continuous" or decrement.max() < CONVERGENCE_TOLERANCE:
            break
    return coefficients, derivatives


def solve_damped(information: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    """Solve a ridge-damped system, so that a term constant in a resample gets coefficient 0."""
    return np.linalg.solve(information + DAMPING * np.eye(information.shape[-1]), rhs)


def encode_outcome(outcome: Outcome) -> np.ndarray:
    """Encode a fully labelled outcome as regression targets of shape (n_subjects, n_outputs).

    The targets are one-hot classes if multiclass, log-rank scores for survival, and otherwise the
    values.
    """
    if outcome.events is not None:
        return compute_martingale_residuals(outcome.values, outcome.events)[:, None]
    if outcome.kind == "multiclass":
        return np.eye(outcome.n_outputs)[outcome.values.astype(int)]
    return outcome.values[:, None]
