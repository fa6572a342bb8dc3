"""Outcome prediction losses of MA-CBxDP, each with a quadratic majorizer in the linear predictor.

The linear predictor `eta` and `sample_weights` have shape (n_subjects, n_blocks).
"""

import numpy as np

from omicweave.core.cohort import Outcome
from omicweave.stats.survival import compute_martingale_residuals


def standardize_outcome(outcome: Outcome) -> np.ndarray:
    """Return z-scores of the outcome (martingale residuals for survival), with 0 where missing."""
    labelled_mask, scores = outcome.labelled_mask, np.zeros(len(outcome.values))
    if labelled_mask.any():
        values = outcome.values[labelled_mask]
        if outcome.events is not None:
            values = compute_martingale_residuals(values, outcome.events[labelled_mask])
        scores[labelled_mask] = (values - values.mean()) / (values.std() or 1)
    return scores


class SquaredErrorLoss:
    """Half the weighted squared error between each block's score and the standardized outcome."""

    hessian_bound = 1 / 2

    def __init__(self, outcome: Outcome, sample_weights: np.ndarray) -> None:
        self.target, self.sample_weights = standardize_outcome(outcome)[:, None], sample_weights

    def compute_working_residual(self, eta: np.ndarray) -> np.ndarray:
        """Return the step from `eta` to the minimizer of the majorizer."""
        return self.target - eta

    def update_parameters(self, eta: np.ndarray) -> float:
        """Return the loss at `eta`. This loss has no parameters to update."""
        return float(np.sum(self.sample_weights * self.compute_working_residual(eta) ** 2) / 2)


class LogisticLoss:
    """Half the log loss, where class k has the logit `class_coefficients[k] * eta + intercepts[k]`.

    For two classes the coefficients are (0, 1), which gives the logistic loss. For more they are
    initialized from the class means of `eta` and estimated within [0, 1], so the classes need not
    be ordered: the stereotype model of Anderson (1984).
    """

    hessian_bound = 1 / 16

    def __init__(self, outcome: Outcome, sample_weights: np.ndarray, eta: np.ndarray) -> None:
        self.sample_weights = sample_weights
        class_indices = np.arange(len(outcome.classes))
        self.class_indicators = (outcome.values == class_indices[:, None])[:, :, None]
        counts = self.class_indicators.sum(axis=1, keepdims=True) + 0.5
        self.intercepts = np.repeat(np.log(counts), sample_weights.shape[1], axis=2)
        self.class_coefficients = np.array([0.0, 1.0])[:, None, None]
        if len(counts) > 2:
            class_means = np.sum(self.class_indicators * eta, axis=(1, 2), keepdims=True) / counts
            self.class_coefficients = (class_means - class_means.min()) / (np.ptp(class_means) or 1)

    def compute_working_residual(self, eta: np.ndarray) -> np.ndarray:
        """Return the step from `eta` to the minimizer of the majorizer."""
        errors = self.class_indicators - self._compute_probabilities(eta)
        return 4 * np.sum(self.class_coefficients * errors, axis=0)

    def update_parameters(self, eta: np.ndarray) -> float:
        """Take a gradient step on the parameters, and return the loss before the step."""
        probabilities = self._compute_probabilities(eta)
        errors = self.sample_weights * (self.class_indicators - probabilities)
        self.intercepts += 2 * errors.sum(axis=1, keepdims=True)
        if len(self.class_coefficients) > 2:
            gradient = np.sum(errors * eta, axis=(1, 2), keepdims=True)
            step = gradient / (np.sum(self.sample_weights * eta**2) or 1)
            self.class_coefficients = (self.class_coefficients + step).clip(0, 1)
        log_likelihood = np.sum(self.sample_weights * self.class_indicators * np.log(probabilities))
        return float(-log_likelihood / 2)

    def _compute_probabilities(self, eta: np.ndarray) -> np.ndarray:
        """Return the probabilities, with shape (n_classes, n_subjects, n_blocks)."""
        logits = self.class_coefficients * eta + self.intercepts
        odds = np.exp(logits - logits.max(axis=0)) + 1e-12
        return odds / odds.sum(axis=0)
