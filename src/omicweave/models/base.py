"""Base class of the predictors, and conversion of scikit-learn's `X` and `y` to a cohort."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags, assert_all_finite, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from omicweave.core.alleles import ALLELE_COLUMNS, compare_alleles, swap_alleles
from omicweave.core.cohort import Cohort, Outcome, OutcomeKind
from omicweave.core.errors import UserError
from omicweave.core.formatting import format_examples
from omicweave.core.layer import Layer
from omicweave.models.hyperparameters import ConfigurableEstimator
from omicweave.preprocessing.perturbation import perturb_statistics
from omicweave.preprocessing.scaling import CohortScaler
from omicweave.preprocessing.schema import CohortSchema
from omicweave.stats.disclosure import get_withholding_reason
from omicweave.stats.likelihoods import Link
from omicweave.stats.survival import compute_concordance_index

ARRAY_LAYER_NAME = "features"
MAX_CLASSES = 20
"""A numeric `y` with more distinct values than this is treated as continuous."""


def make_cohort_from_array(
    values: np.ndarray, names: np.ndarray | None, outcome: Outcome | None
) -> Cohort:
    """Wrap a feature matrix in a single-layer cohort.

    Parameters
    ----------
    values : ndarray of shape (n_subjects, n_features)
        Feature matrix; NaN marks a missing value.
    names : ndarray of shape (n_features,) or None
        Feature names.
    outcome : Outcome or None
        Outcome of the subjects.
    """
    features = None if names is None else pd.DataFrame({"gene": ""}, index=names)
    layer = Layer.from_array(values.astype(np.float32), "phenotype", features)
    return Cohort(pd.RangeIndex(len(values)), {ARRAY_LAYER_NAME: layer}, outcome)


def make_outcome_from_array(y: Any, max_classes: int = MAX_CLASSES) -> tuple[Outcome, np.ndarray]:
    """Infer the `Outcome` of `y`, and return it with the original class labels."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if isinstance(y, Outcome):
        return y, np.array(y.classes)
    if isinstance(y, np.ndarray) and y.dtype.names:
        events, times = (y[name].astype(float) for name in y.dtype.names)
        if not np.isin(events[~np.isnan(times)], (0, 1)).all():
            raise UserError(
                f"y: the first field, {y.dtype.names[0]!r}, is not an event indicator (0 or 1); "
                "order the fields as (event, time)."
            )
        return Outcome("survival", times, events=events), np.empty(0)
    y = column_or_1d(y, warn=True)
    assert_all_finite(y, input_name="y")
    is_high_cardinality = y.dtype.kind in "iuf" and len(np.unique(y)) > max_classes
    if is_high_cardinality or type_of_target(y, "y", raise_unknown=True) == "continuous":
        return Outcome("continuous", y.astype(float)), np.empty(0)
    classes, class_indices = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise ValueError("y must contain at least two classes; got one class or none.")
    labels = tuple(map(str, classes))
    kind = "binary" if len(classes) == 2 else "multiclass"
    return Outcome(kind, class_indices.astype(float), labels), classes  # type: ignore[arg-type]


def _validate_label_order(cohort: Cohort, y: Any) -> None:
    """Reject a `y` that may be in the row order of the subject table instead of the cohort's.

    A Series is not realigned: model selection slices `y`, and scorers read it, by row index.
    """
    if y is None or isinstance(y, Outcome):
        return
    hint = "Pass a Series indexed by subject ID, as `y.loc[cohort.subjects]`."
    if len(y) != len(cohort):
        raise UserError(f"y has {len(y)} rows; expected {len(cohort)}, one per subject. {hint}")
    if isinstance(y, pd.Series | pd.DataFrame):
        ids, subjects = y.index.astype(str), cohort.subjects.astype(str)
        if ids.equals(subjects):
            return
        if not pd.api.types.is_integer_dtype(y.index) and ids.isin(subjects).any():
            raise UserError(f"y: its index is not in the order of `cohort.subjects`. {hint}")
    if cohort.is_reindexed and not _matches_outcome(cohort.outcome, y):
        raise UserError(
            "y: its row order is ambiguous, because cohort_from_frames sorted or omitted rows of "
            f"the subject table. {hint}"
        )


