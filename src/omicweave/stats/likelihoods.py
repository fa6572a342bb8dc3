"""Batched negative log-likelihoods and link functions for each outcome type.

`scores` are linear predictors of shape (n_models, n_outputs, n_subjects). `weights` are sample
weights of shape (n_models, n_subjects); a weight of 0 holds a subject out.
`models.neural.losses` implements the same losses in PyTorch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logit, softmax

from omicweave.core.cohort import Outcome, OutcomeKind
from omicweave.core.storable import Storable
from omicweave.stats.survival import RiskSets

MIN_CLASS_COUNT = 0.1
"""The pseudocount of a class that is absent from a fit, which keeps its intercept finite."""
MAX_LOG_ODDS = 600
"""Prevents an overflow of the odds in double precision."""
MIN_RISK_SUM = 1e-150


@dataclass(frozen=True)
class Link(Storable):
    """The link function between scores and predictions, both of shape (n_subjects, n_outputs).

    Attributes
    ----------
    kind : {"binary", "multiclass", "continuous", "survival"}
        The outcome type.
    mean, scale : float
        The mean and standard deviation of a continuous outcome; otherwise 0 and 1.
    """

    kind: OutcomeKind
    mean: float = 0.0
    scale: float = 1.0

    @classmethod
    def fit(cls, outcome: Outcome) -> Self:
        """Create the link for `outcome`, ignoring missing labels."""
        if outcome.kind != "continuous":
            return cls(outcome.kind)
        values = outcome.values
        return cls(outcome.kind, float(np.nanmean(values)), float(np.nanstd(values)) or 1.0)

    def to_predictions(self, scores: np.ndarray) -> np.ndarray:
        """Apply the inverse link: softmax, the logistic function or rescaling."""
        scores = scores.astype(np.float64)
        if self.kind == "multiclass":
            return softmax(scores, axis=1)
        return expit(scores) if self.kind == "binary" else self.mean + self.scale * scores

    def to_scores(self, predictions: np.ndarray, min_probability: float = 1e-6) -> np.ndarray:
        """Apply the link, clipping probabilities to at least `min_probability` from 0 and 1."""
        if self.kind not in ("binary", "multiclass"):
            return (predictions - self.mean) / self.scale
        clipped = np.clip(predictions.astype(np.float64), min_probability, 1 - min_probability)
        return logit(clipped) if self.kind == "binary" else np.log(clipped)


@dataclass(frozen=True)
class LikelihoodDerivatives:
    """A log-likelihood and its first two derivatives with respect to the linear predictors.

    In array shapes, B counts fits, k linear predictors, n subjects, and c and d terms.
    """

    log_likelihood: np.ndarray
    """The log-likelihood of each fit, of shape (B,)."""
    residuals: np.ndarray
    """The gradient, of shape (B, k, n)."""
    multiply_by_hessian: Callable[[np.ndarray], np.ndarray]
    """Multiplies terms of shape (B, d, n) by the negative Hessian, giving (B, d, k, k, n)."""

    def compute_score(self, terms: np.ndarray) -> np.ndarray:
        """Compute the score (B, d * k, 1) of the coefficients of `terms` (B, d, n)."""
        score = terms @ self.residuals.mT
        return score.reshape(len(score), -1, 1)

    def compute_information(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Compute the information block (B, d * k, c * k) of terms (B, d, n) and (B, c, n)."""
        (_, k, n), d, c = self.residuals.shape, left.shape[1], right.shape[1]
        weighted = self.multiply_by_hessian(right)
        products = left @ weighted.reshape(len(weighted), c * k * k, n).mT
        products = products.reshape(len(products), d, c, k, k).swapaxes(2, 3)
        return products.reshape(len(products), d * k, c * k)


