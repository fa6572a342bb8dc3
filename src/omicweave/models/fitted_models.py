"""Fitted models of a design matrix. They store coefficients and splits, but no subject data."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from omicweave.core.storable import Storable
from omicweave.models.trees.ensemble import TreeEnsemble
from omicweave.preprocessing.robust_scaling import TanhScaler
from omicweave.stats.likelihoods import Link

MIN_FOREST_PREDICTION = 0.005
"""Lower bound on a forest's probability or relative hazard, so that its score is finite."""


class FittedModel(Protocol):
    """Protocol of models whose input has shape (n_columns, n_subjects)."""

    def decision_function(self, design_transposed: np.ndarray) -> np.ndarray:
        """Compute scores on the link scale, of shape (n_outputs, n_subjects)."""

    def compute_contributions(self, design_transposed: np.ndarray) -> np.ndarray:
        """Compute attributions of shape (n_outputs, n_columns, n_subjects).

        Their sum over columns equals the scores up to a constant.
        """


@dataclass(frozen=True, eq=False)
class LinearModel(Storable):
    """Linear predictor with one intercept per output."""

    coefficients: np.ndarray
    """Shape (n_outputs, n_columns)."""
    intercepts: np.ndarray

    def decision_function(self, design_transposed: np.ndarray) -> np.ndarray:
        """Compute the linear predictor; in float32, rounding would depend on the other subjects."""
        products = np.einsum("kp,pn->kn", self.coefficients, design_transposed, dtype=np.float64)
        return products + self.intercepts[:, None]

    def compute_contributions(self, design_transposed: np.ndarray) -> np.ndarray:
        """Multiply each column by its coefficient."""
        return self.coefficients.astype(np.float32)[..., None] * design_transposed


@dataclass(frozen=True, eq=False)
class TransformedModel(Storable):
    """Model whose input is first transformed by `scaler`."""

    scaler: TanhScaler
    model: FittedModel

    def decision_function(self, design_transposed: np.ndarray) -> np.ndarray:
        """Compute the scores of the scaled input."""
        return self.model.decision_function(self.scaler.transform(design_transposed))

    def compute_contributions(self, design_transposed: np.ndarray) -> np.ndarray:
        """Compute the contributions of the scaled input."""
        return self.model.compute_contributions(self.scaler.transform(design_transposed))


@dataclass(frozen=True, eq=False)
class BoostedModel(Storable):
    """Sum of gradient-boosted trees and one intercept per output."""

    trees: TreeEnsemble
    intercepts: np.ndarray

    def decision_function(self, design_transposed: np.ndarray) -> np.ndarray:
        """Add the intercepts to the sum of the trees."""
        return self.trees.predict(design_transposed) + self.intercepts[:, None]

    def compute_contributions(self, design_transposed: np.ndarray) -> np.ndarray:
        """Compute the decision path contributions of the trees."""
        return self.trees.compute_contributions(design_transposed)


@dataclass(frozen=True, eq=False)
class ForestModel(Storable):
    """Forest that averages probabilities, standardized values or relative hazards."""

    trees: TreeEnsemble
    link: Link

    def decision_function(self, design_transposed: np.ndarray) -> np.ndarray:
        """Apply the link function to the forest's mean prediction."""
        return self._apply_link(self.trees.predict(design_transposed))

    def compute_contributions(self, design_transposed: np.ndarray) -> np.ndarray:
        """Compute decision path contributions, rescaled to be additive on the link scale."""
        contributions = self.trees.compute_contributions(design_transposed)
        baseline = self.trees.base_values[:, None]
        deltas = contributions.sum(axis=1)
        change = self._apply_link(baseline + deltas) - self._apply_link(baseline)
        scales = np.divide(change, deltas, out=np.ones_like(change), where=np.abs(deltas) > 1e-5)
        return contributions * scales.astype(np.float32)[:, None]

    def _apply_link(self, predictions: np.ndarray) -> np.ndarray:
        if self.link.kind == "continuous":
            return predictions
        if self.link.kind == "survival":
            return np.log(np.maximum(predictions, MIN_FOREST_PREDICTION))
        return self.link.to_scores(predictions.T, MIN_FOREST_PREDICTION).T


@dataclass(frozen=True, eq=False)
class AdditiveModel(Storable):
    """Weighted sum of models, as (weight, model) `terms`, and one intercept per output."""

    terms: list[tuple[float, FittedModel]]
    intercepts: np.ndarray

    @classmethod
    def from_terms(cls, terms: list[tuple[float, FittedModel]], intercepts: np.ndarray) -> Self:
        """Build a simplified model equivalent to the weighted sum of `terms` plus `intercepts`.

        Nested sums are flattened, zero-weight terms dropped, linear terms merged, and terms that
        use the same scaler grouped so that it is applied once.
        """
        terms_by_scaler: dict[TanhScaler, list[tuple[float, FittedModel]]] = defaultdict(list)
        linear_terms: list[tuple[float, LinearModel]] = []
        merged_terms: list[tuple[float, FittedModel]] = []
        pending_terms = terms[::-1]
        while pending_terms:
            weight, model = pending_terms.pop()
            if isinstance(model, AdditiveModel):
                intercepts = intercepts + weight * model.intercepts
                pending_terms += [(weight * factor, term) for factor, term in model.terms]
            elif isinstance(model, LinearModel):
                linear_terms.append((weight, model))
            elif weight and isinstance(model, TransformedModel):
                terms_by_scaler[model.scaler].append((weight, model.model))
            elif weight:
                merged_terms.append((weight, model))
        for scaler, inner_terms in terms_by_scaler.items():
            inner_model = cls.from_terms(inner_terms, np.zeros_like(intercepts))
            merged_terms.append((1.0, TransformedModel(scaler, inner_model)))
        if linear_terms:
            merged = LinearModel(
                np.sum([weight * term.coefficients for weight, term in linear_terms], axis=0),
                np.sum([weight * term.intercepts for weight, term in linear_terms], axis=0),
            )
            merged_terms.append((1.0, merged))
        return cls(merged_terms, intercepts)

    def decision_function(self, design_transposed: np.ndarray) -> np.ndarray:
        """Compute the weighted sum of the terms' scores and the intercepts."""
        constant = np.repeat(self.intercepts[:, None], design_transposed.shape[1], axis=1)
        scores = (w * model.decision_function(design_transposed) for w, model in self.terms)
        return sum(scores, constant)

    def compute_contributions(self, design_transposed: np.ndarray) -> np.ndarray:
        """Compute the weighted sum of the terms' contributions."""
        weighted_sum = np.zeros((len(self.intercepts), *design_transposed.shape), np.float32)
        for weight, model in self.terms:
            weighted_sum += weight * model.compute_contributions(design_transposed)
        return weighted_sum
