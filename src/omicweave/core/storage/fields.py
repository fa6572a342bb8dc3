"""Extraction of an object's fields for storage, and validated construction from stored fields."""

import annotationlib
import dataclasses
import inspect
import typing
from collections.abc import Collection, Mapping
from types import NoneType
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel

from omicweave.core.errors import UserError
from omicweave.core.prior_graph import PriorGraph
from omicweave.core.storable import Storable

OPTIONAL_FITTED_ATTRIBUTES = {
    "classes_",
    "feature_names_in_",
    "n_features_in_",
    "outcome_kind_",
    "feature_importances_",
}
"""Set by `fit` for some inputs only, and never by `fit_batch`."""
TRANSIENT_ATTRIBUTES = {"solution_"}
"""Fitted attributes that hold subject-level data and are not needed for prediction."""
_EXACT_TYPES = (NoneType, np.ndarray, pd.DataFrame, pd.Series, pd.Index, Storable, dict)
_SCALAR_TYPES = (int, float, str)


class FieldError(ValueError):
    """A field is missing, is not declared by its class, or has a value of the wrong type."""


def get_fields(value: Any) -> dict[str, Any]:
    """Return the fields that define a dataclass, a parameters object or an estimator.

    Parameters
    ----------
    value : Storable or pydantic.BaseModel
        An estimator contributes its hyperparameters and its fitted attributes.

    Returns
    -------
    fields : dict
        Values by field name. Cached properties are excluded.
    """
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, BaseModel):
        return dict(value)
    fitted_state = {name: item for name, item in vars(value).items() if _is_fitted_attribute(name)}
    _validate_names(fitted_state, _get_annotations(type(value)), required=())
    parameters = value.get_params(deep=False)
    # The sources list the variants that failed quality control, which one subject may carry.
    if fitted_state and isinstance(prior := parameters.get("prior"), PriorGraph):
        parameters["prior"] = prior.get_for_split(None)
    return parameters | fitted_state


def construct_object(stored_class: type, fields: dict[str, Any]) -> Any:
    """Construct an instance through its constructor, after validating the fields.

    Parameters
    ----------
    stored_class : type
        A dataclass, a parameters class or an estimator class.
    fields : dict
        The output of `get_fields`. A field with a default may be absent.

    Returns
    -------
    value : object
        The instance of `stored_class`.

    Raises
    ------
    FieldError
        If a field is missing or undeclared, or its value does not match its annotation.
    """
    if issubclass(stored_class, BaseModel):
        try:
            return stored_class.model_validate(fields)
        except UserError as error:
            raise FieldError(f"a field is invalid ({str(error).rstrip('.')})") from error

    annotations, parameters = _get_annotations(stored_class), _get_parameters(stored_class)
    fitted_state = {name: item for name, item in fields.items() if name not in parameters}
    declared_names = {name for name in annotations if _is_fitted_attribute(name)} - set(parameters)
    required = {name for name, item in parameters.items() if item.default is item.empty}
    if fitted_state:
        required |= {name for name in declared_names if not hasattr(stored_class, name)}
    _validate_names(fields, {*parameters, *declared_names}, required - OPTIONAL_FITTED_ATTRIBUTES)
    # As in scikit-learn, an estimator validates its hyperparameters in `fit`.
    for name, item in (fields if dataclasses.is_dataclass(stored_class) else fitted_state).items():
        if not _matches_annotation(item, annotations[name]):
            raise FieldError(f"field {name!r} cannot be a {type(item).__name__}")
    value = stored_class(**{name: fields[name] for name in parameters if name in fields})
    vars(value).update(fitted_state)
    return value


def _validate_names(
    actual: Collection[str], declared: Collection[str], required: Collection[str]
) -> None:
    if undeclared := sorted(set(actual) - set(declared)):
        raise FieldError(f"field {undeclared[0]!r} is not declared by its class")
    if missing := sorted(set(required) - set(actual)):
        raise FieldError(f"field {missing[0]!r} is missing")


def _is_fitted_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_") and name not in TRANSIENT_ATTRIBUTES


def _get_annotations(stored_class: type) -> dict[str, Any]:
    return typing.get_type_hints(stored_class, format=annotationlib.Format.FORWARDREF)


def _get_parameters(stored_class: type) -> Mapping[str, inspect.Parameter]:
    signature = inspect.signature(stored_class, annotation_format=annotationlib.Format.FORWARDREF)
    return signature.parameters


def _matches_annotation(value: Any, annotation: Any) -> bool:
    """Check the outermost type. Scalar types are interchangeable, as are lists and tuples."""
    origin = typing.get_origin(annotation) or annotation
    if origin is typing.Union:
        return any(_matches_annotation(value, member) for member in typing.get_args(annotation))
    if origin is Literal:
        return isinstance(value, _SCALAR_TYPES) and value in typing.get_args(annotation)
    if not isinstance(origin, type):
        return True
    if issubclass(origin, _SCALAR_TYPES):
        return isinstance(value, _SCALAR_TYPES)
    if origin in (list, tuple):
        return isinstance(value, list | tuple)
    return not issubclass(origin, _EXACT_TYPES) or isinstance(value, origin)
