"""Inner cross-validation design, and the base class of the predictors that are tuned on it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from omicweave.core.cohort import Cohort
from omicweave.core.errors import UserError
from omicweave.core.splitting import make_inner_splits
from omicweave.models.base import Predictor
from omicweave.models.fitted_models import FittedModel
from omicweave.models.hyperparameters import KeywordHyperparameters
from omicweave.models.linear.lasso_solver import LassoPath
from omicweave.models.linear.ridge_solver import GramMatrix
from omicweave.models.perturbation import perturb_fitted_model
from omicweave.models.trees.grower import BinnedFeatures
from omicweave.parameters.base import BaseParameters
from omicweave.parameters.models import TuningParameters
from omicweave.preprocessing.scaling import CohortScaler, TableEncoder
from omicweave.preprocessing.schema import CohortSchema
from omicweave.preprocessing.screening import compute_score_statistics, select_top_features
from omicweave.stats.likelihoods import Likelihood, Link, make_likelihood

CELLS_PER_CHUNK = 2**24
CONTRIBUTION_COLUMNS = ["subject", "rank", "layer", "feature", "contribution"]

type SharedDesigns = dict[tuple[Cohort, int, int, int], InnerCVDesign]
"""Designs by training cohort, inner fold count, screening limit and seed."""
type Tuning = TuningParameters | dict[str, Any] | None


@dataclass(frozen=True, eq=False)
class TuningResult:
    """Model fitted on all training subjects, with its inner cross-validation results."""

    model: FittedModel
    out_of_fold_scores: np.ndarray
    """Shape (n_outputs, n_subjects)."""
    loss: float
    """Mean out-of-fold loss."""
    best_params: dict[str, Any] = field(default_factory=dict)


def select_best_result(results: Iterable[TuningResult]) -> TuningResult:
    """Return the first result with the lowest out-of-fold loss."""
    return min(results, key=lambda result: result.loss)


@dataclass(frozen=True, eq=False)
class InnerCVDesign:
    """Design matrix of the labelled training subjects, with their inner folds.

    Arrays with an `n_fits` axis have one entry per inner fold, followed by one for the final fit on
    all subjects.
    """

    scaler: CohortScaler
    design_transposed: np.ndarray
    """Shape (n_columns, n_subjects): covariates, then features."""
    likelihood: Likelihood
    groups: np.ndarray
    fold_indices: np.ndarray
    """Index of the inner fold in which each subject is held out."""
    sample_weights: np.ndarray
    """Shape (n_fits, n_subjects): 1 for a training subject, 0 for a held-out subject."""
    residuals: np.ndarray
    """Shape (n_fits, n_outputs, n_subjects): covariate model residuals, 0 if held out."""
    feature_mask: np.ndarray
    """Shape (n_fits, n_columns). Screening is done per fit, to avoid leakage."""
    n_covariates: int
    """Number of leading columns that are exempt from the tuned penalties."""
    seed: int
    screened_out_counts: dict[str, int]
    """Number of features that each fit's screening removes, by layer."""
    _layer_grams: dict[str, GramMatrix] = field(default_factory=dict)
    _bins: dict[int, BinnedFeatures] = field(default_factory=dict)

    @classmethod
    def from_cohort(cls, cohort: Cohort, tuning: TuningParameters, seed: int) -> Self:
        """Split, screen and scale the labelled subjects.

        Parameters
        ----------
        cohort : Cohort
            Training cohort.
        tuning : TuningParameters
            Inner fold count and feature screening limit.
        seed : int
            Seed of the inner folds and of randomized learners.

        Raises
        ------
        UserError
            If there are fewer than two labelled subjects or groups.
        """
        cohort, max_features = cohort.select_labelled(), tuning.max_features
        n_groups = len(np.unique(cohort.groups))
        if n_groups < 2:
            raise UserError(
                f"Tuning requires at least 2 labelled training subjects or groups, got {n_groups} "
                "(n_samples=1 or none); add subjects, or choose a finer study.group."
            )
        splits = make_inner_splits(cohort, tuning.inner_folds, seed)
        fold_indices = np.empty(len(cohort), np.int64)
        for fold, (_, test_indices) in enumerate(splits):
            fold_indices[test_indices] = fold
        weights = (fold_indices != np.arange(len(splits) + 1)[:, None]).astype(np.float32)

        likelihood = make_likelihood(cohort.target)
        covariates = (
            TableEncoder.fit(cohort.covariates, cohort.groups).transform(cohort.covariates).T
        )
        covariate_fit = LassoPath(covariates, likelihood, weights, n_covariates=len(covariates))
        residuals = -likelihood.compute_derivatives(covariate_fit.scores, weights)[0]

        layers, masks = {}, {}
        drop_counts = {
            n: max(layer.n_features - max_features, 0) for n, layer in cohort.layers.items()
        }
        for name, layer in cohort.layers.items():
            top_mask = select_top_features(layer, residuals, max_features)
            top_columns = np.flatnonzero(top_mask.any(axis=0))
            layers[name], masks[name] = layer.select_features(top_columns), top_mask[:, top_columns]
        cohort = replace(cohort, layers=layers)
        scaler = CohortScaler.fit(cohort)
        column_masks = [np.ones((len(weights), len(covariates)), bool)]
        for name, layer in layers.items():
            nonconstant = layer.features.index.get_indexer(scaler.layer_scalers[name].features)
            column_masks.append(masks[name][:, nonconstant])
        design_transposed = scaler.transform(cohort).transposed
        fit_arrays = (cohort.groups, fold_indices, weights, residuals, np.hstack(column_masks))
        return cls(
            scaler, design_transposed, likelihood, *fit_arrays, len(covariates), seed, drop_counts
        )

    @cached_property
    def column_layers(self) -> np.ndarray:
        """Layer name of each column; "" for a covariate."""
        return self.scaler.feature_table["layer"].to_numpy()

    def replace_design(self, design_transposed: np.ndarray) -> Self:
        """Return a copy with a transformed design matrix and empty caches."""
        return replace(self, design_transposed=design_transposed, _layer_grams={}, _bins={})

    def select_layer(self, layer: str) -> Self:
        """Return a copy whose `feature_mask` is restricted to the covariates and `layer`."""
        layer_mask = np.isin(self.column_layers, ["", layer])
        return replace(self, feature_mask=self.feature_mask & layer_mask)

    def compute_gram(self, mask: np.ndarray) -> GramMatrix:
        """Compute the Gram matrix of the columns in `mask`, caching those of entire layers."""
        grams = []
        for name in dict.fromkeys(self.column_layers[mask]):
            in_layer = self.column_layers == name
            if mask[in_layer].all():
                if name not in self._layer_grams:
                    layer_values = self.design_transposed[in_layer]
                    self._layer_grams[name] = GramMatrix.from_columns(layer_values)
                grams.append(self._layer_grams[name])
            else:
                grams.append(GramMatrix.from_columns(self.design_transposed[in_layer & mask]))
        return GramMatrix.from_sum(grams)

    def get_bins(self, min_subjects: int) -> BinnedFeatures:
        """Return the cached binned design matrix; see `BinnedFeatures.from_columns`."""
        if min_subjects not in self._bins:
            bins = BinnedFeatures.from_columns(self.design_transposed, min_subjects)
            self._bins[min_subjects] = bins
        return self._bins[min_subjects]

    @cached_property
    def score_statistics(self) -> np.ndarray:
        """Marginal score statistics, of shape (n_fits, n_columns); 0 for masked columns."""
        return compute_score_statistics(self.design_transposed, self.residuals) * self.feature_mask

    def gather_out_of_fold_scores(self, scores: np.ndarray) -> np.ndarray:
        """Reduce (n_fits, ..., n_subjects) `scores` to each subject's out-of-fold scores."""
        subjects = np.arange(len(self.fold_indices))
        return np.moveaxis(scores[self.fold_indices, ..., subjects], 0, -1)

    def compute_out_of_fold_loss(self, scores: np.ndarray) -> float:
        """Compute the mean loss of `scores`, of shape (n_outputs, n_subjects)."""
        return float(self.likelihood.compute_mean_loss(scores[None])[0])


