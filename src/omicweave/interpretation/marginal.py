"""Covariate-adjusted marginal association tests of the features of a layer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import special, stats

from omicweave.core.cohort import Cohort, Outcome
from omicweave.core.layer import Layer
from omicweave.core.parallel import run_tasks
from omicweave.preprocessing.scaling import TableEncoder
from omicweave.stats.ld import center_and_impute
from omicweave.stats.null_model import CovariateNullModel
from omicweave.stats.resampling import draw_group_permutations

MAX_CELLS_PER_BLOCK = 2**17
REFIT_P_VALUE_THRESHOLD = 1e-3
MIN_RESIDUAL_VARIANCE_FRACTION = 1e-8
SCREENING_P_VALUE_THRESHOLD = 0.05
MAX_IMPUTED_FRACTION = 0.05
NULL_TEST_RESULT = [0, 1, 0]  # statistic, p_value, direction
NON_PC_COLUMN_PATTERN = r"^(?!PC\d+$)"


@dataclass(frozen=True, eq=False)
class MarginalTester:
    """Marginal association tests of one layer's features against an outcome."""

    layer: Layer
    """Layer whose features are tested."""
    null_model: CovariateNullModel
    """Regression of the outcome on the covariates, among the subjects with the layer."""

    @classmethod
    def from_cohort(cls, cohort: Cohort, layer_name: str, outcome: Outcome) -> Self | None:
        """Fit the null model for one layer.

        Parameters
        ----------
        cohort : Cohort
            Study cohort.
        layer_name : str
            Name of the layer.
        outcome : Outcome
            Response variable. A continuous one is inverse normal transformed.

        Returns
        -------
        Self or None
            None if too few labelled subjects have the layer.
        """
        layer = cohort.layers[layer_name]
        covariates = TableEncoder.fit_all_terms(cohort.covariates).transform(cohort.covariates)
        mask = get_complete_covariate_mask(cohort, layer.observed_mask & outcome.labelled_mask)
        trait = apply_inverse_normal_transform(outcome)
        model = CovariateNullModel.from_trait(trait, covariates, cohort.groups, mask)
        return None if model is None else cls(layer, model)

    @property
    def groups(self) -> np.ndarray:
        """Cluster label of each subject of the null model."""
        return self.null_model.clusters

    @property
    def residuals(self) -> np.ndarray:
        """Null model residuals, shape (degrees_of_freedom, n_subjects)."""
        return self.null_model.derivatives.residuals[0]

    def compute_adjusted_features(
        self, features: np.ndarray | slice, layer: Layer | None = None
    ) -> np.ndarray:
        """Mean-impute features, regress out the covariates and standardize the residuals.

        Parameters
        ----------
        features : ndarray or slice
            Feature indices.
        layer : Layer or None
            Layer of the same cohort to read from; by default the tested layer.

        Returns
        -------
        ndarray
            Shape (n_features, n_subjects). Each row has a mean square of 1, or is all zero.
        """
        layer = (layer or self.layer).take(self.null_model.subject_indices)
        values = np.ascontiguousarray(center_and_impute(layer.read(features).astype(float)).T)
        terms = self.null_model.residualize_terms(values)
        total_ss, residual_ss = (np.einsum("ij,ij->i", x, x) for x in (values, terms))
        residual_ss[residual_ss <= MIN_RESIDUAL_VARIANCE_FRACTION * total_ss] = np.inf
        return terms * np.sqrt(terms.shape[1] / residual_ss)[:, None]

    def run_tests(self) -> pd.DataFrame:
        """Return the chi-square `statistic`, `p_value` and effect `direction` of each feature."""
        layers = map(self.layer.select_features, self.layer.iter_chunks())
        tasks = [(replace(self, layer=layer),) for layer in layers]
        tables = run_tasks(_run_layer_tests, tasks, "Testing features")
        return pd.concat(tables).set_axis(self.layer.features.index)

    def permute_residuals(self, n_permutations: int, seed: int) -> np.ndarray:
        """Draw `n_permutations` group-wise permutations of the orthonormalized residuals.

        The result has shape (degrees_of_freedom, n_permutations, n_subjects).
        """
        rng = np.random.default_rng(seed)
        permutations = draw_group_permutations(self.groups, n_permutations, rng)
        return np.linalg.qr(self.residuals.T)[0].T[:, permutations]


