"""Feature ranking and FDR-controlled marker selection for biomarkers.csv."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from omicweave.association.results import AssociationStudy
from omicweave.core.cohort import FEATURE_KEY_COLUMNS, Cohort
from omicweave.core.storable import Skipped
from omicweave.evaluation.results import MethodRuns, get_completed_runs
from omicweave.interpretation.conditional_tests import (
    UNTESTED_FEATURE_DEFAULTS,
    MarkerTestResults,
    compute_conservative_q_values,
    compute_ld_loci_by_layer,
    run_conditional_tests,
    run_phenotype_conditional_tests,
)
from omicweave.interpretation.marginal import get_complete_covariate_mask
from omicweave.parameters.interpretation import InterpretationParameters
from omicweave.parameters.methods import CONTROL_METHODS

BIOMARKER_COLUMNS = [
    "method",
    *FEATURE_KEY_COLUMNS,
    "gene",
    "score",
    "rank",
    "direction",
    "frequency",
    "selected",
    "q_value",
    "associated",
    "p_value",
    "locus",
    "counted_allele",
]

logger = logging.getLogger(__name__)


def collect_importances(
    runs: MethodRuns, association: AssociationStudy | Skipped
) -> dict[str, list[pd.DataFrame]]:
    """Collect the per-fold feature importances of all methods except the controls.

    Parameters
    ----------
    runs : MethodRuns
        Cross-validation runs of the predictors.
    association : AssociationStudy or Skipped
        Results of the association methods.

    Returns
    -------
    dict[str, list[DataFrame]]
        One table per fold, by method name. Methods without importances are omitted.
    """
    importances = {
        name: run.get_fold_importances()
        for name, run in get_completed_runs(runs).items()
        if name not in CONTROL_METHODS
    }
    if not isinstance(association, Skipped):
        folds = association.fit_summaries.query("fold >= 0")[["repeat", "fold"]].drop_duplicates()
        for method, rows in association.selected_features.groupby("method", sort=False):
            keys = rows[["repeat", "fold"]]
            importances[method] = [rows[(keys == fold).all(axis=1)] for fold in folds.to_numpy()]
    return {method: fits for method, fits in importances.items() if fits}


@threadpool_limits.wrap(limits=1)  # keeps results independent of the thread count
def find_biomarkers(
    importances: Mapping[str, Sequence[pd.DataFrame]],
    cohort: Cohort,
    settings: InterpretationParameters,
    seed: int = 0,
) -> pd.DataFrame:
    """Rank each method's features and select markers under FDR control.

    Variants that pass quality control in some training folds but not in `cohort` are excluded.

    Parameters
    ----------
    importances : Mapping[str, Sequence[DataFrame]]
        By method, the `Predictor.compute_feature_importances` table of each fit.
    cohort : Cohort
        Subjects on which the features are tested. Without an outcome, variants are tested against
        the top-ranked phenotypes.
    settings : InterpretationParameters
        FDR level, number of resamples, LD threshold and row limit.
    seed : int
        Random seed of the resamples.

    Returns
    -------
    DataFrame
        One row per method and reported feature, with `BIOMARKER_COLUMNS`.
    """
    importances = {
        method: [fit[cohort.has_features(fit)] for fit in fits]
        for method, fits in importances.items()
    }
    rankings = {method: rank_features(fits) for method, fits in importances.items() if fits}
    rankings = {method: ranking for method, ranking in rankings.items() if len(ranking)}
    if not rankings:
        dtypes = {"selected": bool, "associated": bool}
        return pd.DataFrame(columns=BIOMARKER_COLUMNS).astype(dtypes)
    _warn_about_excluded_subjects(cohort)
    if cohort.outcome is None:
        primary_ranking = next(iter(rankings.values()))
        results = run_phenotype_conditional_tests(cohort, primary_ranking, settings, seed)
    else:
        loci = compute_ld_loci_by_layer(cohort, cohort.layers, settings.locus_r2)
        results = run_conditional_tests(cohort, cohort.outcome, loci, settings, seed)
    features = _build_feature_table(cohort, results, settings.fdr)
    tables = {
        method: _build_method_table(ranking, importances[method], features, results, settings)
        for method, ranking in rankings.items()
    }
    return pd.concat(tables, names=["method"]).reset_index()[BIOMARKER_COLUMNS]


def rank_features(fits: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Rank features within each layer by their mean importance over `fits`.

    Parameters
    ----------
    fits : Sequence[DataFrame]
        One table per fit, with the columns `layer`, `feature`, `score` and `direction`.

    Returns
    -------
    DataFrame
        Columns `score` (the mean), `direction` and `rank`, indexed by layer and feature and sorted
        by rank within each layer. Features without a positive score are omitted.
    """
    rows = pd.concat(fits).query("score > 0")
    rows = rows.assign(direction=rows["direction"] * rows["score"]).astype({"score": float})
    table = rows.groupby(FEATURE_KEY_COLUMNS)[["score", "direction"]].sum() / len(fits)
    table = table.sort_values(["layer", "score", "feature"], ascending=[True, False, True])
    return table.assign(
        direction=np.sign(table["direction"]).astype(int),
        rank=table.groupby("layer").cumcount() + 1,
    )


