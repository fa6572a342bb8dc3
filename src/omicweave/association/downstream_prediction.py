"""Prediction of clinical outcomes from a method's top features, as in the MA-CBxDP paper."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression
from sklearn.svm import LinearSVC

from omicweave.association.model import AssociationModel
from omicweave.association.views import compute_canonical_correlations
from omicweave.core.cohort import Cohort
from omicweave.stats.disclosure import MIN_SUBJECTS


def extract_top_features(model: AssociationModel, cohort: Cohort, count: int) -> np.ndarray:
    """Extract the features with the largest weights, standardized by `model`.

    Half are genetic terms (variants, or their products with an exposure); the others are taken from
    the blocks in round-robin order. If one group has too few features, the other supplies more.

    Parameters
    ----------
    model : AssociationModel
        Fitted model.
    cohort : Cohort
        Subjects to transform.
    count : int
        Maximum number of features.

    Returns
    -------
    features : ndarray of shape (n_subjects, n_features)
        One column of zeros if the model is empty.
    """
    values, exposures = model.standardize_inputs(cohort)
    genetic, phenotypic = [], []
    for layer, main_effects in model.main_effects.items():
        norms = np.sqrt(np.mean(main_effects**2, axis=1))
        pair_effects = model.interaction_effects[layer]
        genetic += [(-norms[j], values[layer][:, j]) for j in _rank_weights(norms, count)]
        pair_indices = _rank_weights(pair_effects.ravel(), count)
        for j, term in zip(*np.unravel_index(pair_indices, pair_effects.shape), strict=True):
            genetic.append((-abs(pair_effects[j, term]), values[layer][:, j] * exposures[:, term]))
    for block, weights in model.loadings.items():
        phenotypic += [
            ((rank, -abs(weights[j])), values[block][:, j])
            for rank, j in enumerate(_rank_weights(weights, count))
        ]
    genetic.sort(key=lambda entry: entry[0])
    phenotypic.sort(key=lambda entry: entry[0])
    genetic = genetic[: max(count // 2, count - len(phenotypic))]
    columns = [column for _, column in [*genetic, *phenotypic][:count]]
    return np.column_stack(columns) if columns else np.zeros((len(cohort), 1))


def evaluate_downstream_prediction(
    model: AssociationModel, train: Cohort, test: Cohort, count: int
) -> Iterator[tuple[str, str, float]]:
    """Evaluate linear regression (numeric targets) or a linear SVM (classes) on the top features.

    Parameters
    ----------
    model : AssociationModel
        Supplies the feature ranking.
    train, test : Cohort
        Training and test subjects. The targets are the outcome and the clinical scores.
    count : int
        Maximum number of features.

    Yields
    ------
    target, metric, value : str, str, float
        Test-set result. A target is skipped if it is constant in `train`, or observed in fewer than
        `MIN_SUBJECTS` subjects of either set.
    """
    X_train, X_test = (extract_top_features(model, cohort, count) for cohort in (train, test))
    targets = zip(_iter_targets(train), _iter_targets(test), strict=True)
    for (name, is_categorical, y_train), (_, _, y_test) in targets:
        train_mask, test_mask = ~np.isnan(y_train), ~np.isnan(y_test)
        subject_count = min(train_mask.sum(), test_mask.sum())
        if subject_count < MIN_SUBJECTS or np.ptp(y_train[train_mask]) == 0:
            continue
        estimator = LinearSVC(dual=False, random_state=0) if is_categorical else LinearRegression()
        estimator.fit(X_train[train_mask], y_train[train_mask])
        predicted, observed = estimator.predict(X_test[test_mask]), y_test[test_mask]
        if is_categorical:
            is_correct = pd.Series(predicted == observed)
            yield name, "accuracy", is_correct.mean()
            yield name, "balanced_accuracy", is_correct.groupby(observed).mean().mean()
        else:
            correlation = compute_canonical_correlations(predicted[:, None], observed[:, None])
            yield name, "correlation", correlation.item()
            yield name, "rmse", np.sqrt(np.mean((predicted - observed) ** 2))


def _iter_targets(cohort: Cohort) -> Iterator[tuple[str, bool, np.ndarray]]:
    """Yield (name, is_categorical, values). Survival outcomes are skipped: they are censored."""
    outcome = cohort.outcome
    if outcome and outcome.kind != "survival":
        yield outcome.name, outcome.is_categorical, outcome.values
    for name, values in cohort.scores.items():
        if outcome and name == outcome.name:
            continue
        if pd.api.types.is_numeric_dtype(values):
            yield name, False, values.to_numpy(float, na_value=np.nan)
        else:
            yield name, True, values.cat.codes.where(values.notna()).to_numpy(float)


def _rank_weights(weights: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of up to `count` nonzero weights, by decreasing absolute value."""
    order = np.argsort(-np.abs(weights), kind="stable")[:count]
    return order[weights[order] != 0]
