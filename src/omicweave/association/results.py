"""Stored summary of an association study, used by the report and the biomarker table."""

from dataclasses import dataclass

import pandas as pd

from omicweave.core.storable import Storable


@dataclass(frozen=True, eq=False)
class AssociationStudy(Storable):
    """Aggregate results of an association study, without subject-level data.

    Ablations are listed as methods, such as `macbxdp_no_sparsity`.

    Attributes
    ----------
    n_subjects_used : int
        Number of subjects with variants and at least one block.
    missingness_patterns : DataFrame
        Columns `pattern` (such as "dna+rna"), `subjects` and `used`.
    n_variants : int
        Number of variants in the cohort.
    blocks, exposures : list of str
        Names of the fitted blocks and exposures.
    fit_summaries : DataFrame
        One row per fit: `method`, `repeat`, `fold` (both -1 for the fit on all subjects),
        `converged`, `empty` (all phenotype weights are zero), `sweeps` (alternating iterations),
        `last_change` (of the canonical variates), `subjects`, `effective_subjects`,
        `correlation_before` and `correlation_after` (mean squared correlation of the selected
        variants without and with sample weights), `variants`, `pairs`, `features` (counts of
        nonzero weights), `validation_ccc`, and the fields of `PenaltyHyperparameters`.
    objective_history : DataFrame
        Columns `sweep`, `objective` and `change` (root mean square change of the canonical
        variates), for MA-CBxDP on all subjects.
    downstream_metrics : DataFrame
        Columns `method`, `target`, `repeat`, `fold`, `metric` (`correlation` and `rmse`, or
        `accuracy` and `balanced_accuracy`) and `value`. Empty without an outcome or scores.
    selected_features : DataFrame
        Nonzero features of each fold's fit, excluding ablations: `method`, `repeat`, `fold`,
        `layer`, `feature`, `score` (positive) and `direction` (sign of the weight).
    interaction_profiles : DataFrame
        Phenotype variate by genotype and exposure level for the top six pairs, in cells of at least
        five subjects: `variant`, `exposure`, `genotype`, `level` (ordered), `n`, `mean` and `se`.
    fdr : float
        Target false discovery rate of the G x E tests.
    n_pairs_tested : int
        Number of variant-exposure pairs.
    inflation : float
        Largest variance correction of the G x E tests: the genomic-control lambda or the ratio of
        sandwich to model variance, whichever is larger. 1 means no correction.
    """

    n_subjects_used: int
    missingness_patterns: pd.DataFrame
    n_variants: int
    blocks: list[str]
    exposures: list[str]
    fit_summaries: pd.DataFrame
    objective_history: pd.DataFrame
    downstream_metrics: pd.DataFrame
    selected_features: pd.DataFrame
    interaction_profiles: pd.DataFrame
    fdr: float
    n_pairs_tested: int
    inflation: float