def _warn_about_excluded_subjects(cohort: Cohort) -> None:
    for name, layer in cohort.layers.items():
        subject_mask = layer.observed_mask
        if cohort.outcome:
            subject_mask = subject_mask & cohort.outcome.labelled_mask
        complete_mask = get_complete_covariate_mask(cohort, subject_mask)
        if excluded_count := np.sum(subject_mask & ~complete_mask):
            logger.warning(
                "The marker tests of layer %r exclude %d of %d subjects with a missing covariate, "
                "most often %r. If it is not a confounder, remove it from `study.covariates`.",
                name,
                excluded_count,
                subject_mask.sum(),
                cohort.covariates[subject_mask].dropna(axis=1, how="all").count().idxmin(),
            )


def _build_feature_table(cohort: Cohort, results: MarkerTestResults, fdr: float) -> pd.DataFrame:
    annotations = {
        name: layer.features.reindex(columns=["gene", "counted_allele"], fill_value="")
        for name, layer in cohort.layers.items()
    }
    table = pd.concat(annotations, names=FEATURE_KEY_COLUMNS)
    for column, default in UNTESTED_FEATURE_DEFAULTS.items():
        table[column] = results.feature_statistics[column].reindex(table.index, fill_value=default)
    q_values = compute_conservative_q_values(table["expected_false_positives"].to_numpy())
    return table.assign(associated=q_values <= fdr)


def _build_method_table(
    ranking: pd.DataFrame,
    fits: Sequence[pd.DataFrame],
    features: pd.DataFrame,
    results: MarkerTestResults,
    settings: InterpretationParameters,
) -> pd.DataFrame:
    table = ranking.join(features.rename(columns={"direction": "marginal_direction"}))
    has_direction = table["direction"] != 0
    table["direction"] = table["direction"].where(has_direction, table["marginal_direction"])
    candidates = table[table["clump_index"] >= 0]
    clump_indices = candidates["clump_index"].to_numpy()

    in_fit = np.zeros((len(results.clump_expected_false_positives), len(fits)), bool)
    for fit_index, fit in enumerate(fits):
        feature_keys = pd.MultiIndex.from_frame(fit.query("score > 0")[FEATURE_KEY_COLUMNS])
        row_indices = candidates.index.get_indexer(feature_keys)
        in_fit[clump_indices[row_indices[row_indices >= 0]], fit_index] = True
    in_resample = in_fit[:, np.arange(settings.resamples) % len(fits)]
    q_values = results.compute_q_values(np.column_stack([in_fit.mean(axis=1) >= 0.5, in_resample]))

    table["q_value"] = pd.Series(q_values[clump_indices, 0], candidates.index)
    frequencies = (q_values[clump_indices, 1:] <= settings.fdr).mean(axis=1)
    table["frequency"] = pd.Series(frequencies, candidates.index)
    table = table.fillna({"q_value": 1.0, "frequency": 0.0})
    lead_rows = candidates.sort_values("p_value", kind="stable").drop_duplicates("clump_index")
    table["selected"] = table.index.isin(lead_rows.index) & (table["q_value"] <= settings.fdr)
    table["associated"] |= table["selected"]
    is_reported = (table["rank"] <= settings.rows_per_layer) | table["selected"]
    return table[is_reported].reset_index()
