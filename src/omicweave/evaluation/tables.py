"""Evaluation tables: paired contrasts, calibration and ROC curves, and predictions."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pandas as pd
from scipy.special import ndtri
from sklearn.metrics import roc_curve

from omicweave.core.cohort import Cohort, Outcome
from omicweave.core.storable import Skipped
from omicweave.evaluation.metrics import (
    CALIBRATION_BIN_COUNT,
    PRIMARY_METRIC,
    assign_quantile_bins,
    compute_primary_metric,
    get_class_indicators,
    get_predicted_classes,
)
from omicweave.evaluation.results import MethodRun, TableRow, get_completed_runs
from omicweave.evaluation.scoring import FoldScorer, MetricEstimate
from omicweave.parameters.methods import BUILTIN_METHODS, get_method_names
from omicweave.stats.multiple_testing import adjust_p_values_bh
from omicweave.stats.resampling import Contrast
from omicweave.stats.survival import estimate_kaplan_meier_risk

MethodEstimates = Mapping[str, Mapping[str, MetricEstimate]]
"""Estimates by method name, then by metric name."""

SUBJECTS_PER_BIN = 20
MIN_BIN_SUBJECTS = 5
ROC_GRID = np.linspace(0, 1, 101)


def iter_comparison_rows(
    scorer: FoldScorer, estimates: MethodEstimates, reference: str
) -> Iterator[TableRow]:
    """Yield the contrast of `reference` with each other method, for each metric."""
    for method, metrics in estimates.items():
        if method != reference:
            for metric, estimate in metrics.items():
                contrast = scorer.compare_estimates(estimates[reference][metric], estimate)
                row_key = {"reference": reference, "method": method, "metric": metric}
                yield row_key | contrast._asdict()


def iter_control_rows(
    scorer: FoldScorer, estimates: MethodEstimates, runs: Mapping[str, MethodRun], reference: str
) -> Iterator[TableRow]:
    """Yield the primary metric contrast for each control whose two methods were run."""
    metric = PRIMARY_METRIC[scorer.outcome.kind]
    by_method = {method: metrics[metric] for method, metrics in estimates.items()}
    candidates = get_method_names(role="baseline", is_best_baseline_candidate=True)
    baselines = [
        name
        for name in by_method
        if name != reference and (name in candidates or name not in BUILTIN_METHODS)
    ]
    best_baseline = max(baselines, key=lambda name: by_method[name].mean, default="")
    controls = [
        ("covariates", reference, "covariates_only"),
        ("best_layer", reference, "best_layer"),
        ("plain_models", reference, best_baseline),
        ("prior", "transfuse", "rewired"),
    ]
    for method, run in runs.items():
        if run.complete_case_folds:
            comparator = f"{method} trained on complete subjects"
            predictions = [fold.predicted for fold in run.complete_case_folds]
            refit_estimates = scorer.compute_estimates(predictions, compute_primary_metric)
            by_method[comparator] = refit_estimates[metric]
            controls.append(("incomplete_subjects", method, comparator))
    controls.append(("pretraining", "transfuse", "transfuse_scratch"))
    for control, method, comparator in controls:
        if method != comparator and method in by_method and comparator in by_method:
            contrast = scorer.compare_estimates(by_method[method], by_method[comparator])
            row_key = {"question": control, "method": method, "against": comparator}
            yield row_key | {"metric": metric} | contrast._asdict()


def iter_ablation_rows(
    scorer: FoldScorer, estimates: MethodEstimates, runs: Mapping[str, MethodRun]
) -> Iterator[TableRow]:
    """Yield the primary metric contrast of each layer ablation with the unmasked input."""
    metric = PRIMARY_METRIC[scorer.outcome.kind]
    for method, run in runs.items():
        if not run.folds[0].ablation_predictions:
            continue
        unmasked, row_key = estimates[method][metric], {"method": method, "metric": metric}
        yield row_key | {"layers": "all layers", "mean": unmasked.mean} | Contrast(0.0)._asdict()
        for layers in run.folds[0].ablation_predictions:
            predictions = [fold.ablation_predictions[layers] for fold in run.folds]
            ablated = scorer.compute_estimates(predictions, compute_primary_metric)[metric]
            contrast = scorer.compare_estimates(ablated, unmasked)
            yield row_key | {"layers": layers, "mean": ablated.mean} | contrast._asdict()


def build_contrast_table(
    rows: Iterable[TableRow], columns: list[str], family: list[str]
) -> pd.DataFrame:
    """Build a table of contrasts with Benjamini-Hochberg q-values.

    Parameters
    ----------
    rows : iterable of dict
        Rows with `columns` and the fields of `Contrast`.
    columns : list of str
        Columns that precede the contrast.
    family : list of str
        Columns that define the families of hypotheses.

    Returns
    -------
    DataFrame
        The rows, with a `q_value` column.
    """
    table = pd.DataFrame(rows, columns=[*columns, *Contrast._fields])
    table = table.astype(dict.fromkeys(Contrast._fields, float))
    return table.assign(q_value=table.groupby(family)["p_value"].transform(adjust_p_values_bh))


def iter_calibration_rows(
    run: MethodRun, outcome: Outcome, confidence: float
) -> Iterator[TableRow]:
    """Yield the calibration curve, in quantile bins of the predictions averaged over repeats."""
    subjects, predicted = _average_predictions(run)
    outcome, z_critical = outcome.take(subjects), ndtri((1 + confidence) / 2)
    output_names = outcome.classes[-outcome.n_outputs :] or (outcome.name,)
    n_bins = int(np.clip(len(subjects) // SUBJECTS_PER_BIN, 2, CALIBRATION_BIN_COUNT))
    for column, name in enumerate(output_names):
        bins = assign_quantile_bins(predicted[:, column], n_bins)
        for bin_index in np.flatnonzero(np.bincount(bins) >= MIN_BIN_SUBJECTS):
            bin_mask = bins == bin_index
            observed, low, high = _estimate_bin_outcome(outcome, bin_mask, column, z_critical)
            yield {
                "outcome": name,
                "bin": int(bin_index),
                "n": bin_mask.sum(),
                "predicted": predicted[bin_mask, column].mean(),
                "observed": observed,
                "low": low,
                "high": high,
            }


def iter_roc_rows(run: MethodRun, outcome: Outcome) -> Iterator[TableRow]:
    """Yield the mean ROC curve over folds on `ROC_GRID`, for a binary outcome."""
    curves = [
        np.interp(ROC_GRID, *roc_curve(observed, fold.predicted[:, 0])[:2])
        for fold in run.folds
        if outcome.kind == "binary" and np.ptp(observed := outcome.values[fold.split.test]) > 0
    ]
    if curves:
        for fpr, tpr in zip(ROC_GRID, np.mean(curves, axis=0), strict=True):
            yield {"false_positive_rate": fpr, "true_positive_rate": tpr}


def iter_class_rows(run: MethodRun, outcome: Outcome) -> Iterator[TableRow]:
    """Yield the observed and predicted proportion of each class."""
    observed = outcome.values[np.concatenate([split.test for split in run.splits])]
    predicted = get_predicted_classes(np.vstack(run.predictions))
    for label, name in enumerate(outcome.classes):
        observed_rate, predicted_rate = np.mean(observed == label), np.mean(predicted == label)
        yield {"outcome": name, "observed": observed_rate, "predicted": predicted_rate}


def _average_predictions(run: MethodRun) -> tuple[np.ndarray, np.ndarray]:
    test_indices = np.concatenate([split.test for split in run.splits])
    subjects, row_indices, counts = np.unique(test_indices, return_inverse=True, return_counts=True)
    sums = [np.bincount(row_indices, column) for column in np.vstack(run.predictions).T]
    return subjects, np.column_stack(sums) / counts[:, None]


def _estimate_bin_outcome(
    outcome: Outcome, bin_mask: np.ndarray, column: int, z: float
) -> list[float]:
    """Return a bin's observed outcome and confidence limits (Wilson; `z` is a normal quantile)."""
    values, n = outcome.values[bin_mask], bin_mask.sum()
    if outcome.is_categorical:
        rate = get_class_indicators(outcome)[bin_mask, column].mean()
        margin = z * np.sqrt(n * rate * (1 - rate) + z**2 / 4)
        limits = (n * rate + z**2 / 2 + np.array([-margin, margin])) / (n + z**2)
        return [rate, min(limits[0], rate), max(limits[1], rate)]
    if outcome.events is None:
        return list(values.mean() + np.array([0, -z, z]) * values.std(ddof=1) / np.sqrt(n))
    horizon = np.median(outcome.values)
    risk, variance = estimate_kaplan_meier_risk(values, outcome.events[bin_mask], horizon)
    return list(np.clip(risk + np.array([0, -z, z]) * np.sqrt(variance), 0, 1))