class TunedPredictor(Predictor):
    """Base class for predictors that are tuned on an `InnerCVDesign`.

    A subclass implements `_tune_model`. Missing values and layers are mean-imputed.

    Parameters
    ----------
    tuning : TuningParameters or dict, optional
        Inner fold count and feature screening limit.
    seed : int, default=0
        Random seed.

    Attributes
    ----------
    scaler_ : CohortScaler
        Transform from a cohort to the design matrix.
    link_ : Link
        Link function of the outcome.
    model_ : FittedModel
        Model fitted on all labelled training subjects.
    best_params_ : dict
        Hyperparameters selected on the inner folds.
    """

    scaler_: CohortScaler
    link_: Link
    model_: FittedModel
    best_params_: dict[str, Any] | None = None

    _parameter_classes: ClassVar[Mapping[str, type[BaseParameters]]] = {"tuning": TuningParameters}

    def __init__(self, tuning: Tuning = None, seed: int = 0) -> None:
        self.tuning = tuning
        self.seed = seed

    def compute_feature_importances(self, cohort: Cohort) -> pd.DataFrame | None:
        """Compute each feature's root mean square contribution to the scores of `cohort`."""
        sum_of_squares, cross_products = np.zeros((2, len(self.scaler_.feature_table)))
        for chunk in self._iter_chunks(cohort):
            X_T = self._transform_design(chunk)
            contributions = _center_over_classes(self._compute_contributions(chunk, X_T))
            sum_of_squares += np.einsum("kpn,kpn->p", contributions, contributions)
            if len(contributions) == 1:
                cross_products += np.einsum("pn,pn->p", contributions[0], X_T)
        table = self.scaler_.feature_table.assign(
            score=np.sqrt(sum_of_squares / max(len(cohort), 1)),
            direction=np.sign(cross_products).astype(int),
        )
        return table[table["layer"] != ""].reset_index(drop=True)

    def get_top_contributions(self, cohort: Cohort, count: int = 5) -> pd.DataFrame:
        """Return each subject's largest feature and covariate contributions by absolute value.

        Parameters
        ----------
        cohort : Cohort
            Subjects to explain.
        count : int, default=5
            Maximum number of contributions per subject.

        Returns
        -------
        DataFrame
            Columns `subject`, `rank`, `layer` ("" for a covariate), `feature` and `contribution`:
            the difference from an average subject in log odds, outcome standard deviations or log
            hazard. For a multiclass outcome it refers to the predicted class.
        """
        feature_table, tables = self.scaler_.feature_table, []
        for chunk in self._iter_chunks(cohort):
            X_T, subjects = self._transform_design(chunk), np.arange(len(chunk))
            contributions = _center_over_classes(self._compute_contributions(chunk, X_T))
            output = self._predict(chunk).argmax(axis=1) if len(contributions) > 1 else 0
            contributions = contributions[output, :, subjects]
            contributions[X_T.T == 0] = 0  # imputed values are uninformative
            top_indices = _get_top_indices(np.abs(contributions), count)
            table = feature_table.iloc[top_indices.ravel()].assign(
                subject=chunk.subjects.repeat(top_indices.shape[1]),
                rank=np.tile(np.arange(top_indices.shape[1]) + 1, len(chunk)),
                contribution=np.take_along_axis(contributions, top_indices, axis=1).ravel(),
            )
            tables.append(table[table["contribution"] != 0])
        return pd.concat(tables, ignore_index=True)[CONTRIBUTION_COLUMNS]

    def _fit(self, cohort: Cohort, designs: SharedDesigns | None = None) -> None:
        design = self._build_design(cohort, designs)
        result = self._tune_model(design)
        self.scaler_, self.link_ = design.scaler, design.likelihood.link
        self.model_, self.best_params_ = result.model, result.best_params

    def _predict(self, cohort: Cohort) -> np.ndarray:
        return self.link_.to_predictions(self._compute_scores(cohort).T)

    def _compute_scores(self, cohort: Cohort) -> np.ndarray:
        return self.model_.decision_function(self._transform_design(cohort))

    def _tune_model(self, design: InnerCVDesign) -> TuningResult:
        raise NotImplementedError

    def _build_design(self, cohort: Cohort, designs: SharedDesigns | None) -> InnerCVDesign:
        """Return the matching design in `designs`, after building and adding it if necessary."""
        tuning, designs = self._get_tuning(), {} if designs is None else designs
        key = (cohort, tuning.inner_folds, tuning.max_features, self.seed)
        if key not in designs:
            designs[key] = InnerCVDesign.from_cohort(cohort, tuning, self.seed)
        return designs[key]

    def _get_tuning(self) -> Any:
        return self._get_parameters("tuning")

    def _validate_keywords(self) -> KeywordHyperparameters:
        names = KeywordHyperparameters.model_fields.keys() & vars(self)
        return KeywordHyperparameters.model_validate({name: getattr(self, name) for name in names})

    def _get_scalers(self) -> list[CohortScaler]:
        return [self.scaler_]

    def _perturb_statistics(self, schema: CohortSchema, labelled: Cohort) -> None:
        if hasattr(self, "model_"):
            self.model_ = perturb_fitted_model(self.model_, labelled, self.scaler_)
        super()._perturb_statistics(schema, labelled)

    def _transform_design(self, cohort: Cohort) -> np.ndarray:
        return self.scaler_.transform(cohort).transposed

    def _compute_contributions(self, cohort: Cohort, design_transposed: np.ndarray) -> np.ndarray:
        return self.model_.compute_contributions(design_transposed)

    def _iter_chunks(self, cohort: Cohort) -> Iterator[Cohort]:
        chunk_size = max(1, CELLS_PER_CHUNK // max(1, len(self.scaler_.feature_table)))
        for start in range(0, max(len(cohort), 1), chunk_size):
            yield cohort.take(np.arange(start, min(start + chunk_size, len(cohort))))


def fit_on_shared_designs(predictors: Sequence[Predictor], cohort: Cohort) -> None:
    """Fit `predictors` on `cohort` as `fit_batch` does, building each distinct design once."""
    designs: SharedDesigns = {}
    for predictor in predictors:
        if isinstance(predictor, TunedPredictor):
            predictor._fit(cohort, designs)
        else:
            predictor.fit_batch([predictor], [cohort])


def _center_over_classes(contributions: np.ndarray) -> np.ndarray:
    """Subtract the mean over classes, to which the softmax is invariant."""
    return contributions if len(contributions) == 1 else contributions - contributions.mean(axis=0)


def _get_top_indices(values: np.ndarray, k: int) -> np.ndarray:
    """Return the indices of each row's `k` largest values, descending. Modifies `values`."""
    top_indices = np.empty((len(values), min(k, values.shape[1])), np.intp)
    for indices in top_indices.T:
        indices[:] = values.argmax(axis=1)
        values[np.arange(len(values)), indices] = -1
    return top_indices