def get_complete_covariate_mask(cohort: Cohort, subject_mask: np.ndarray) -> np.ndarray:
    """Restrict `subject_mask` to the subjects with no missing covariate.

    An imputed covariate would leave residual confounding. Genotype principal components, and
    covariates that are missing for all subjects in the mask, are not required.
    """
    observed = cohort.covariates.filter(regex=NON_PC_COLUMN_PATTERN).notna().to_numpy(bool)
    return subject_mask & observed[:, observed[subject_mask].any(axis=0)].all(axis=1)


def _run_layer_tests(tester: MarginalTester) -> pd.DataFrame:
    """Test all features with mean imputation, then retest on complete cases where needed.

    Mean imputation is fast, but gives false positives when missingness depends on the outcome, so
    screened features with many missing values are retested on their observed subjects.
    """
    blocks = tester.layer.iter_chunks(max(1, MAX_CELLS_PER_BLOCK // len(tester.groups)))
    tables = (_run_block_tests(tester, tester.compute_adjusted_features(block)) for block in blocks)
    table = pd.concat(tables, ignore_index=True)
    screened = np.flatnonzero(table["p_value"] < SCREENING_P_VALUE_THRESHOLD)
    for features, subset_tester in _iter_complete_case_testers(tester, screened):
        if subset_tester is None:
            table.iloc[features] = NULL_TEST_RESULT
        else:
            terms = subset_tester.compute_adjusted_features(np.s_[:])
            table.iloc[features] = _run_block_tests(subset_tester, terms)
    return table


def _iter_complete_case_testers(
    tester: MarginalTester, features: np.ndarray
) -> Iterator[tuple[np.ndarray, MarginalTester | None]]:
    """Yield highly incomplete features by missingness pattern, with a complete-case tester."""
    model, layer = tester.null_model, tester.layer.take(tester.null_model.subject_indices)
    observed = ~np.isnan(layer.read(features)).T
    rows_by_pattern: dict[bytes, list[int]] = {}
    for row in np.flatnonzero(observed.mean(axis=1) < 1 - MAX_IMPUTED_FRACTION):
        rows_by_pattern.setdefault(observed[row].tobytes(), []).append(int(row))
    for rows in rows_by_pattern.values():
        refitted = CovariateNullModel.from_trait(
            model.trait, model.covariates.T, model.clusters, observed[rows[0]]
        )
        subset = layer.select_features(features[rows])
        yield features[rows], None if refitted is None else MarginalTester(subset, refitted)


def _run_block_tests(tester: MarginalTester, terms: np.ndarray) -> pd.DataFrame:
    """Use the larger of the score and likelihood-ratio p-values.

    The score test is anticonservative for rare features and rare classes, and the likelihood-ratio
    test in small samples.
    """
    score_tests = tester.null_model.run_joint_tests(terms[:, None])
    degrees_of_freedom = len(tester.residuals)
    p_values = score_tests["p_value"].fillna(1).to_numpy(copy=True)
    tail_mask = p_values < REFIT_P_VALUE_THRESHOLD
    if tail_mask.any() and tester.null_model.trait.kind != "continuous":
        refitted = tester.null_model.run_joint_tests(terms[tail_mask, None], refit_threshold=1)
        p_values[tail_mask] = np.fmax(p_values[tail_mask], refitted["p_value"])
    statistics = special.chdtri(degrees_of_freedom, p_values)
    directions = np.sign(score_tests["beta"].fillna(0)).astype(int)
    return pd.DataFrame({"statistic": statistics, "p_value": p_values, "direction": directions})


def apply_inverse_normal_transform(outcome: Outcome) -> Outcome:
    """Map a continuous outcome's ranks to normal quantiles, for robustness to outliers."""
    if outcome.kind != "continuous":
        return outcome
    ranks = stats.rankdata(outcome.values, nan_policy="omit")
    return replace(outcome, values=special.ndtri(ranks / (outcome.labelled_mask.sum() + 1)))
