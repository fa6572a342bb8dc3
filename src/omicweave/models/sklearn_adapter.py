"""Adapter that fits a scikit-learn estimator on the baselines' design matrix and inner folds."""

import pkgutil
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV, PredefinedSplit

from omicweave.core.cohort import Cohort
from omicweave.core.errors import UserError
from omicweave.models.base import Predictor
from omicweave.models.tuning import SharedDesigns, TunedPredictor, Tuning
from omicweave.parameters.models import CustomEstimatorParameters, TuningParameters

SCORING_BY_OUTCOME_KIND = {
    "binary": "roc_auc",
    "multiclass": "accuracy",
    "continuous": "neg_mean_squared_error",
}


class ScikitLearn(TunedPredictor):
    """Predictor that wraps any estimator with `fit` and `predict`.

    A classifier without `predict_proba` is calibrated by a sigmoid on the inner folds. For survival
    outcomes the estimator receives a structured array of (event, time), as in scikit-survival.

    Parameters
    ----------
    estimator : estimator
        Unfitted scikit-learn estimator; it is cloned.
    grid : dict of str to list, optional
        Hyperparameter grid to search on the inner folds.
    tuning : TuningParameters or dict, optional
        Inner fold count and feature screening limit.
    seed : int, default=0
        Seed of the inner folds, and the estimator's `random_state` if that is None.
    name : str, default="estimator"
        Name used in error messages.

    Attributes
    ----------
    estimator_ : estimator
        Fitted estimator.
    best_params_ : dict
        Hyperparameters selected on the inner folds.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.datasets import make_classification
    >>> from omicweave import ScikitLearn
    >>> X, y = make_classification(random_state=0)
    >>> ScikitLearn(GaussianNB()).fit(X, y).predict_proba(X).shape
    (100, 2)
    """

    def __init__(
        self,
        estimator: Any = None,
        grid: dict[str, list[Any]] | None = None,
        tuning: Tuning = None,
        seed: int = 0,
        name: str = "estimator",
    ) -> None:
        super().__init__(tuning, seed)
        self.estimator = estimator
        self.grid = grid
        self.name = name

    @classmethod
    def from_parameters(
        cls,
        name: str,
        estimator_parameters: CustomEstimatorParameters,
        tuning: TuningParameters,
        seed: int,
    ) -> ScikitLearn:
        """Instantiate the estimator configured under `baselines.estimators.<name>`.

        Raises
        ------
        UserError
            If its import path, arguments or grid keys are invalid.
        """
        try:
            estimator = pkgutil.resolve_name(estimator_parameters.type)(**estimator_parameters.args)
            grid_point = {key: values[0] for key, values in estimator_parameters.grid.items()}
            clone(estimator).set_params(**grid_point)
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            raise _make_estimator_error(name, error) from error
        return cls(estimator, estimator_parameters.grid, tuning, seed, name)

    def get_skip_reason(self, cohort: Cohort) -> str | None:
        """Return a reason if the estimator type does not match the outcome kind."""
        if is_classifier(self.estimator) == cohort.target.is_categorical:
            return None
        return f"{type(self.estimator).__name__} cannot predict a {cohort.target.kind} outcome."

    def compute_feature_importances(self, cohort: Cohort) -> pd.DataFrame | None:
        """Return None, since arbitrary estimators have no common importance measure."""
        return None

    def _get_max_classes(self) -> int:
        """Treat an integer `y` as continuous for a regressor."""
        return super()._get_max_classes() if self._is_classifier() else 0

    def _is_classifier(self) -> bool:
        return self.estimator is None or is_classifier(self.estimator)

    def _compute_scores(self, cohort: Cohort) -> np.ndarray:
        return Predictor._compute_scores(self, cohort)

    def _fit(self, cohort: Cohort, designs: SharedDesigns | None = None) -> None:
        design, outcome = self._build_design(cohort, designs), cohort.select_labelled().target
        self.scaler_, self.feature_mask_ = design.scaler, design.feature_mask[-1]
        self.is_categorical_, self.n_classes_ = outcome.is_categorical, len(outcome.classes)
        X, y = design.design_transposed[self.feature_mask_].T, outcome.values
        if outcome.events is not None:
            y = np.rec.fromarrays([outcome.events > 0, y], dtype=[("event", bool), ("time", float)])
        elif outcome.is_categorical:
            y = y.astype(int)

        estimator, folds = clone(self.estimator), PredefinedSplit(design.fold_indices)
        if estimator.get_params().get("random_state", 0) is None:
            estimator.set_params(random_state=self.seed)
        try:
            self.best_params_ = {}
            if self.grid:
                scoring = SCORING_BY_OUTCOME_KIND.get(outcome.kind)
                search = GridSearchCV(
                    estimator,
                    self.grid,
                    scoring=scoring,
                    cv=folds,
                    refit=False,
                    error_score="raise",
                )
                self.best_params_ = search.fit(X, y).best_params_
                estimator.set_params(**self.best_params_)
            if outcome.is_categorical and not hasattr(estimator, "predict_proba"):
                estimator = CalibratedClassifierCV(estimator, cv=folds, ensemble=False)
            self.estimator_ = estimator.fit(X, y)
        except (TypeError, ValueError) as error:
            raise _make_estimator_error(self.name, error) from error

    def _predict(self, cohort: Cohort) -> np.ndarray:
        X = self._transform_design(cohort)[self.feature_mask_].T.astype(np.float64)
        if not self.is_categorical_:
            return self.estimator_.predict(X).reshape(-1, 1)
        probabilities = np.zeros((len(cohort), self.n_classes_))
        probabilities[:, self.estimator_.classes_] = self.estimator_.predict_proba(X)
        return probabilities[:, 1:] if self.n_classes_ == 2 else probabilities


def _make_estimator_error(name: str, error: Exception) -> UserError:
    cause = " ".join(str(error).split())
    return UserError(
        f"parameters.yml, baselines.estimators.{name}: {cause} Correct its `type` (the import path "
        "of an installed class), `args` or `grid`."
    )
