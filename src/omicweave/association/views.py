"""Inputs and outputs of the sparse CCA solvers, and weighted statistics of their variates."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from omicweave.association.regression import FeatureMatrix, SparseCoefficients
from omicweave.core.cohort import Outcome


@dataclass(frozen=True)
class PhenotypeBlock:
    """One phenotype layer, restricted to the subjects in which it is observed.

    Attributes
    ----------
    name : str
        Layer name.
    subject_indices : ndarray of shape (n_observed,)
        Sorted indices of the observed subjects.
    features : FeatureMatrix
        Standardized values of the observed subjects.
    """

    name: str
    subject_indices: np.ndarray
    features: FeatureMatrix

    def select_subjects(self, indices: np.ndarray) -> Self:
        """Restrict the block to the sorted subject `indices`, and renumber its subjects."""
        rows = np.flatnonzero(np.isin(self.subject_indices, indices))
        subjects = np.searchsorted(indices, self.subject_indices[rows])
        return replace(self, subject_indices=subjects, features=self.features.select_subjects(rows))


@dataclass(frozen=True)
class MultiviewData:
    """Genotype and phenotype views on which a sparse CCA solver is fitted.

    Attributes
    ----------
    variants : FeatureMatrix
        Standardized candidate variants.
    exposures : ndarray of shape (n_subjects, n_exposure_terms)
        Encoded exposures.
    blocks : list of PhenotypeBlock
        Phenotype views.
    outcome : Outcome or None
        Target of the prediction loss.
    initial_variates : ndarray of shape (n_subjects, n_blocks)
        Initial phenotype variates.
    """

    variants: FeatureMatrix
    exposures: np.ndarray
    blocks: list[PhenotypeBlock]
    outcome: Outcome | None
    initial_variates: np.ndarray

    @property
    def observed_mask(self) -> np.ndarray:
        """Mask of the observed blocks, with shape (n_subjects, n_blocks)."""
        return get_observed_mask(self.blocks, len(self.initial_variates))

    def select_subjects(self, indices: np.ndarray) -> Self:
        """Restrict all views to the sorted subject `indices`."""
        return type(self)(
            self.variants.select_subjects(indices),
            self.exposures[indices],
            [block.select_subjects(indices) for block in self.blocks],
            self.outcome and self.outcome.take(indices),
            self.initial_variates[indices],
        )

    def compute_variates(self, solution: CCASolution) -> tuple[np.ndarray, np.ndarray]:
        """Return the genetic and phenotype variates, each of shape (n_subjects, n_blocks).

        The phenotype variate is NaN where the block is missing.
        """
        genetic = solution.genetic_coefficients
        main, interaction = genetic.compute_variates(self.variants.values, self.exposures)
        phenotype = np.full(self.initial_variates.shape, np.nan)
        for block_index, block in enumerate(self.blocks):
            coefficients = solution.block_coefficients[block_index]
            values = block.features.values[:, coefficients.feature_indices]
            weights = coefficients.main_effects[:, 0].astype(np.float32)
            phenotype[block.subject_indices, block_index] = values @ weights
        return main + interaction[:, None], phenotype


@dataclass(frozen=True)
class PenaltyHyperparameters:
    """One point of the hyperparameter grid.

    `scad` replaces the lasso by SCAD. Each other field is one value of the field of the same name
    in `MACBxDPParameters`.
    """

    variant_penalty: float
    block_penalty: float
    interaction_penalty: float = 1.0
    decorrelation: float = 0.0
    prediction_weight: float = 0.0
    scad: bool = False


@dataclass(frozen=True)
class CCASolution:
    """Coefficients and convergence history of a sparse CCA fit.

    Attributes
    ----------
    genetic_coefficients : SparseCoefficients
        Main and interaction effects of the variants.
    block_coefficients : list of SparseCoefficients
        Canonical weights of each block.
    converged : bool
        Whether the last sweep met the tolerance.
    sweep_changes : list of float
        Largest RMS change of a variate in each sweep.
    objective_values : list of float
        Objective after each sweep; empty for the baselines.
    subject_weights : ndarray of shape (n_subjects,) or None
        Decorrelation weights; None for the baselines.
    """

    genetic_coefficients: SparseCoefficients
    block_coefficients: list[SparseCoefficients]
    converged: bool
    sweep_changes: list[float]
    objective_values: list[float] = field(default_factory=list)
    subject_weights: np.ndarray | None = None

    @property
    def is_empty(self) -> bool:
        """Whether no block has a nonzero canonical weight."""
        return not any(len(block.feature_indices) for block in self.block_coefficients)

    def prepend_history(self, previous: Self) -> Self:
        """Return a copy whose convergence history starts with that of `previous`."""
        changes = previous.sweep_changes + self.sweep_changes
        objectives = previous.objective_values + self.objective_values
        return replace(self, sweep_changes=changes, objective_values=objectives)


def get_observed_mask(blocks: list[PhenotypeBlock], n_subjects: int) -> np.ndarray:
    """Return the mask of the observed blocks, with shape (n_subjects, n_blocks)."""
    observed_mask = np.zeros((n_subjects, len(blocks)), bool)
    for block_index, block in enumerate(blocks):
        observed_mask[block.subject_indices, block_index] = True
    return observed_mask


def normalize_weights(weights: np.ndarray) -> np.ndarray:
    """Scale each column to sum to 1. A zero column is unchanged."""
    return weights / np.maximum(weights.sum(axis=0), 1e-12)


def compute_root_mean_square(variates: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute each column's root mean square under `weights`, whose columns sum to 1."""
    return np.sqrt(np.einsum("if,if,if->f", weights, variates, variates))


def normalize_variates(variates: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Scale each column to a mean square of 1 under `weights`, whose columns sum to 1."""
    return variates / np.maximum(compute_root_mean_square(variates, weights), 1e-12)


def compute_canonical_correlations(genetic: np.ndarray, phenotype: np.ndarray) -> np.ndarray:
    """Compute the canonical correlation coefficient (CCC) of each block.

    Parameters
    ----------
    genetic, phenotype : ndarray of shape (n_subjects, n_blocks)
        Variates. A subject with NaN in either is excluded from that block.

    Returns
    -------
    correlations : ndarray of shape (n_blocks,)
        Signed Pearson correlations; 0 for a constant variate.
    """
    weights = normalize_weights(~np.isnan(phenotype) & ~np.isnan(genetic))
    imputed = [np.nan_to_num(values).astype(float) for values in (genetic, phenotype)]
    x_scores, y_scores = (values - np.sum(weights * values, axis=0) for values in imputed)
    std = compute_root_mean_square(x_scores, weights) * compute_root_mean_square(y_scores, weights)
    return np.sum(weights * x_scores * y_scores, axis=0) / np.where(std > 1e-12, std, np.inf)
