"""Initialization of the phenotype variates, which determines the solver's local optimum."""

import numpy as np
from scipy.stats import chi2
from sklearn.utils.extmath import randomized_svd

from omicweave.association.genotypes import StandardizedGenotypes
from omicweave.association.prediction_losses import standardize_outcome
from omicweave.association.views import PhenotypeBlock
from omicweave.core.cohort import Outcome

COMPONENT_COUNT = 10
SHARED_DIRECTION_COUNT = 2


def initialize_variates(
    genotypes: StandardizedGenotypes,
    blocks: list[PhenotypeBlock],
    outcome: Outcome | None,
    n_subjects: int,
) -> np.ndarray:
    """Select the direction in each block's principal subspace that the variants explain best.

    The candidates are the directions shared by the blocks and the outcome, the projection of the
    outcome, each principal component, and the direction of the most associated variant. The first
    candidate is used unless another exceeds it by a margin. Interactions are not used, so the
    result is a valid response for interaction tests.

    Parameters
    ----------
    genotypes : StandardizedGenotypes
        All variants.
    blocks : list of PhenotypeBlock
        Standardized blocks.
    outcome : Outcome or None
        Outcome of the subjects, if there is one.
    n_subjects : int
        Number of subjects, including those with missing blocks.

    Returns
    -------
    variates : ndarray of shape (n_subjects, n_blocks)
        Zero where the block is missing.
    """
    components = [_compute_components(block, n_subjects) for block in blocks]
    split_indices = np.cumsum([basis.shape[1] for basis in components])[:-1]
    all_components = np.hstack(components)
    target = standardize_outcome(outcome)[:, None] if outcome else np.empty((n_subjects, 0))
    references = target
    if len(blocks) > 1:
        joint_basis = np.hstack([all_components, target / np.sqrt(n_subjects)])
        eigenvectors = np.linalg.eigh(joint_basis.T @ joint_basis)[1]
        shared_directions = joint_basis @ eigenvectors[:, : -SHARED_DIRECTION_COUNT - 1 : -1]
        references = np.hstack([shared_directions, target])

    variates = np.zeros((n_subjects, len(blocks)))
    z_scores = np.hsplit(genotypes.multiply_transposed(all_components), split_indices)
    for index, (block, basis, scores) in enumerate(zip(blocks, components, z_scores, strict=True)):
        candidates = np.hstack([basis.T @ references, np.eye(basis.shape[1])])
        direction = _select_direction(scores, candidates)
        variates[:, index] = basis @ direction * np.sqrt(len(block.subject_indices))
    return variates * _compute_aligning_signs(np.hstack([target, variates]))[target.shape[1] :]


def _select_direction(z_scores: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return the direction along which the variants' z² most exceed their null expectation."""
    n_variants, n_components = z_scores.shape
    norms = np.linalg.norm(directions, axis=0)
    directions = directions[:, norms > 1e-6] / norms[norms > 1e-6]
    chi_squared = (z_scores @ directions.astype(np.float32)) ** 2
    criterion = np.maximum(chi_squared - 1.5 * np.log(n_variants), 0).sum(axis=0)
    criterion[0] += 2 * np.log(n_variants)
    squared_norms = np.einsum("jk,jk->j", z_scores, z_scores)
    if squared_norms.max() - chi2.isf(1 / n_variants, n_components) > criterion.max():
        return z_scores[squared_norms.argmax()] / np.sqrt(squared_norms.max())
    return directions[:, criterion.argmax()]


def _compute_components(block: PhenotypeBlock, n_subjects: int) -> np.ndarray:
    """Return orthonormal principal component scores, which are zero where the block is missing."""
    values = block.features.values
    component_count = min(COMPONENT_COUNT, *values.shape)
    scores, singular_values, _ = randomized_svd(values, component_count, n_iter=2, random_state=0)
    keep_mask = singular_values > 1e-3 * singular_values[0]
    components = np.zeros((n_subjects, keep_mask.sum()))
    components[block.subject_indices] = scores[:, keep_mask]
    return components


def _compute_aligning_signs(variates: np.ndarray) -> np.ndarray:
    """Return signs that align the columns with the first, as all blocks share one G x E term."""
    eigenvector = np.linalg.eigh(variates.T @ variates)[1][:, -1]
    return np.where(eigenvector * eigenvector[0] < 0, -1.0, 1.0)
