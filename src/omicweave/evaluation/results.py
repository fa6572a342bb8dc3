"""Stored results of cross-validation and evaluation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from omicweave.core.splitting import Split
from omicweave.core.storable import Skipped, Storable
from omicweave.parameters.methods import BUILTIN_METHODS


@dataclass(frozen=True, eq=False)
class FoldRun(Storable):
    """Outputs of one fit. Predictions have shape (len(split.test), n_outputs)."""

    split: Split
    predicted: np.ndarray
    ablation_predictions: dict[str, np.ndarray]
    """Predictions with masked layers, by ablation name, such as "without rna" or "only rna"."""
    importances: pd.DataFrame | None
    """Feature importances on the test subjects, excluding zero scores.

    A variant's direction refers to the counted allele of the full cohort.
    """


@dataclass(frozen=True, eq=False)
class MethodRun(Storable):
    """Cross-validation outputs of one method."""

    folds: list[FoldRun]
    """One entry per split, in split order."""
    complete_case_folds: list[FoldRun] | None = None
    """Like `folds`, for fits on complete cases only."""

    @property
    def splits(self) -> list[Split]:
        """Split of each fold."""
        return [fold.split for fold in self.folds]

    @property
    def predictions(self) -> list[np.ndarray]:
        """Test set predictions of each fold."""
        return [fold.predicted for fold in self.folds]

    def get_fold_importances(self) -> list[pd.DataFrame]:
        """Return each fold's feature importances; empty if the method provides none."""
        return [fold.importances for fold in self.folds if fold.importances is not None]


MethodRuns = dict[str, MethodRun | Skipped]


def merge_runs(
    weave: MethodRuns | Skipped, transfuse: MethodRuns | Skipped, baselines: MethodRuns | Skipped
) -> MethodRuns:
    """Merge the runs of the three pipelines. A skipped pipeline becomes a single entry."""
    merged: MethodRuns = {}
    for name, runs in {"weave": weave, "transfuse": transfuse, "baselines": baselines}.items():
        merged |= {name: runs} if isinstance(runs, Skipped) else runs
    return merged


def get_completed_runs(runs: Mapping[str, MethodRun | Skipped]) -> dict[str, MethodRun]:
    """Return the runs that were not skipped, in registry order, custom methods last."""
    names = dict.fromkeys([*BUILTIN_METHODS, *runs])
    return {name: run for name in names if isinstance(run := runs.get(name), MethodRun)}


TableRow = dict[str, Any]


@dataclass(frozen=True, eq=False)
class EvaluationResult(Storable):
    """Aggregate evaluation tables, without subject-level data.

    A table that is not applicable is empty but has its columns. `subjects` is `all` or `complete`.
    `mean` is the mean over folds, with confidence limits `low` and `high`. A *contrast* has the
    columns `difference` (positive if the first method is better, for any metric), `low`, `high`,
    `effect_size` (Cohen's d of the paired differences), `p_value` (two-sided) and `q_value`.
    """

    metric: str
    """Primary metric: `auc`, `r2` or `c_index`."""
    reference: str
    """The method that the others are compared with."""
    test: str
    """Test of the contrasts: `corrected`, `plain`, or `bootstrap` for one or pooled folds."""
    warnings: list[str]
    """Caveats for the report, such as no signal, a constant prediction or an optimistic test."""
    skipped: dict[str, str]
    """Skip reason by method name."""
    null_model_scores: pd.DataFrame
    """subjects, metric, value, n: scores of an intercept-only model."""
    signal: pd.DataFrame
    """method, metric, mean, p_value (permutation test), one_class (constant predicted class)."""
    classes: pd.DataFrame
    """method, outcome (the class), observed, predicted: class proportions of held-out subjects."""
    folds: pd.DataFrame
    """method, subjects, metric, repeat, fold (-1 where the folds are pooled), value."""
    comparisons: pd.DataFrame
    """reference, method, subjects, metric, and the contrast of the reference with the method."""
    controls: pd.DataFrame
    """question (`covariates`, `best_layer`, `plain_models`, `prior`, `incomplete_subjects` or
    `pretraining`), method, against, subjects, metric, and their contrast."""
    ablations: pd.DataFrame
    """method, layers ("all layers", "without rna", "only rna"), subjects, metric, mean, and the
    contrast of that row with all layers (`low` and `high` bound the difference)."""
    patterns: pd.DataFrame
    """method, pattern ("dna+rna"), n, metric, mean, low, high; NaN where there are too few."""
    calibration: pd.DataFrame
    """method, outcome (the class, or the outcome's name), bin, n, predicted, observed, low, high.
    For survival, `predicted` is the log relative hazard and `observed` the Kaplan-Meier risk by
    the median follow-up."""
    roc: pd.DataFrame
    """method, false_positive_rate, true_positive_rate: the mean curve on a fixed grid (binary)."""
