"""Partial correlations, ANOVA and mediation analysis of the markers in the discovery cohort."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from omicweave.core.cohort import Outcome
from omicweave.core.formatting import format_count
from omicweave.core.parallel import run_tasks
from omicweave.core.storable import Skipped
from omicweave.interpretation.followups.design import FollowupDesign
from omicweave.interpretation.followups.markers import FollowupMarkers, find_feature
from omicweave.interpretation.followups.results import FollowupResult
from omicweave.interpretation.marginal import get_complete_covariate_mask
from omicweave.parameters.interpretation import FollowupParameters
from omicweave.stats.mediation import estimate_mediation_effects
from omicweave.stats.multiple_testing import adjust_p_values_bh
from omicweave.stats.null_model import CovariateNullModel
from omicweave.stats.small_groups import drop_small_classes, is_disclosive, summarize_group

SELECTION_SUBJECTS_LABEL = "the feature selection sample"
SELECTION_BIAS_CAVEAT = (
    f"These tests reuse {SELECTION_SUBJECTS_LABEL}, so their p-values are anticonservative "
    "(selection bias); they are descriptive, not confirmatory."
)
MEDIATION_CAVEAT = (
    " Mediation assumes that the mediator precedes the outcome, no unmeasured mediator-outcome "
    "confounding, and no variant-mediator interaction. These assumptions are not tested."
)
EFFECT_SCALES = {"continuous": "units of the outcome", "survival": "log hazard"}
SKIPPED_INSUFFICIENT_SUBJECTS = Skipped(
    "There are too few complete cases, minor allele carriers or subjects per class."
)


def run_correlation_tests(
    design: FollowupDesign, marker_set: FollowupMarkers, settings: FollowupParameters
) -> FollowupResult | Skipped:
    """Test the partial correlation of each variant with each measurement, given the covariates.

    Parameters
    ----------
    design : FollowupDesign
        Cohort and covariate design.
    marker_set : FollowupMarkers
        Markers selected for follow-up.
    settings : FollowupParameters
        Provides `markers.tested` and the FDR level `alpha`.

    Returns
    -------
    FollowupResult or Skipped
        The table `pairs`, sorted by p-value.
    """
    markers = marker_set.get_top_markers(settings.markers.tested)
    is_variant = markers["role"] == "variant"
    if is_variant.all() or not is_variant.any():
        return Skipped(
            "The follow-up markers do not include both a variant and a non-variant feature."
        )
    rows = []
    for variant_layer, variants in markers[is_variant].groupby("layer")["feature"]:
        genotypes = np.column_stack([design.get_feature_values(variant_layer, v) for v in variants])
        genotyped_mask = design.cohort.layers[variant_layer].observed_mask
        for layer, feature in markers.loc[~is_variant, ["layer", "feature"]].to_numpy():
            if model := design.fit_null_model(design.make_trait(layer, feature), genotyped_mask):
                tests = model.run_joint_tests(model.build_terms(genotypes)[:, None])
                for name, calls, test in zip(
                    variants, genotypes.T, tests.itertuples(), strict=True
                ):
                    if _has_enough_variation(calls, model):
                        row = {"variant_layer": variant_layer, "variant": name, "layer": layer}
                        row |= {"phenotype": feature, "n": len(model.subject_indices)}
                        r = np.sign(test.beta) * np.sqrt(test.explained)
                        rows.append(row | {"r": r, "p_value": test.p_value})
    if (pairs := _build_test_table(rows, settings.alpha)) is None:
        return SKIPPED_INSUFFICIENT_SUBJECTS
    top_pair = pairs.iloc[0]
    summary = (
        f"{_format_counts(pairs, 'pair')} The top pair is {top_pair['variant']} with "
        f"{top_pair['phenotype']} in {top_pair['layer']} (r = {top_pair['r']:.2f})."
    )
    tables = {"pairs": pairs}
    return FollowupResult(tables, summary, SELECTION_BIAS_CAVEAT, uses_selection_subjects=True)


def run_anova(
    design: FollowupDesign, marker_set: FollowupMarkers, settings: FollowupParameters
) -> FollowupResult | Skipped:
    """Run a covariate-adjusted F test of each marker across the outcome classes.

    Parameters
    ----------
    design : FollowupDesign
        Cohort and covariate design.
    marker_set : FollowupMarkers
        Markers selected for follow-up.
    settings : FollowupParameters
        Provides `markers.tested` and the FDR level `alpha`.

    Returns
    -------
    FollowupResult or Skipped
        The tables `tests`, sorted by p-value, and `groups`, with summary statistics by class.
    """
    outcome = design.cohort.target
    if not outcome.is_categorical:
        return Skipped(f"ANOVA requires a categorical outcome, but the outcome is {outcome.kind}.")
    indicators = outcome.values[:, None] == np.arange(len(outcome.classes))
    rows, groups = [], []
    markers = marker_set.get_top_markers(settings.markers.tested)
    for layer, feature in markers[["layer", "feature"]].to_numpy():
        trait = design.make_trait(layer, feature)
        # The effect size and the other classes' summaries would determine a small class's values.
        labelled_mask = trait.labelled_mask & outcome.labelled_mask
        subject_mask = get_complete_covariate_mask(design.cohort, labelled_mask)
        if model := design.fit_null_model(trait, drop_small_classes(outcome.values, subject_mask)):
            test = model.run_joint_tests(model.build_terms(indicators[:, 1:])[None]).iloc[0]
            key = {"layer": layer, "feature": feature}
            statistics = {"eta_squared": test.explained, "p_value": test.p_value}
            rows.append(key | {"n": len(model.subject_indices)} | statistics)
            groups += [
                key | {"group": name} | summarize_group(trait.values[mask & trait.labelled_mask])
                for name, mask in zip(outcome.classes, indicators.T, strict=True)
            ]
    if (tests := _build_test_table(rows, settings.alpha)) is None:
        return SKIPPED_INSUFFICIENT_SUBJECTS
    layer, feature = tests.loc[0, ["layer", "feature"]]
    summary = f"{_format_counts(tests, 'feature')} The top feature is {feature} in {layer}."
    tables = {"tests": tests, "groups": tests[["layer", "feature"]].merge(pd.DataFrame(groups))}
    return FollowupResult(tables, summary, SELECTION_BIAS_CAVEAT, uses_selection_subjects=True)


def run_mediation_analysis(
    design: FollowupDesign,
    correlations: FollowupResult | None,
    settings: FollowupParameters,
    seed: int,
) -> FollowupResult | Skipped:
    """Estimate the indirect effect of each variant on the outcome through a measurement.

    Parameters
    ----------
    design : FollowupDesign
        Cohort and covariate design.
    correlations : FollowupResult or None
        Output of `run_correlation_tests`, which supplies the pairs unless
        `settings.mediation.pairs` is set.
    settings : FollowupParameters
        Provides `mediation` and the FDR level `alpha`.
    seed : int
        Random seed of the bootstrap.

    Returns
    -------
    FollowupResult or Skipped
        The table `effects`, with one row per pair and outcome contrast.
    """
    cohort = design.cohort
    if settings.mediation.pairs:
        pairs = [
            [key for name in pair for key in find_feature(cohort, name, "followup.mediation.pairs")]
            for pair in settings.mediation.pairs
        ]
    elif correlations is None:
        return Skipped(
            "No genotype-phenotype correlation was tested, so there are no candidate pairs. "
            "List them in followup.mediation.pairs."
        )
    else:
        pairs = _select_mediators(
            design, correlations.tables["pairs"], settings.mediation.max_pairs
        )
    rows: list[dict[str, Any]] = []
    tasks: list[tuple[Any, ...]] = []
    for variant_layer, variant, layer, feature in pairs:
        exposure = design.get_feature_values(variant_layer, variant)
        mediator = design.get_feature_values(layer, feature)
        for contrast, trait in _build_contrasts(cohort.target).items():
            model = design.fit_null_model(trait, ~np.isnan(exposure + mediator))
            if model and all(
                np.ptp(values[model.subject_indices]) and _has_enough_variation(values, model)
                for values in (exposure, mediator)
            ):
                task_seed = [seed, len(tasks)]
                tasks.append((exposure, mediator, model, settings.mediation.resamples, task_seed))
                scale = EFFECT_SCALES.get(trait.kind, "probability")
                row = {
                    "variant": variant,
                    "layer": layer,
                    "mediator": feature,
                    "contrast": contrast,
                }
                rows.append(row | {"scale": scale, "n": len(model.subject_indices)})
    results = run_tasks(estimate_mediation_effects, tasks, "Mediation")
    rows = [row | result for row, result in zip(rows, results, strict=True)]
    if (effects := _build_test_table(rows, settings.alpha)) is None:
        return SKIPPED_INSUFFICIENT_SUBJECTS
    top = effects.iloc[0]
    summary = (
        f"{_format_counts(effects, 'indirect effect')} For {top['variant']} through "
        f"{top['mediator']} in {top['layer']} the estimate is {top['indirect']:.3g} (95% CI "
        f"{top['indirect_low']:.3g} to {top['indirect_high']:.3g}) with a total effect of "
        f"{top['total']:.3g} (scale: {top['scale']})."
    )
    caveat = SELECTION_BIAS_CAVEAT + MEDIATION_CAVEAT
    return FollowupResult({"effects": effects}, summary, caveat, uses_selection_subjects=True)


def _select_mediators(design: FollowupDesign, pairs: pd.DataFrame, top_k: int) -> list[list[str]]:
    """Pair each variant with its most significant mediator, preferring phenotype layers."""
    in_phenotypes = pairs["layer"].isin(list(design.cohort.get_layers_by_role("phenotype")))
    pairs = pairs[in_phenotypes] if in_phenotypes.any() else pairs
    pairs = pairs.drop_duplicates(["variant_layer", "variant"]).head(top_k)
    return pairs[["variant_layer", "variant", "layer", "phenotype"]].to_numpy().tolist()


def _build_contrasts(outcome: Outcome) -> dict[str, Outcome]:
    """Return the outcome itself, or one contrast of each class against the reference class."""
    if not outcome.is_categorical:
        return {outcome.name: outcome}
    return {
        f"{name} against {outcome.classes[0]}": replace(
            outcome, values=np.where(np.isin(outcome.values, [0, code]), outcome.values, np.nan)
        )
        for code, name in enumerate(outcome.classes[1:], start=1)
    }


def _has_enough_variation(values: np.ndarray, model: CovariateNullModel) -> bool:
    """Return whether `values` are non-disclosive among the subjects of `model`."""
    observed = values[model.subject_indices]
    return not is_disclosive(observed[~np.isnan(observed)])


def _build_test_table(rows: list[dict[str, Any]], alpha: float) -> pd.DataFrame | None:
    """Sort the valid tests by p-value and add BH q-values; return None if there are none."""
    if not (rows := [row for row in rows if not np.isnan(row["p_value"])]):
        return None
    tests = pd.DataFrame(rows).sort_values("p_value", kind="stable", ignore_index=True)
    q_values = adjust_p_values_bh(tests["p_value"])
    return tests.assign(
        q_value=q_values, significant=q_values <= alpha, tested_on=SELECTION_SUBJECTS_LABEL
    )


def _format_counts(tests: pd.DataFrame, noun: str) -> str:
    n_significant = tests["significant"].sum()
    return f"Significant after FDR correction: {n_significant} of {format_count(len(tests), noun)}."