class Likelihood:
    """Base class of the losses of a fully labelled outcome; see `make_likelihood`."""

    has_intercept = True

    def __init__(self, outcome: Outcome, link: Link, dtype: type) -> None:
        self.link = link
        self.n_outputs = outcome.n_outputs
        if outcome.kind == "multiclass":
            targets = outcome.values == np.arange(self.n_outputs)[:, None]
        else:
            targets = (outcome.values[None] - self.link.mean) / self.link.scale
        self.targets = targets.astype(dtype)

    def compute_loss(self, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Compute each model's weighted sum of losses, of shape (n_models,)."""
        return -self.compute_taylor_expansion(scores, weights).log_likelihood

    def compute_derivatives(
        self, scores: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compute the gradient and a diagonal upper bound on the Hessian, shaped like `scores`."""
        raise NotImplementedError

    def compute_taylor_expansion(
        self, scores: np.ndarray, weights: np.ndarray
    ) -> LikelihoodDerivatives:
        """Compute the log-likelihood with its exact derivatives, for Newton's method."""
        raise NotImplementedError

    def compute_null_intercepts(self, weights: np.ndarray) -> np.ndarray:
        """Compute the intercepts of the null models, of shape (n_models, n_outputs)."""
        weight_sums = weights.sum(axis=1, keepdims=True)
        target_means = weights @ self.targets.T / weight_sums
        return self.link.to_scores(target_means, MIN_CLASS_COUNT / weight_sums.max())

    def compute_null_scores(self, weights: np.ndarray) -> np.ndarray:
        """Compute the scores of the null models: their intercepts, repeated for each subject."""
        intercepts = self.compute_null_intercepts(weights).astype(np.float32)
        return np.repeat(intercepts[..., None], weights.shape[1], axis=2)

    def compute_mean_loss(self, scores: np.ndarray) -> np.ndarray:
        """Compute each model's unweighted mean loss, of shape (n_models,)."""
        n_subjects = scores.shape[-1]
        return self.compute_loss(scores.astype(np.float64), np.ones((1, n_subjects))) / n_subjects


class GaussianLikelihood(Likelihood):
    """Half the squared error of the outcome, on the scale of the link."""

    def compute_derivatives(
        self, scores: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compute the gradient and the exact Hessian diagonal."""
        return weights[:, None] * (scores - self.targets), weights[:, None] * np.ones_like(scores)

    def compute_taylor_expansion(
        self, scores: np.ndarray, weights: np.ndarray
    ) -> LikelihoodDerivatives:
        """Compute the unit-variance log-likelihood, -RSS / 2, and its derivatives."""
        errors = self.targets - scores
        residuals = weights[:, None] * errors
        return LikelihoodDerivatives(
            -0.5 * np.einsum("bkn,bkn->b", residuals, errors),
            residuals,
            lambda terms: (terms * weights[:, None])[:, :, None, None],
        )


class CategoricalLikelihood(Likelihood):
    """The cross-entropy of one logit (binary) or of one softmax score per class (multiclass)."""

    def compute_loss(self, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Compute the weighted sum of cross-entropies."""
        log_odds = scores if self.n_outputs == 1 else scores[:, 1:] - scores[:, :1]
        return super().compute_loss(log_odds, weights)

    def compute_derivatives(
        self, scores: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compute the gradient and the Hessian diagonal, doubled to a bound if multiclass."""
        weights, is_binary = weights[:, None], self.n_outputs == 1
        # The tanh form equals expit, but is vectorized by NumPy.
        probability = 0.5 + 0.5 * np.tanh(0.5 * scores) if is_binary else softmax(scores, axis=1)
        hessian = (1 if is_binary else 2) * weights * probability * (1 - probability)
        return weights * (probability - self.targets), hessian

    def compute_taylor_expansion(
        self, scores: np.ndarray, weights: np.ndarray
    ) -> LikelihoodDerivatives:
        """Expand in `scores`, the log odds of the other classes against the first."""
        indicators = self.targets[-scores.shape[1] :]
        scores = np.minimum(scores, MAX_LOG_ODDS, dtype=np.float64)
        odds = np.exp(scores)
        normalizer = 1 + odds.sum(axis=1)
        probabilities = odds / normalizer[:, None]
        expected, identity = weights[:, None] * probabilities, np.eye(len(indicators))
        hessian = expected[:, :, None] * (identity[..., None] - probabilities[:, None])
        return LikelihoodDerivatives(
            (weights * ((indicators * scores).sum(axis=1) - np.log(normalizer))).sum(axis=1),
            weights[:, None] * indicators - expected,
            lambda terms: terms[:, :, None, None] * hessian[:, None],
        )


class CoxLikelihood(Likelihood):
    """The Cox partial likelihood, with Breslow's method for ties."""

    has_intercept = False

    def __init__(self, outcome: Outcome, link: Link, dtype: type) -> None:
        super().__init__(outcome, link, dtype)
        self.targets = np.asarray(outcome.events, dtype)[None]
        self._risk_sets = RiskSets(outcome.values)

    def compute_derivatives(
        self, scores: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compute the gradient and the expected event counts, which bound the Hessian."""
        *_, events, expected = self._compute_risks(scores, weights)
        expected = expected.astype(scores.dtype)
        return expected - events, expected

    def compute_taylor_expansion(
        self, scores: np.ndarray, weights: np.ndarray
    ) -> LikelihoodDerivatives:
        """Compute the partial log-likelihood with its gradient and its dense Hessian."""
        shifted, risks, at_risk, events, expected = self._compute_risks(scores, weights)

        def multiply_by_hessian(terms: np.ndarray) -> np.ndarray:
            risk_set_means = self._risk_sets.sum_at_risk(risks * terms) / at_risk
            cumulative_means = self._risk_sets.sum_past(events / at_risk * risk_set_means)
            return (expected * terms - risks * cumulative_means)[:, :, None, None]

        log_likelihood = (events * (shifted - np.log(at_risk))).sum(axis=(1, 2))
        return LikelihoodDerivatives(log_likelihood, events - expected, multiply_by_hessian)

    def compute_null_intercepts(self, weights: np.ndarray) -> np.ndarray:
        """Return zeros, since the partial likelihood has no intercept."""
        return np.zeros((len(weights), 1))

    def _compute_risks(self, scores: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
        """Compute shifted scores, relative risks, risk set sums, observed and expected events."""
        shifted = (scores - scores.max(axis=2, keepdims=True)).astype(np.float64, copy=False)
        risks, events = weights[:, None] * np.exp(shifted), (weights * self.targets)[:, None]
        at_risk = np.maximum(self._risk_sets.sum_at_risk(risks), MIN_RISK_SUM)
        return shifted, risks, at_risk, events, risks * self._risk_sets.sum_past(events / at_risk)


def make_likelihood(
    outcome: Outcome, link: Link | None = None, dtype: type = np.float32
) -> Likelihood:
    """Create the loss for `outcome`.

    Parameters
    ----------
    outcome : Outcome
        A fully labelled outcome.
    link : Link, optional
        By default it is fitted to `outcome`, which standardizes a continuous one.
    dtype : type, default=numpy.float32
        The precision of the targets.
    """
    likelihood_types = {
        "binary": CategoricalLikelihood,
        "multiclass": CategoricalLikelihood,
        "continuous": GaussianLikelihood,
        "survival": CoxLikelihood,
    }
    return likelihood_types[outcome.kind](outcome, link or Link.fit(outcome), dtype)