def _matches_outcome(outcome: Outcome | None, y: Any) -> bool:
    """Return whether `y` has the values of `outcome`, in any encoding of the classes."""
    if outcome is None:
        return False
    y = np.asarray(y)
    y = y[y.dtype.names[-1]] if y.dtype.names else y.ravel()
    if outcome.is_categorical:
        return np.array_equal(pd.factorize(y)[0], pd.factorize(outcome.values)[0])
    return y.dtype.kind in "iuf" and np.allclose(y, outcome.values, equal_nan=True)


def harmonize_cohort(cohort: Cohort, schema: CohortSchema) -> Cohort:
    """Recode the variants of `cohort`, matched by name, to the counted alleles of `schema`.

    Raises
    ------
    UserError
        If `cohort` has none of the features of `schema`, so that every value would be imputed.
    """
    layers, has_match = dict(cohort.layers), False
    for name in schema.layers.keys() & layers.keys():
        reference, query = schema.layers[name].features, layers[name].features
        shared_ids = reference.index.intersection(query.index)
        has_match |= len(shared_ids) > 0 or len(reference) == 0
        if len(shared_ids) and all(ALLELE_COLUMNS[0] in table for table in (reference, query)):
            _, swap_mask = compare_alleles(reference.loc[shared_ids], query.loc[shared_ids])
            if swap_mask.any():
                layers[name] = swap_alleles(layers[name], shared_ids[swap_mask])
    if layers and not has_match and any(len(layer.features) for layer in schema.layers.values()):
        raise UserError(
            f"X has none of the model's features, which are in {format_examples(schema.layers)}; "
            "expected the layer and feature names of the training cohort."
        )
    return replace(cohort, layers=layers)


def format_feature_names(table: pd.DataFrame) -> np.ndarray:
    """Format the `layer` and `feature` columns of `table` as "layer:feature"."""
    name_pairs = table[["layer", "feature"]].to_numpy()
    return np.array([f"{layer}:{feature}" for layer, feature in name_pairs], object)


