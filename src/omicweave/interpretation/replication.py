"""External validation of models, feature rankings and selected markers in a new cohort."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from omicweave.core.cohort import Cohort
from omicweave.core.errors import UserError
from omicweave.core.parallel import run_tasks
from omicweave.core.splitting import Split
from omicweave.core.storable import Skipped
from omicweave.evaluation.comparison import MethodComparison
from omicweave.evaluation.cross_validation import cross_validate_and_fit
from omicweave.evaluation.results import FoldRun, MethodRun, get_completed_runs
from omicweave.evaluation.scoring import MIN_SCORED_SUBJECTS
from omicweave.interpretation import overlap
from omicweave.interpretation.conditional_tests import compute_ld_loci_by_layer
from omicweave.interpretation.marginal import NON_PC_COLUMN_PATTERN, MarginalTester
from omicweave.interpretation.replication_result import ReplicationResult
from omicweave.models.base import Predictor
from omicweave.parameters.evaluation import EvaluationParameters
from omicweave.parameters.interpretation import InterpretationParameters, ReplicationParameters
from omicweave.preprocessing.alignment.replication_cohort import HarmonizedCohort
from omicweave.preprocessing.ingestion.folds import make_folds
from omicweave.stats.multiple_testing import adjust_p_values_bh
from omicweave.stats.resampling import draw_group_permutations

SCORE_COLUMNS = ["method", "use", "subjects", "metric", "mean", "low", "high", "n"]
MARKER_COLUMNS = ["layer", "feature", "gene", "direction", "direction_second", "p_value"]

LayerTestResults = Mapping[str, tuple[MarginalTester, pd.DataFrame]]
"""Marginal tester and test results of the replication cohort, by layer name."""


@threadpool_limits.wrap(limits=1)  # keeps results independent of the thread count
def run_replication(
    discovery: Cohort,
    replication: Cohort,
    models: Mapping[str, Predictor | Skipped],
    biomarkers: pd.DataFrame,
    settings: ReplicationParameters,
    interpretation: InterpretationParameters,
    seed: int = 0,
) -> ReplicationResult:
    """Validate the models and markers of a discovery cohort in a replication cohort.

    Parameters
    ----------
    discovery : Cohort
        Discovery cohort.
    replication : Cohort
        Replication cohort; its features are harmonized with those of `discovery`.
    models : Mapping[str, Predictor or Skipped]
        Predictors fitted on `discovery`, by name. `transfuse` is also fine-tuned on `replication`.
    biomarkers : DataFrame
        Output of `find_biomarkers` for `discovery`.
    settings : ReplicationParameters
        Options for rescaling, fine-tuning and the overlap test.
    interpretation : InterpretationParameters
        Provides the FDR level and the LD threshold.
    seed : int
        Random seed.

    Returns
    -------
    ReplicationResult
        Prediction metrics, ranking overlaps and marker tests.

    Raises
    ------
    UserError
        If harmonization fails, or `replication` has too few subjects or a constant outcome.
    """
    harmonized = HarmonizedCohort.from_cohorts(discovery, replication, settings.rescale)
    replication = harmonized.cohort
    if len(replication) < MIN_SCORED_SUBJECTS or np.ptp(replication.target.values) == 0:
        raise UserError(
            f"`replication_subjects`: replication requires at least {MIN_SCORED_SUBJECTS} subjects "
            f"with a matched layer and a non-constant outcome, got {len(replication)} subjects."
        )
    notes = list(_iter_notes(discovery, replication, settings))
    fitted_models = {}
    for name, model in models.items():
        if isinstance(model, Skipped):
            notes.append(f"{name} was not validated. {model.reason}")
        else:
            fitted_models[name] = model
    runs = _predict_without_refitting(fitted_models, discovery, replication)
    scores = _score_runs(runs, replication, "unchanged", seed)
    importances: list[pd.DataFrame] = []
    if "transfuse" in fitted_models:
        result = _fine_tune(fitted_models["transfuse"], replication, settings, seed)
        if isinstance(result, Skipped):
            notes.append(f"TransFuse was not fine-tuned. {result.reason}")
        else:
            importances, scores = result[0], scores + result[1]
    tests = {
        name: (tester, tester.run_tests())
        for name in replication.layers
        if (tester := MarginalTester.from_cohort(replication, name, replication.target))
    }
    markers = _retest_markers(discovery, biomarkers, tests, interpretation.fdr)
    n_selected = len(biomarkers[biomarkers["selected"]].drop_duplicates(["layer", "feature"]))
    if untested_count := n_selected - len(markers):
        notes.append(f"{untested_count} of {n_selected} selected markers could not be tested.")
    overlaps = _build_overlap_table(
        harmonized, biomarkers, tests, importances, settings.top, interpretation.locus_r2, seed
    )
    score_table = pd.DataFrame(scores, columns=SCORE_COLUMNS)
    return ReplicationResult(
        settings.name,
        len(replication),
        harmonized.feature_matching,
        score_table,
        overlaps,
        markers,
        notes,
    )


def _iter_notes(
    discovery: Cohort, replication: Cohort, settings: ReplicationParameters
) -> Iterator[str]:
    if shared_count := replication.subjects.isin(discovery.subjects).sum():
        yield (
            f"{shared_count} subject IDs occur in both cohorts. If they are the same subjects, "
            "this is not an independent replication."
        )
    if missing_layers := [name for name in discovery.layers if name not in replication.layers]:
        yield f"The replication cohort lacks the layers {', '.join(missing_layers)}."
    shared_names = _find_shared_covariates(discovery, replication)
    if missing_names := [name for name in discovery.covariates if name not in shared_names]:
        yield (
            f"The replication cohort lacks the covariates {', '.join(missing_names)}, or "
            "encodes them differently, so the models that are not refitted use mean imputation. "
            "Its association tests adjust for "
            f"{', '.join(replication.covariates) or 'no covariates'}."
        )
    if settings.rescale:
        yield "Features were rescaled to the discovery cohort, without using the outcome."


def _find_shared_covariates(discovery: Cohort, replication: Cohort) -> list[str]:
    """List the covariates that are numeric in both cohorts, or categorical with a common level.

    Principal components are excluded, since their axes are specific to a cohort.
    """
    shared_covariates = []
    covariates = discovery.covariates.filter(regex=NON_PC_COLUMN_PATTERN).columns
    for name in covariates.intersection(replication.covariates.columns):
        columns = discovery.covariates[name], replication.covariates[name]
        is_numeric = [pd.api.types.is_numeric_dtype(column) for column in columns]
        levels = columns[0].dropna().unique()
        if all(is_numeric) or (not any(is_numeric) and columns[1].isin(levels).any()):
            shared_covariates.append(name)
    return shared_covariates


def _predict_without_refitting(
    models: Mapping[str, Predictor], discovery: Cohort, replication: Cohort
) -> dict[str, MethodRun]:
    split = Split(0, 0, np.arange(0), np.arange(len(replication)))
    covariates = replication.covariates[_find_shared_covariates(discovery, replication)]
    cohort = replace(replication, covariates=covariates)
    return {
        name: MethodRun([FoldRun(split, model.predict_outcome(cohort), {}, None)])
        for name, model in models.items()
    }


def _score_runs(runs: Mapping[str, MethodRun], cohort: Cohort, use: str, seed: int) -> list[dict]:
    if not runs:
        return []
    comparison = MethodComparison(runs, cohort, EvaluationParameters(), seed)
    return comparison.build_metrics_table().assign(use=use).to_dict("records")


def _fine_tune(
    model: Predictor, cohort: Cohort, settings: ReplicationParameters, seed: int
) -> tuple[list[pd.DataFrame], list[dict]] | Skipped:
    """Return the importances and cross-validated metrics of `model` fine-tuned on `cohort`.

    The first importance table is from the observed outcome, the others from permuted outcomes.
    Clones keep the modules pretrained on the discovery cohort.
    """
    try:
        splits = make_folds(cohort, settings.folds, seed=seed)
    except UserError:
        return Skipped(f"The replication cohort is too small for {settings.folds} folds.")
    predictors = {"transfuse": model}
    runs, models = cross_validate_and_fit(predictors, predictors, cohort, splits)
    if isinstance(tuned_model := models["transfuse"], Skipped):
        return tuned_model
    rng = np.random.default_rng(seed)
    permutations = draw_group_permutations(cohort.groups, settings.shuffles, rng)
    tasks = [(model, replace(cohort, outcome=cohort.target.take(order))) for order in permutations]
    null_importances = run_tasks(_fit_importances, tasks, "Fine-tuning on permuted outcomes")
    scores = _score_runs(get_completed_runs(runs), cohort, "fine-tuned", seed)
    return [tuned_model.compute_feature_importances(cohort), *null_importances], scores


def _fit_importances(model: Predictor, cohort: Cohort) -> pd.DataFrame:
    return clone(model).fit(cohort).compute_feature_importances(cohort)


def _build_overlap_table(
    harmonized: HarmonizedCohort,
    biomarkers: pd.DataFrame,
    tests: LayerTestResults,
    importances: list[pd.DataFrame],
    top_k: int,
    locus_r2: float,
    seed: int,
) -> pd.DataFrame:
    """Test the overlap of TransFuse's ranking, or the first method's in a layer without one."""
    rows, loci = [], compute_ld_loci_by_layer(harmonized.cohort, tests, locus_r2)
    for name, (tester, table) in tests.items():
        layer_markers = biomarkers[biomarkers["layer"] == name]
        if layer_markers.empty:
            continue
        method = (
            "transfuse"
            if (layer_markers["method"] == "transfuse").any()
            else layer_markers["method"].iloc[0]
        )
        discovery_scores = _get_layer_scores(layer_markers[layer_markers["method"] == method], name)
        is_variant = harmonized.cohort.layers[name].role == "variant"
        labels = loci[name] if is_variant else harmonized.source_indices[name]
        clumps = pd.Series(labels, table.index)
        row_keys = {"layer": name, "method": method}
        result = overlap.run_permutation_overlap_test(
            clumps, discovery_scores, table["statistic"], top_k, tester, seed
        )
        rows.append(row_keys | {"ranking": "association"} | result)
        if importances and method == "transfuse":
            tuned_scores, *null_scores = (_get_layer_scores(fit, name) for fit in importances)
            if len(prior_clumps := clumps[clumps.index.isin(tuned_scores.index)]):
                result = overlap.run_hypergeometric_overlap_test(
                    prior_clumps, discovery_scores, tuned_scores, top_k, null_scores
                )
                rows.append(row_keys | {"ranking": "fine-tuned"} | result)
    return pd.DataFrame(rows, columns=["layer", "method", "ranking", *overlap.OVERLAP_COLUMNS])


def _get_layer_scores(table: pd.DataFrame, layer: str) -> pd.Series:
    return table[table["layer"] == layer].set_index("feature")["score"]


def _retest_markers(
    discovery: Cohort, biomarkers: pd.DataFrame, tests: LayerTestResults, fdr: float
) -> pd.DataFrame:
    """Test each selected marker in the replication cohort, one-sided if it has a direction."""
    rows = []
    for name, (_, results) in tests.items():
        selected = biomarkers["feature"][biomarkers["selected"] & (biomarkers["layer"] == name)]
        tester = MarginalTester.from_cohort(discovery, name, discovery.target)
        features = discovery.layers[name].features
        feature_mask = features.index.isin(selected) & features.index.isin(results.index)
        if tester is None or not feature_mask.any():
            continue
        tester = replace(tester, layer=tester.layer.select_features(feature_mask))
        for feature, direction in tester.run_tests()["direction"].items():
            retest_direction = results.at[feature, "direction"]
            p_value = results.at[feature, "p_value"]
            if direction and retest_direction:
                p_value = p_value / 2 if retest_direction == direction else 1 - p_value / 2
            gene = features.at[feature, "gene"]
            rows.append((name, feature, gene, direction, retest_direction, p_value))
    table = pd.DataFrame(rows, columns=MARKER_COLUMNS)
    table = table.sort_values("p_value", kind="stable", ignore_index=True)
    q_values = adjust_p_values_bh(table["p_value"])
    return table.assign(q_value=q_values, replicated=q_values <= fdr)
