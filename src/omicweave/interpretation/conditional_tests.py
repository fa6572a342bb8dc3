"""Clumping of screened features, and conditional tests between the clumps."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from omicweave.core.cohort import Cohort, Outcome
from omicweave.core.layer import Layer
from omicweave.core.parallel import run_tasks
from omicweave.interpretation.marginal import SCREENING_P_VALUE_THRESHOLD, MarginalTester
from omicweave.parameters.interpretation import InterpretationParameters
from omicweave.stats.ld import assign_ld_loci, get_chromosomes, has_snps, match_chromosomes
from omicweave.stats.multiple_testing import adjust_p_values_bh, compute_step_up_q_values
from omicweave.stats.nodewise_regression import NodewiseRegression

MAX_CANDIDATES = 500
R2_TOLERANCE = 1e-9
CLUMP_R2_THRESHOLD = 0.9
RELATED_FEATURE_CLUMP_R2_THRESHOLD = 0.5
MAX_STATISTIC_GAIN = 1.5
SUBSAMPLE_FRACTION = 0.8
FIRST_DISCOVERY_FACTOR = 2
PRELIMINARY_Q_VALUE_THRESHOLD = 0.1
NULL_PSEUDOCOUNT = 3  # correlated null features below the preliminary detection threshold
MAX_CONDITIONING_MARKERS = 12
MIN_SUBJECTS_PER_CONDITIONING_MARKER = 20
MAX_PHENOTYPES = 10
UNTESTED_FEATURE_DEFAULTS = {
    "p_value": 1.0,
    "direction": 0,
    "expected_false_positives": np.inf,
    "locus": "",
    "clump_index": -1,
}


@dataclass(frozen=True, eq=False)
class CandidateClumps:
    """Clumps of the features of one layer that pass the marginal screen.

    A clump is a screened feature together with the features that are statistically
    indistinguishable from it: its LD locus, its near-duplicates, and strongly correlated
    measurements of the same gene.
    """

    tester: MarginalTester
    """Marginal tester of the layer."""
    feature_statistics: pd.DataFrame
    """Output of `MarginalTester.run_tests`, plus `clump_index` (-1 for none) and `locus`."""
    lead_indices: np.ndarray
    """Feature index of each clump's lead, by decreasing test statistic."""

    @classmethod
    def from_tester(cls, tester: MarginalTester, loci: np.ndarray, locus_r2: float) -> Self:
        """Screen the features of a layer and clump them greedily.

        Parameters
        ----------
        tester : MarginalTester
            Marginal tester of the layer.
        loci : ndarray
            LD locus index of each feature, shape (n_features,).
        locus_r2 : float
            Minimum squared correlation for clumping SNPs that may share a chromosome.

        Returns
        -------
        Self
            Clumps of at most `MAX_CANDIDATES` loci.
        """
        table = tester.run_tests()
        screened = np.argsort(-table["statistic"].to_numpy(), kind="stable")
        screened = screened[table["p_value"].to_numpy()[screened] < SCREENING_P_VALUE_THRESHOLD]
        locus_top_features = screened[np.sort(np.unique(loci[screened], return_index=True)[1])]
        candidates = locus_top_features[:MAX_CANDIDATES]
        clump_by_locus = np.full(loci.max() + 1, -1)
        lead_indices: list[int] = []
        correlation_mask = _find_correlated_features(tester, candidates, locus_r2)
        for candidate, is_correlated in zip(candidates, correlation_mask, strict=True):
            if clump_by_locus[loci[candidate]] < 0:
                member_loci = loci[candidates[is_correlated]]
                clump_by_locus[member_loci[clump_by_locus[member_loci] < 0]] = len(lead_indices)
                lead_indices.append(candidate)
        clump_indices = clump_by_locus[loci]
        group_keys = np.where(clump_indices < 0, -1 - loci, clump_indices)
        statistics = table["statistic"].groupby(group_keys)
        has_locus = has_snps(tester.layer) | (statistics.transform("size") > 1)
        table["locus"] = statistics.transform("idxmax").where(has_locus, "")
        is_screened = table["p_value"] < SCREENING_P_VALUE_THRESHOLD
        table["clump_index"] = np.where(is_screened, clump_indices, -1)
        return cls(tester, table, np.array(lead_indices, int))

    def compute_conditional_p_values(
        self, forced_clumps: list[int], external_markers: Sequence[Layer], resamples: int, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Test each clump conditionally on the higher-ranked clumps, and on all clumps.

        Adjusting for established markers also reduces the residual variance. The resulting gain in
        the sequential statistic is capped at `MAX_STATISTIC_GAIN`; otherwise suppressor variables,
        which only cancel a marker's noise, would be selected.

        Parameters
        ----------
        forced_clumps : list[int]
            Indices of this layer's clumps that are established markers.
        external_markers : Sequence[Layer]
            Established markers of other layers.
        resamples : int
            Number of random subsamples of the groups.
        seed : int
            Random seed.

        Returns
        -------
        tuple[ndarray, ndarray]
            Sequential and joint p-values, each of shape (n_clumps, 1 + resamples). Column 0 uses
            all subjects.
        """
        tester = self.tester
        external_terms = [
            tester.compute_adjusted_features(np.s_[:], layer) for layer in external_markers
        ]
        terms = np.vstack([*external_terms, tester.compute_adjusted_features(self.lead_indices)])
        clump_indices = np.arange(len(self.lead_indices) - len(terms), len(self.lead_indices))
        in_layer = clump_indices >= 0
        forced_mask = ~in_layer | np.isin(clump_indices, forced_clumps)
        empty_mask = np.zeros_like(forced_mask)

        # Flanking SNPs can jointly tag any SNP, so SNPs are conditioned only on higher-ranked
        # ones; the unit of inference is the locus.
        is_snp_layer, statistics = has_snps(tester.layer), []
        for mask in _draw_subsample_masks(tester.groups, resamples, seed):
            residual_df = max(int(mask.sum()) - len(tester.null_model.covariates), 1)
            nodewise = NodewiseRegression(terms[:, mask], tester.residuals[:, mask], residual_df)
            marginal = nodewise.compute_marginal_statistics()
            run_test = nodewise.compute_conditional_statistics
            sequential = run_test(empty_mask, in_layer, higher_ranked_only=True)
            sequential = np.minimum(marginal, sequential)
            joint = run_test(empty_mask, in_layer, higher_ranked_only=is_snp_layer)
            if forced_mask.any():
                adjusted = run_test(forced_mask, in_layer, higher_ranked_only=True)
                capped = np.minimum(adjusted, MAX_STATISTIC_GAIN * marginal)
                sequential = np.maximum(sequential, capped)
                adjusted = run_test(forced_mask, in_layer, higher_ranked_only=is_snp_layer)
                joint = np.maximum(joint, adjusted)
            statistics.append([marginal[in_layer], sequential[in_layer], joint[in_layer]])
        marginal, sequential, joint = np.stack(statistics, axis=-1)
        # Rescale the linear statistics by the marginal tests' tail and clustering corrections.
        lead_statistics = self.feature_statistics["statistic"].to_numpy()[self.lead_indices, None]
        correction = lead_statistics / marginal[:, :1]
        return (
            special.chdtrc(len(tester.residuals), sequential * correction),
            special.chdtrc(len(tester.residuals), joint * np.minimum(correction, 1)),
        )


def _find_correlated_features(
    tester: MarginalTester, candidates: np.ndarray, locus_r2: float
) -> np.ndarray:
    terms = tester.compute_adjusted_features(candidates)
    genes = tester.layer.features["gene"].to_numpy(object)[candidates]
    is_related = (tester.layer.role == "variant") | ((genes[:, None] == genes) & (genes != ""))
    r_squared = (terms @ terms.T / terms.shape[1]) ** 2
    thresholds = np.where(is_related, RELATED_FEATURE_CLUMP_R2_THRESHOLD, CLUMP_R2_THRESHOLD)
    if has_snps(tester.layer):  # in inbred or isolated populations, LD extends beyond the loci
        chromosomes = get_chromosomes(tester.layer)[candidates]
        thresholds[match_chromosomes(chromosomes[:, None], chromosomes)] = locus_r2
    return r_squared >= thresholds - R2_TOLERANCE


def _draw_subsample_masks(groups: np.ndarray, resamples: int, seed: int) -> list[np.ndarray]:
    """Return a mask of all subjects, followed by one mask per random subsample of `groups`."""
    labels, group_indices = np.unique(groups, return_inverse=True)
    rng = np.random.default_rng(seed)
    masks = [
        rng.permutation(len(labels))[group_indices] < SUBSAMPLE_FRACTION * len(labels)
        for _ in range(resamples)
    ]
    return [np.ones(len(group_indices), bool), *masks]


@dataclass(frozen=True, eq=False)
class MarkerTestResults:
    """Marginal statistics of the features and conditional statistics of their clumps."""

    feature_statistics: pd.DataFrame
    """Marginal test results, indexed by layer and feature.

    The columns are `p_value`, `direction`, `expected_false_positives` (the p-value times its
    multiplicity factor), `locus` and `clump_index` (a row of `clump_expected_false_positives`, or
    -1).
    """
    clump_expected_false_positives: np.ndarray
    """Expected number of null clumps at least as significant as each clump.

    The shape is (n_clumps, 1 + resamples); column 0 uses all subjects.
    """

    @classmethod
    def create_empty(cls, settings: InterpretationParameters) -> Self:
        """Create results with no tested features."""
        index = pd.MultiIndex.from_arrays([[], []], names=["layer", "feature"])
        features = pd.DataFrame(UNTESTED_FEATURE_DEFAULTS, index)
        return cls(features, np.empty((0, 1 + settings.resamples)))

    def compute_q_values(self, eligible: np.ndarray) -> np.ndarray:
        """Compute clump q-values, counting only the `eligible` clumps as discoveries.

        The mask and the result have the shape of `clump_expected_false_positives`.
        """
        columns = np.where(eligible, self.clump_expected_false_positives, np.inf).T
        return np.column_stack([compute_conservative_q_values(column) for column in columns])


def compute_conservative_q_values(expected_false_positives: np.ndarray) -> np.ndarray:
    """Compute step-up q-values with a stricter threshold for the first discovery.

    All q-values are at least `FIRST_DISCOVERY_FACTOR` times the smallest, up to 1. Without this
    bound, one study in ten would report a discovery under the global null at an FDR of 0.1.
    """
    q_values = compute_step_up_q_values(expected_false_positives)
    return np.clip(q_values, min(FIRST_DISCOVERY_FACTOR * q_values.min(initial=1), 1), 1)


def compute_ld_loci_by_layer(
    cohort: Cohort, layer_names: Collection[str], r2: float
) -> dict[str, np.ndarray]:
    """Assign LD locus indices at threshold `r2` to the features of each layer in `layer_names`."""
    return {name: assign_ld_loci(cohort.layers[name], r2) for name in layer_names}


def run_conditional_tests(
    cohort: Cohort,
    outcome: Outcome,
    loci: Mapping[str, np.ndarray],
    settings: InterpretationParameters,
    seed: int,
) -> MarkerTestResults:
    """Run the marginal and conditional tests of each layer with enough labelled subjects.

    Parameters
    ----------
    cohort : Cohort
        Study cohort.
    outcome : Outcome
        Response variable, aligned with the subjects of `cohort`.
    loci : Mapping[str, ndarray]
        LD locus index of each feature, by name of the layer to test.
    settings : InterpretationParameters
        Provides the LD threshold `locus_r2` and the number of `resamples`.
    seed : int
        Random seed.

    Returns
    -------
    MarkerTestResults
        Statistics adjusted for the number of features in all tested layers.
    """
    testers = {name: MarginalTester.from_cohort(cohort, name, outcome) for name in loci}
    layers = {
        name: CandidateClumps.from_tester(tester, loci[name], settings.locus_r2)
        for name, tester in testers.items()
        if tester
    }
    if not layers:
        return MarkerTestResults.create_empty(settings)
    candidates = list(layers.values())
    tables, clump_offset = {}, 0
    factors = _compute_multiplicity_factors([len(c.feature_statistics) for c in candidates])
    for (name, layer), multiplicity in zip(layers.items(), factors, strict=True):
        table = layer.feature_statistics
        tables[name] = table.assign(
            expected_false_positives=multiplicity * table["p_value"],
            clump_index=np.where(table["clump_index"] < 0, -1, table["clump_index"] + clump_offset),
        )
        clump_offset += len(layer.lead_indices)
    features = pd.concat(tables, names=["layer", "feature"])[list(UNTESTED_FEATURE_DEFAULTS)]
    false_positives = _estimate_false_positives(candidates, factors, settings.resamples, seed)
    return MarkerTestResults(features, false_positives)


def _select_conditioning_markers(
    layers: Sequence[CandidateClumps], factors: np.ndarray
) -> list[tuple[int, int]]:
    """Return (layer index, clump index) of the preliminary discoveries, by significance."""
    p_values = [layer.compute_conditional_p_values([], [], 0, 0)[0][:, 0] for layer in layers]
    false_positives = 2 * np.concatenate([m * p for m, p in zip(factors, p_values, strict=True)])
    clumps = [(k, j) for k, layer in enumerate(layers) for j in range(len(layer.lead_indices))]
    q_values = compute_conservative_q_values(false_positives)
    marker_count = min(np.sum(q_values <= PRELIMINARY_Q_VALUE_THRESHOLD), MAX_CONDITIONING_MARKERS)
    return [clumps[k] for k in np.argsort(false_positives, kind="stable")[:marker_count]]


def _estimate_false_positives(
    layers: Sequence[CandidateClumps], factors: np.ndarray, resamples: int, seed: int
) -> np.ndarray:
    markers, tasks = _select_conditioning_markers(layers, factors), []
    for layer_index, layer in enumerate(layers):
        max_count = len(layer.tester.groups) // MIN_SUBJECTS_PER_CONDITIONING_MARKER
        forced_clumps = [clump for k, clump in markers[:max_count] if k == layer_index]
        external_markers = [
            layers[k].tester.layer.select_features(layers[k].lead_indices[[clump]])
            for k, clump in markers[:max_count]
            if k != layer_index
        ]
        tasks.append((layer, forced_clumps, external_markers, resamples, seed))
    p_values = run_tasks(
        CandidateClumps.compute_conditional_p_values, tasks, "Testing candidate markers"
    )
    feature_counts = [_count_associated(layer) + NULL_PSEUDOCOUNT for layer in layers]
    associated_factors = _compute_multiplicity_factors(feature_counts)
    return 2 * np.vstack(
        [
            np.maximum(factors[k] * sequential, associated_factors[k] * joint)
            for k, (sequential, joint) in enumerate(p_values)
        ]
    )


def _count_associated(layer: CandidateClumps) -> int:
    p_values = layer.feature_statistics["p_value"].to_numpy()
    q_values = adjust_p_values_bh(p_values[layer.lead_indices], len(p_values))
    return int(np.sum(q_values < PRELIMINARY_Q_VALUE_THRESHOLD))


def _compute_multiplicity_factors(feature_counts: list[int]) -> np.ndarray:
    """Compute the factor by which each layer's p-values are multiplied.

    The error budget is split in proportion to the square root of `feature_counts`, so that a large
    SNP layer does not remove the statistical power of a small protein layer.
    """
    return np.sqrt(feature_counts) * np.sqrt(feature_counts).sum()


def run_phenotype_conditional_tests(
    cohort: Cohort, ranking: pd.DataFrame, settings: InterpretationParameters, seed: int
) -> MarkerTestResults:
    """Test variants against the top-ranked phenotypes, adjusting for all phenotypes.

    Each locus takes the statistics of its most significant phenotype, and each phenotype those of
    its most significant locus.

    Parameters
    ----------
    cohort : Cohort
        Cohort with variant and phenotype layers.
    ranking : DataFrame
        Output of `rank_features`; its top `MAX_PHENOTYPES` phenotypes are tested.
    settings : InterpretationParameters
        Provides the LD threshold `locus_r2` and the number of `resamples`.
    seed : int
        Random seed.

    Returns
    -------
    MarkerTestResults
        Statistics of the variants and of the tested phenotypes.
    """
    loci = compute_ld_loci_by_layer(cohort, cohort.get_layers_by_role("variant"), settings.locus_r2)
    phenotypes = {name: layer for name, layer in cohort.layers.items() if name not in loci}
    ranking = ranking[ranking.index.isin(list(phenotypes), level="layer")]
    tables: list[pd.DataFrame] = []
    false_positives = MarkerTestResults.create_empty(settings).clump_expected_false_positives
    for name, feature in ranking.sort_values("rank", kind="stable").index[:MAX_PHENOTYPES]:
        layer = phenotypes[name]
        values = layer.read(layer.features.index.get_indexer([feature]))[:, 0].astype(float)
        results = run_conditional_tests(cohort, Outcome("continuous", values), loci, settings, seed)
        if len(estimates := results.clump_expected_false_positives):
            variants = results.feature_statistics.reset_index()
            is_clumped = variants["clump_index"] >= 0
            variants["clump_index"] += np.where(is_clumped, len(false_positives), 0)
            variants["block"] = np.concatenate([loci[n] for n in variants["layer"].unique()])
            false_positives = np.vstack([false_positives, estimates, estimates.min(axis=0)])
            row = variants.nsmallest(1, "expected_false_positives")
            row = row.assign(layer=name, feature=feature, direction=0, locus="", block=len(tables))
            tables.append(pd.concat([variants, row.assign(clump_index=len(false_positives) - 1)]))
    if not tables:
        return MarkerTestResults.create_empty(settings)
    table = _select_top_phenotypes(tables).set_index(["layer", "feature"])
    n_phenotypes = sum(layer.n_features for layer in phenotypes.values())
    table["p_value"] = np.minimum(table["p_value"] * n_phenotypes, 1)
    multiplicity = 2 * n_phenotypes  # one false pair makes two discoveries
    table["expected_false_positives"] *= multiplicity
    return MarkerTestResults(table, false_positives * multiplicity)


def _select_top_phenotypes(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Keep each LD block's most significant phenotype; drop clumps whose lead is removed."""
    table = pd.concat(table.assign(phenotype=index) for index, table in enumerate(tables))
    table = table.sort_values("p_value", kind="stable", ignore_index=True)
    top_phenotypes = table.groupby(["layer", "block"])["phenotype"].transform("first")
    keep_mask = table["phenotype"] == top_phenotypes
    has_lead = keep_mask.groupby(table["clump_index"]).transform("first")
    table["clump_index"] = table["clump_index"].where(has_lead, -1)
    return table[keep_mask]