class Predictor(ConfigurableEstimator):
    """Base class for estimators that predict an outcome of any kind from a cohort.

    A subclass stores its constructor arguments and implements `_fit` and `_predict`. All
    preprocessing and hyperparameter tuning use only the cohort passed to `_fit`. `fit`, `predict`
    and `predict_proba` also accept an array or data frame, which is treated as one layer.

    Attributes
    ----------
    outcome_kind_ : {"binary", "multiclass", "continuous", "survival"}
        Kind of the training outcome.
    classes_ : ndarray of shape (n_classes,)
        Class labels; empty unless the outcome is categorical.
    n_features_in_ : int
        Number of columns of a matrix, or length of `feature_names_in_` for a cohort.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        String column names of a data frame. For a cohort, "layer:feature" of each feature that the
        model reads; this excludes covariates, and screened-out, constant and rare features.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Trees, networks and `Weave` only: the `score` of `compute_feature_importances` on the
        labelled training subjects, rounded to two significant digits and normalized to sum to 1.
    schema_ : CohortSchema or None
        Model inputs, used to align new subjects; set when `X` is a cohort.
    withholding_reason_ : str or None
        Why `save` rejects the model, or None if it may be published.

    Examples
    --------
    >>> import numpy as np
    >>> from omicweave.models.base import Predictor
    >>> class MeanPredictor(Predictor):
    ...     def _fit(self, cohort):
    ...         self.mean_ = cohort.select_labelled().target.values.mean()
    ...
    ...     def _predict(self, cohort):
    ...         return np.full((len(cohort), 1), self.mean_)
    """

    outcome_kind_: OutcomeKind
    classes_: np.ndarray
    n_features_in_: int
    feature_names_in_: np.ndarray
    schema_: CohortSchema | None = None
    withholding_reason_: str | None = (
        "No model is saved: it was not fitted with disclosure control. Call its `fit` method."
    )
    feature_importances_: np.ndarray
    fitted_on_cohort_: bool = False

    has_feature_importances: ClassVar[bool] = False
    """Whether `fit` sets `feature_importances_`."""
    supports_batch_fit: ClassVar[bool] = False
    """Whether `fit_batch` is faster than fitting the predictors sequentially."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the predictor.

        Parameters
        ----------
        X : Cohort or array-like of shape (n_subjects, n_features)
            Training data. A cohort may include unlabelled subjects.
        y : array-like of shape (n_subjects,) or Outcome, optional
            Class labels, continuous values, or a structured array of (event, time). An `Outcome`
            sets the kind explicitly. If `X` is a cohort, its outcome is the default, and `y` must
            be in the order of `X.subjects`.

        Returns
        -------
        self
            The fitted predictor.

        Raises
        ------
        ValueError
            If the input is invalid, or `get_skip_reason` returns a reason.
        """
        is_matrix = not isinstance(X, Cohort)
        if not is_matrix:
            _validate_label_order(X, y)
            y = X.outcome if y is None else y
        outcome, classes = make_outcome_from_array(y, self._get_max_classes())
        cohort = self._to_cohort(X, True, outcome) if is_matrix else replace(X, outcome=outcome)
        if reason := self.get_skip_reason(cohort):
            raise UserError(reason)
        self.fit_batch([self], [cohort])
        self.fitted_on_cohort_ = not is_matrix
        self.set_fitted_attributes(cohort)
        self.classes_ = classes
        self.apply_disclosure_control(cohort)
        return self

    def apply_disclosure_control(self, cohort: Cohort) -> None:
        """Set `withholding_reason_` and `schema_` after `fit_batch`, and perturb if necessary.

        Statistics of the labelled subjects could be subtracted from those of all subjects.
        """
        self.withholding_reason_ = self._get_withholding_reason(cohort)
        self.__dict__.pop("schema_", None)  # from an earlier fit
        if self._get_scalers() and not self._is_fitted_on_matrix:
            self.schema_ = schema = self._fit_schema(cohort)
            if not cohort.target.labelled_mask.all():
                self._perturb_statistics(schema, cohort.select_labelled())

    def set_fitted_attributes(self, cohort: Cohort) -> None:
        """Set the scikit-learn attributes after `fit_batch`, which omits them for speed."""
        self.outcome_kind_, self.classes_ = cohort.target.kind, np.array(cohort.target.classes)
        if not self._is_fitted_on_matrix and (scalers := self._get_scalers()):
            table = pd.concat([scaler.feature_table for scaler in scalers]).drop_duplicates()
            self.feature_names_in_ = format_feature_names(table[table["layer"] != ""])
            self.n_features_in_, self.fitted_on_cohort_ = len(self.feature_names_in_), True
        if self.has_feature_importances:
            table = self.compute_feature_importances(cohort.select_labelled())
            assert table is not None
            scores = self._align_to_inputs(table, table[["score"]].to_numpy(float))[:, 0]
            # Exact moments of the training subjects would allow a differencing attack.
            scores = np.array([f"{score:.1e}" for score in scores], float)
            self.feature_importances_ = scores / (scores.sum() or 1)

    @classmethod
    def fit_batch(cls, predictors: Sequence[Self], cohorts: Sequence[Cohort]) -> None:
        """Fit `predictors[i]` on `cohorts[i]`. Networks override this to train in one batch."""
        for predictor, cohort in zip(predictors, cohorts, strict=True):
            predictor._fit(cohort)

    def predict_outcome(self, cohort: Cohort) -> np.ndarray:
        """Predict the outcome of subjects with any subset of the layers.

        Returns
        -------
        ndarray of shape (n_subjects, n_outputs)
            Probability of the positive class (binary), class probabilities (multiclass), value in
            the outcome's units (continuous) or log relative hazard (survival).
        """
        return self._predict(cohort)

    def _get_max_classes(self) -> int:
        return MAX_CLASSES

    def _is_classifier(self) -> bool:
        return getattr(self, "outcome_kind_", "binary") in ("binary", "multiclass")

    @available_if(lambda self: self._is_classifier())
    def decision_function(self, X: Any) -> np.ndarray:
        """Compute the log odds of `classes_[1]`, or one logit per class if there are over two."""
        scores = self._compute_scores(self._validate_input(X)).astype(np.float64)
        return scores[0] if len(scores) == 1 else scores.T

    @available_if(lambda self: self._is_classifier())
    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict class probabilities, of shape (n_subjects, n_classes), in `classes_` order."""
        predicted = self.predict_outcome(self._validate_input(X)).astype(np.float64)
        return np.hstack([1 - predicted, predicted]) if len(self.classes_) == 2 else predicted

    def predict(self, X: Any) -> np.ndarray:
        """Predict the class label, continuous value or log relative hazard of each subject."""
        if not self._is_classifier():
            return self.predict_outcome(self._validate_input(X))[:, 0].astype(np.float64)
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def score(self, X: Any, y: Any = None) -> float:
        """Return the accuracy, the R2 or, for a survival outcome, Harrell's concordance index.

        If `X` is a cohort and `y` is None, its labelled subjects are scored against its outcome.
        """
        if isinstance(X, Cohort):
            _validate_label_order(X, y)
            if y is None:
                X = X.select_labelled()
                y = X.target
        predicted = self.predict(X)
        if self.outcome_kind_ == "survival":
            y = make_outcome_from_array(y)[0]
            weights = np.ones((len(predicted), 1))
            return float(compute_concordance_index(y.values, y.events, predicted, weights)[0])
        if isinstance(y, Outcome):
            y = np.array(y.classes)[y.values.astype(int)] if y.is_categorical else y.values
        return (accuracy_score if self._is_classifier() else r2_score)(y, predicted)

    def get_skip_reason(self, cohort: Cohort) -> str | None:
        """Return why the method is not applicable to `cohort`, or None if it is applicable."""
        return None

    def compute_feature_importances(self, cohort: Cohort) -> pd.DataFrame | None:
        """Compute feature importances on the subjects of `cohort`.

        Returns
        -------
        DataFrame or None
            Columns `layer`, `feature`, `score` (non-negative; 0 for an unused feature) and
            `direction` (1 if the prediction increases with the feature, -1 if it decreases, else
            0). None if the method provides no importances.
        """
        return None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.required = True
        if self._is_classifier():
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags

    @property
    def _is_fitted_on_matrix(self) -> bool:
        return hasattr(self, "n_features_in_") and not self.fitted_on_cohort_

    def _validate_input(self, X: Any) -> Cohort:
        """Reject the other input type, whose features would all be imputed as missing."""
        check_is_fitted(self)
        name, is_cohort = type(self).__name__, isinstance(X, Cohort)
        if self._is_fitted_on_matrix and is_cohort and ARRAY_LAYER_NAME not in X.layers:
            raise UserError(f"{name} was fitted on a matrix; expected a matrix as X, got a Cohort.")
        if not is_cohort and not self._is_fitted_on_matrix:
            raise UserError(f"{name} was fitted on a Cohort; expected a Cohort as X, got a matrix.")
        if not is_cohort:
            return self._to_cohort(X, reset=False)
        return X if self.schema_ is None else harmonize_cohort(X, self.schema_)

    def _align_to_inputs(self, table: pd.DataFrame, values: np.ndarray) -> np.ndarray:
        """Reorder `values`, one row per row of `table`, by input feature; 0 for an unused one."""
        default_names = [f"x{index}" for index in range(self.n_features_in_)]
        row_ids = table["feature"] if self._is_fitted_on_matrix else format_feature_names(table)
        input_names = getattr(self, "feature_names_in_", default_names)
        return pd.DataFrame(values, row_ids).reindex(input_names, fill_value=0).to_numpy(copy=True)

    def _get_withholding_reason(self, cohort: Cohort) -> str | None:
        return get_withholding_reason(cohort)

    def _perturb_statistics(self, schema: CohortSchema, labelled: Cohort) -> None:
        attributes = {name: value for name, value in vars(self).items() if name.endswith("_")}
        self.__dict__.update(perturb_statistics(attributes, schema, labelled))

    def _fit_schema(self, cohort: Cohort) -> CohortSchema:
        """Compute the schema of the labelled subjects, for the features that screening retained."""
        table = pd.concat([scaler.feature_table for scaler in self._get_scalers()])
        layers = {
            name: layer.select_features(
                layer.features.index.isin(table["feature"][table["layer"] == name])
            )
            for name, layer in cohort.layers.items()
        }
        return CohortSchema.fit(replace(cohort, layers=layers).select_labelled(), cohort)

    def _get_scalers(self) -> list[CohortScaler]:
        """Return the fitted scalers, which define `feature_names_in_` for a cohort."""
        return []

    def _compute_scores(self, cohort: Cohort) -> np.ndarray:
        """Compute the decision scores, of shape (n_outputs, n_subjects)."""
        return Link(self.outcome_kind_).to_scores(self.predict_outcome(cohort), 1e-15).T

    def _to_cohort(self, X: Any, reset: bool, outcome: Any = None) -> Cohort:
        values = validate_data(self, X, reset=reset, ensure_all_finite="allow-nan")
        return make_cohort_from_array(values, getattr(self, "feature_names_in_", None), outcome)

    def _fit(self, cohort: Cohort) -> None:
        raise NotImplementedError

    def _predict(self, cohort: Cohort) -> np.ndarray:
        raise NotImplementedError
