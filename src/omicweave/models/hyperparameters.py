"""Access to the fields of parameters objects through scikit-learn's parameter interface."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from sklearn.base import BaseEstimator

from omicweave.core.storable import Storable
from omicweave.parameters.base import BaseParameters


class KeywordHyperparameters(BaseParameters):
    """Valid values of the constructor keywords of the linear and tree predictors."""

    alpha: PositiveFloat | None = None
    l1_ratio: float | None = Field(None, gt=0, le=1)
    graph_alpha: NonNegativeFloat | None = None
    n_estimators: PositiveInt | None = None
    max_depth: PositiveInt | None = None
    max_features: PositiveInt | None = None
    min_samples_split: PositiveFloat | None = None
    min_samples_leaf: PositiveInt = 1
    learning_rate: PositiveFloat | None = None


class ConfigurableEstimator(BaseEstimator, Storable):
    """Base class of estimators whose constructor takes parameters objects or equivalent dicts.

    `get_params` and `set_params` expose each field as a nested key, such as `tuning__inner_folds`.
    """

    _parameter_classes: ClassVar[Mapping[str, type[BaseParameters]]] = {}
    """Class of each constructor argument that is a parameters object."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor arguments and, if `deep`, the fields of parameters objects."""
        params = super().get_params(deep)
        for name, parameter_class in self._parameter_classes.items() if deep else ():
            params.update(_iter_nested_fields(name, parameter_class(), params[name]))
        return params

    def set_params(self, **params: Any) -> Self:
        """Set constructor arguments and nested keys. A parameters object is copied, not modified.

        Raises
        ------
        ValueError
            If a key is unknown, or the value of a nested key is invalid.
        """
        prefixes = tuple(f"{name}__" for name in self._parameter_classes)
        super().set_params(**{k: v for k, v in params.items() if not k.startswith(prefixes)})
        for name in self._parameter_classes:
            if keys := sorted(key for key in params if key.startswith(f"{name}__")):
                values = current = self._get_parameters(name)
                for key in keys:
                    values = _replace_nested_field(values, key.split("__")[1:], params[key])
                setattr(self, name, type(current).model_validate(values))
        return self

    def _get_parameters(self, name: str, *keywords: str) -> Any:
        """Validate the argument `name`; each of `keywords` that is not None overrides its field."""
        parameters = self._parameter_classes[name].model_validate(getattr(self, name))
        overrides = {key: value for key in keywords if (value := getattr(self, key)) is not None}
        return parameters.model_validate(dict(parameters) | overrides) if overrides else parameters


def _iter_nested_fields(
    prefix: str, defaults: BaseParameters, value: Any
) -> Iterator[tuple[str, Any]]:
    """Yield each nested key with its value, without validation, as `get_params` requires."""
    overrides = dict(value) if isinstance(value, Mapping | BaseParameters) else {}
    for name, default in defaults:
        yield f"{prefix}__{name}", (item := overrides.get(name, default))
        if isinstance(default, BaseParameters) and item is not None:
            yield from _iter_nested_fields(f"{prefix}__{name}", default, item)


def _replace_nested_field(section: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    fields = dict(section) if isinstance(section, Mapping | BaseParameters) else {}
    return fields | {path[0]: _replace_nested_field(fields.get(path[0]), path[1:], value)}
