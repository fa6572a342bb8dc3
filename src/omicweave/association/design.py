"""Preprocessing of a training set, shared by all association methods."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from omicweave.association.alternating_solver import compute_initial_residuals
from omicweave.association.genotypes import StandardizedGenotypes
from omicweave.association.initialization import initialize_variates
from omicweave.association.regression import FeatureMatrix
from omicweave.association.views import MultiviewData, PhenotypeBlock
from omicweave.core.cohort import Cohort
from omicweave.core.device import get_torch_device
from omicweave.core.errors import UserError
from omicweave.core.formatting import format_examples
from omicweave.core.layer import Layer
from omicweave.core.splitting import make_inner_splits
from omicweave.parameters.macbxdp import MACBxDPParameters
from omicweave.preprocessing.scaling import LayerScaler
from omicweave.preprocessing.schema import CohortSchema
from omicweave.stats.disclosure import winsorize_outcome
from omicweave.stats.ranking import get_top_k_indices

MIN_TRAINING_SUBJECTS = 15
"""Minimum number of subjects of a block, in addition to one per covariate or exposure term."""
INTERACTION_CANDIDATE_FRACTION = 0.3


class InsufficientDataError(UserError):
    """The cohort lacks the layers or subjects that the association methods require."""


def get_phenotype_layers(cohort: Cohort, parameters: MACBxDPParameters) -> dict[str, Layer]:
    """Return the layers that serve as phenotype blocks, in the order of `cohort`.

    Raises
    ------
    UserError
        If `parameters.blocks` or `parameters.block_penalty_of` names an ineligible layer.
    """
    eligible = cohort.get_layers_by_role("gene", "protein", "phenotype")
    for key in ("blocks", "block_penalty_of"):
        if unknown := sorted(set(getattr(parameters, key) or ()) - set(eligible)):
            raise UserError(
                f"parameters.yml: macbxdp.{key}: expected names of phenotype blocks "
                f"({format_examples(eligible, 20) or 'none'}), got {format_examples(unknown)}."
            )
    return {name: eligible[name] for name in eligible if name in (parameters.blocks or eligible)}


def get_usable_subject_mask(cohort: Cohort, parameters: MACBxDPParameters) -> np.ndarray:
    """Return the mask of the subjects with variants and at least one block.

    Raises
    ------
    InsufficientDataError
        If `cohort` has no variant layer or no block.
    """
    variants = cohort.get_layers_by_role("variant")
    blocks = get_phenotype_layers(cohort, parameters)
    if not variants:
        raise InsufficientDataError("Sparse CCA requires at least 1 variant layer, got 0.")
    if not blocks:
        raise InsufficientDataError("Sparse CCA requires at least 1 phenotype block, got 0.")
    has_variants = np.any([layer.observed_mask for layer in variants.values()], axis=0)
    has_block = np.any([layer.observed_mask for layer in blocks.values()], axis=0)
    return has_variants & has_block


class AssociationDesign:
    """Standardized and screened training data.

    The covariates and the main effects of the exposures are projected out of both the variants and
    the blocks.

    Parameters
    ----------
    cohort : Cohort
        Training cohort. Subjects without variants or without any block are dropped.
    parameters : MACBxDPParameters
        Supplies the blocks, the number of candidates, the chunk size and the inner folds.
    seed : int
        Random seed of the inner folds.
    device : str
        PyTorch device of the genotype products.
    is_final : bool, default=False
        Whether the fit may be published, in which case a continuous outcome is winsorized.

    Attributes
    ----------
    schema : CohortSchema
        Has no layers; each model adds those of its selected features.
    needs_perturbation : bool
        Whether disclosure control must add noise: some subject is dropped or unlabelled.
    genotypes : StandardizedGenotypes
        All variants.
    candidate_indices : ndarray of shape (n_candidates,)
        Sorted indices of the variants that passed screening.
    views : MultiviewData
        Data of the candidate variants and the blocks.

    Raises
    ------
    InsufficientDataError
        If there is no variant layer, or no non-constant block with enough subjects.
    """

    def __init__(
        self,
        cohort: Cohort,
        parameters: MACBxDPParameters,
        seed: int,
        device: str,
        is_final: bool = False,
    ) -> None:
        usable_mask = get_usable_subject_mask(cohort, parameters)
        is_labelled = cohort.outcome is None or cohort.outcome.labelled_mask.all()
        self.needs_perturbation = not (usable_mask.all() and is_labelled)
        cohort = cohort.take(usable_mask)
        self.cohort = cohort = winsorize_outcome(cohort) if is_final else cohort
        self.parameters, self.seed = parameters, seed
        self.schema = CohortSchema.fit(replace(cohort, layers={}), cohort)

        self.adjustments, self.exposures = self.schema.encode_adjustments(cohort)

        self.scalers: dict[str, LayerScaler] = {}
        self.blocks: list[PhenotypeBlock] = []
        min_subjects = MIN_TRAINING_SUBJECTS + self.adjustments.shape[1]
        for name, layer in get_phenotype_layers(cohort, parameters).items():
            subjects = np.flatnonzero(layer.observed_mask)
            if len(subjects) < min_subjects:
                continue
            scaler = LayerScaler.fit(layer, self.adjustments)
            if len(scaler.features):
                values = scaler.transform(layer.take(subjects), self.adjustments[subjects])
                features = FeatureMatrix.from_unlinked_features(values)
                self.blocks.append(PhenotypeBlock(name, subjects, features))
                self.scalers[name] = scaler
        if not self.blocks:
            raise InsufficientDataError(
                f"Sparse CCA requires a non-constant block observed in at least {min_subjects} "
                "training subjects with genotypes, got 0 such blocks."
            )

        layers = list(cohort.get_layers_by_role("variant").values())
        self.genotypes = StandardizedGenotypes(
            layers, self.adjustments, get_torch_device(device), parameters.chunk
        )
        self.initial_variates = initialize_variates(
            self.genotypes, self.blocks, cohort.outcome, len(cohort)
        )
        self.candidate_indices = self._screen_variants([np.arange(len(cohort))])[0]
        self.views = self.build_views(self.candidate_indices)

    def build_views(self, variant_indices: np.ndarray) -> MultiviewData:
        """Build the views for the sorted `variant_indices`."""
        genotypes = self.genotypes.read_columns(variant_indices)
        return MultiviewData(
            genotypes, self.exposures, self.blocks, self.cohort.outcome, self.initial_variates
        )

    @cached_property
    def inner_folds(self) -> list[tuple[MultiviewData, MultiviewData]]:
        """Training and validation views of each inner fold, screened on its training subjects."""
        splits = make_inner_splits(self.cohort, self.parameters.inner_folds, self.seed)
        screened_indices = self._screen_variants([train for train, _ in splits])
        folds = []
        for (train, validation), indices in zip(splits, screened_indices, strict=True):
            views = replace(self.views, variants=self.genotypes.read_columns(indices))
            folds.append((views.select_subjects(train), views.select_subjects(validation)))
        return folds

    def _screen_variants(self, subsets: list[np.ndarray]) -> list[np.ndarray]:
        """Select the variants with the largest initial gradients in each subset of subjects."""
        candidate_count, n_blocks = self.parameters.candidates, len(self.blocks)
        if len(self.genotypes) <= candidate_count:
            return [np.arange(len(self.genotypes))] * len(subsets)
        n_columns = n_blocks + self.exposures.shape[1]
        subset_residuals = np.zeros((len(subsets), len(self.cohort), n_columns))
        for residuals, subjects in zip(subset_residuals, subsets, strict=True):
            variates = self.initial_variates[subjects]
            residuals[subjects] = compute_initial_residuals(variates, self.exposures[subjects])
        screened_indices = []
        gradients = self.genotypes.multiply_transposed(np.hstack(list(subset_residuals)))
        for gradient in np.hsplit(gradients, len(subsets)):
            main_gradient, pair_gradient = np.hsplit(gradient, [n_blocks])
            squared_norms = np.einsum("jf,jf->j", main_gradient, main_gradient)
            if pair_gradient.size:
                reserved_count = int(INTERACTION_CANDIDATE_FRACTION * candidate_count)
                reserved = get_top_k_indices(np.abs(pair_gradient).max(axis=1), reserved_count)
                squared_norms[reserved] = np.inf
            screened_indices.append(np.sort(get_top_k_indices(squared_norms, candidate_count)))
        return screened_indices