def build_prediction_table(runs: Mapping[str, MethodRun | Skipped], cohort: Cohort) -> pd.DataFrame:
    """Build the predictions.csv table, with one row per method, repeat and test subject."""
    complete, patterns = cohort.complete_mask, cohort.patterns
    tables = [
        pd.DataFrame(
            {
                "subject": cohort.subjects[fold.split.test],
                "method": method,
                "repeat": fold.split.repeat,
                "fold": fold.split.fold,
                "complete": complete[fold.split.test],
                **_build_outcome_columns(cohort.target.take(fold.split.test), fold.predicted),
                "layers": patterns[fold.split.test],
            }
        )
        for method, run in get_completed_runs(runs).items()
        for fold in run.folds
    ]
    return pd.concat(tables, ignore_index=True)


def _build_outcome_columns(outcome: Outcome, predicted: np.ndarray) -> dict[str, np.ndarray]:
    predicted = predicted.astype(float)
    if outcome.kind == "multiclass":
        classes = np.array(outcome.classes)
        return {
            "observed": classes[outcome.values.astype(int)],
            "predicted": classes[get_predicted_classes(predicted)],
            **{f"probability_{name}": predicted[:, k] for k, name in enumerate(classes)},
        }
    observed = outcome.values.astype(int) if outcome.kind == "binary" else outcome.values
    events = {} if outcome.events is None else {"event": outcome.events.astype(int)}
    return {"observed": observed, "predicted": predicted[:, 0], **events}
