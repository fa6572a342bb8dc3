"""Fitted association model, which stores no subject-level data and transforms new subjects."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from omicweave.association.design import AssociationDesign
from omicweave.association.views import (
    CCASolution,
    MultiviewData,
    compute_root_mean_square,
    normalize_weights,
)
from omicweave.core.cohort import Cohort
from omicweave.core.storable import Storable
from omicweave.preprocessing.perturbation import perturb_statistics
from omicweave.preprocessing.scaling import LayerScaler
from omicweave.preprocessing.schema import CohortSchema, LayerSchema
from omicweave.stats.disclosure import get_withholding_reason


@dataclass(frozen=True, eq=False)
class AssociationModel(Storable):
    """Nonzero coefficients of a sparse CCA fit, with their preprocessing.

    The rows of each coefficient array follow the features of the layer's scaler.

    Attributes
    ----------
    schema_ : CohortSchema
        Encoders, and the selected features of each layer.
    scalers : dict of str to LayerScaler
        Scaler of each layer with a nonzero coefficient.
    blocks : list of str
        Names of the phenotype blocks.
    main_effects : dict of str to ndarray of shape (n_features, n_blocks)
        Main-effect canonical weights of each variant layer.
    interaction_effects : dict of str to ndarray of shape (n_features, n_exposure_terms)
        G x E canonical weights of each variant layer.
    loadings : dict of str to ndarray of shape (n_features,)
        Canonical weights (not structure correlations) of each block with a nonzero variate.
    interaction_mean : float
        Training mean of the interaction term.
    genetic_scale : ndarray of shape (n_blocks,)
        Training root mean square of each genetic variate.
    withholding_reason_ : str or None
        Why the model must not be published, or None if it may be.
    """

    schema_: CohortSchema
    scalers: dict[str, LayerScaler]
    blocks: list[str]
    main_effects: dict[str, np.ndarray]
    interaction_effects: dict[str, np.ndarray]
    loadings: dict[str, np.ndarray]
    interaction_mean: float
    genetic_scale: np.ndarray
    withholding_reason_: str | None = None

    @classmethod
    def from_solution(
        cls,
        design: AssociationDesign,
        variants: np.ndarray,
        views: MultiviewData,
        solution: CCASolution,
    ) -> Self:
        """Create the model of a solution.

        Parameters
        ----------
        design : AssociationDesign
            Training data.
        variants : ndarray of shape (n_candidates,)
            Sorted indices into `design.genotypes` of the columns of `views.variants`.
        views : MultiviewData
            Input of the solver.
        solution : CCASolution
            Output of the solver.

        Returns
        -------
        model : AssociationModel
            Model of the features with nonzero coefficients.
        """
        effects, cohort = solution.genetic_coefficients, design.cohort
        selected = np.union1d(effects.feature_indices, effects.interaction_feature_indices)
        main_weights = np.zeros((len(selected), len(views.blocks)))
        main_weights[np.searchsorted(selected, effects.feature_indices)] = effects.main_effects
        gxe_weights = np.zeros((len(selected), views.exposures.shape[1]))
        gxe_rows = np.searchsorted(selected, effects.interaction_feature_indices)
        gxe_weights[gxe_rows, effects.interaction_exposure_indices] = effects.interaction_effects

        layers, scalers, main, interactions, loadings = {}, {}, {}, {}, {}
        layer_indices = design.genotypes.iter_layer_indices(variants[selected])
        variant_layers = cohort.get_layers_by_role("variant")
        for name, (layer, features, rows) in zip(variant_layers, layer_indices, strict=True):
            if len(features):
                layers[name] = layer = layer.select_features(features)
                scaler = LayerScaler.fit(layer, design.adjustments)
                imputed_scale = scaler.transform(layer, design.adjustments).std(axis=0)
                scalers[name] = replace(scaler, scale=scaler.scale * imputed_scale)
                indices = layer.features.index.get_indexer(scaler.features)
                main[name] = main_weights[rows][indices]
                interactions[name] = gxe_weights[rows][indices]
        for block, weights in zip(views.blocks, solution.block_coefficients, strict=True):
            if len(indices := weights.feature_indices):
                layer, block_scaler = cohort.layers[block.name], design.scalers[block.name]
                scalers[block.name] = scaler = block_scaler.select_features(indices)
                features = layer.features.index.get_indexer(scaler.features)
                layers[block.name] = layer.select_features(features)
                loadings[block.name] = weights.main_effects[:, 0].astype(float)

        additive, interaction = effects.compute_variates(views.variants.values, views.exposures)
        gxe_mean = float(interaction.mean())
        genetic = additive + (interaction - gxe_mean)[:, None]
        scale = compute_root_mean_square(genetic, normalize_weights(views.observed_mask))
        layer_schemas = {name: LayerSchema.fit(layers[name]) for name in sorted(layers)}
        schema = replace(design.schema, layers=layer_schemas)
        block_names = [block.name for block in views.blocks]
        scale = np.where(scale, scale, 1)
        return cls(schema, scalers, block_names, main, interactions, loadings, gxe_mean, scale)

    def apply_disclosure_control(self, design: AssociationDesign) -> Self:
        """Return the model to publish; perturbed if `design.needs_perturbation`."""
        model = replace(self, withholding_reason_=get_withholding_reason(design.cohort))
        if not design.needs_perturbation:
            return model
        return perturb_statistics(model, self.schema_, design.cohort, adjusts_for_exposures=True)

    def standardize_inputs(self, cohort: Cohort) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Standardize the model's inputs for `cohort`, imputing missing values with 0.

        Returns
        -------
        values : dict of str to ndarray of shape (n_subjects, n_features)
            Selected features of each layer.
        exposures : ndarray of shape (n_subjects, n_exposure_terms)
            Encoded exposures.
        """
        adjustments, exposures = self.schema_.encode_adjustments(cohort)
        values = {
            name: scaler.transform(cohort.layers.get(name), adjustments)
            for name, scaler in self.scalers.items()
        }
        return values, exposures

    def compute_variates(self, cohort: Cohort) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Compute the canonical variates of `cohort`; NaN where a subject's input is missing.

        Returns
        -------
        main, interaction : ndarray of shape (n_subjects, n_blocks)
            Main-effect and interaction terms, whose sum is the genetic variate.
        phenotype : ndarray of shape (n_subjects, n_blocks)
            Phenotype variates.
        """
        values, exposures = self.standardize_inputs(cohort)
        main, phenotype = np.zeros((2, len(cohort), len(self.blocks)))
        interaction = np.full((len(cohort), 1), -self.interaction_mean)
        for name in self.main_effects:
            main += values[name] @ self.main_effects[name]
            products = values[name] @ self.interaction_effects[name] * exposures
            interaction += products.sum(axis=1, keepdims=True)
        genotyped = np.zeros(len(cohort), bool)
        for layer in cohort.get_layers_by_role("variant").values():
            genotyped |= layer.observed_mask
        main[~genotyped] = interaction[~genotyped] = np.nan
        for block_index, name in enumerate(self.blocks):
            if name in self.loadings:
                phenotype[:, block_index] = values[name] @ self.loadings[name]
            missing_mask = ~cohort.layers[name].observed_mask if name in cohort.layers else np.s_[:]
            phenotype[missing_mask, block_index] = np.nan
        return main / self.genetic_scale, interaction / self.genetic_scale, phenotype

    def transform(self, cohort: Cohort) -> pd.DataFrame:
        """Tabulate the canonical variates of `cohort`.

        Returns
        -------
        variates : DataFrame
            One row per subject, with the columns `<block>_genetic`, `<block>_phenotype`,
            `interaction` (the G x E term) and `score`. The score is the mean of the subject's
            nonmissing variates; it increases with the outcome, but is not calibrated.
        """
        main, interaction, phenotype = self.compute_variates(cohort)
        columns = [f"{name}_{side}" for side in ("genetic", "phenotype") for name in self.blocks]
        table = pd.DataFrame(np.hstack([main + interaction, phenotype]), cohort.subjects, columns)
        return table.assign(interaction=interaction.mean(axis=1), score=table.mean(axis=1))

    def build_weight_table(self) -> pd.DataFrame:
        """Tabulate the nonzero canonical weights as `layer`, `feature`, `block` and `weight`."""
        matrices = [(name, weights, self.blocks) for name, weights in self.main_effects.items()]
        matrices += [(name, vector[:, None], [name]) for name, vector in self.loadings.items()]
        return self._tabulate_nonzero(matrices, "block")

    def build_interaction_table(self) -> pd.DataFrame:
        """Tabulate the nonzero G x E weights as `layer`, `feature`, `term` and `weight`."""
        terms = self.schema_.exposure_encoder.feature_names
        matrices = [(name, weights, terms) for name, weights in self.interaction_effects.items()]
        return self._tabulate_nonzero(matrices, "term")

    def _tabulate_nonzero(
        self, matrices: list[tuple[str, np.ndarray, list[str]]], label_column: str
    ) -> pd.DataFrame:
        """Tabulate (layer, matrix, column labels) triples by decreasing absolute weight."""
        tables, header = [], ["layer", "feature", label_column, "weight"]
        for layer, matrix, labels in matrices:
            rows, columns = np.nonzero(matrix)
            if len(rows):
                features = self.scalers[layer].features[rows]
                values = layer, features, np.array(labels, object)[columns], matrix[rows, columns]
                tables.append(pd.DataFrame(dict(zip(header, values, strict=True))))
        if not tables:
            return pd.DataFrame(columns=header).astype({"weight": float})
        table = pd.concat(tables)
        return table.sort_values(
            "weight", key=abs, ascending=False, kind="stable", ignore_index=True
        )
