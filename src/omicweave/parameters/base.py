"""The base class of the parameter sections, and the errors that it raises."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from omicweave.core.errors import UserError


def _wrap_in_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


SCALAR_TO_LIST = BeforeValidator(_wrap_in_list)
"""Validator that converts a scalar to a one-element list."""


class ParameterError(UserError):
    """Invalid values of a parameters object."""

    details: list[dict[str, Any]]
    """The result of pydantic's `ValidationError.errors`, each with an added `hint`."""


class BaseParameters(BaseModel):
    """Immutable parameters that reject unknown keys and invalid values with a `UserError`.

    Each field needs a default and an attribute docstring, from which docs/parameters.md is
    generated.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, coerce_numbers_to_str=True
    )

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise _make_parameter_error(type(self), values, error) from None

    @classmethod
    def model_validate(cls, obj: Any, **options: Any) -> Self:
        """Return the instance `obj`, or build one from the dict `obj`; None gives the defaults."""
        try:
            return super().model_validate({} if obj is None else obj, **options)
        except ValidationError as error:
            raise _make_parameter_error(cls, obj, error) from None

    @model_validator(mode="wrap")
    @classmethod
    def _convert_keys_to_str(cls, values: Any, handler: Callable[[Any], Self]) -> Self:
        """Pydantic passes a dict to `__init__` as keywords, and a YAML key may be a number."""
        is_mapping = isinstance(values, Mapping)
        return handler({str(key): value for key, value in values.items()} if is_mapping else values)


def _make_parameter_error(
    model_class: type[BaseModel], values: Any, cause: ValidationError
) -> ParameterError:
    details = list(_iter_details(model_class, cause))
    name = model_class.__name__
    message = format_details(details, {name: values})
    error = ParameterError(f"{name}: {message.replace(f'{name}: ', '')}")
    error.details = details
    return error


def _iter_details(model_class: type[BaseModel], error: ValidationError) -> Iterator[dict[str, Any]]:
    """Flatten the errors; pydantic wraps the `ParameterError` of each nested section."""
    for detail in error.errors():
        if isinstance(cause := detail.get("ctx", {}).get("error"), ParameterError):
            yield from (item | {"loc": detail["loc"] + item["loc"]} for item in cause.details)
        else:
            yield {**detail, "hint": _format_hint(model_class, detail)}


def _format_hint(model_class: type[BaseModel], detail: Mapping[str, Any]) -> str:
    location, value, fields = detail["loc"], detail["input"], model_class.model_fields
    match detail["type"]:
        case "missing":
            return f"add the key '{location[-1]}'"
        case "extra_forbidden" if matches := get_close_matches(location[-1].lower(), fields, 1):
            return f"unknown key. Did you mean '{matches[0]}'?"
        case "extra_forbidden":
            return f"unknown key. Expected one of: {', '.join(fields)}"
        case "model_type":
            nested = get_nested_model_class(fields[location[0]].annotation) if location else None
            example = next(iter((nested or model_class).model_fields))
            return f"expected keys and values, such as `{example}: ...` (got {value!r})"
        case "list_type":
            return f"expected a list, such as [{value}]"
    message = detail["msg"].removeprefix("Value error, ").rstrip(".")
    return message if isinstance(value, dict) else f"{message} (got {value!r})"


def format_details(details: Sequence[Mapping[str, Any]], sources: Mapping[str, Any]) -> str:
    """Format `ParameterError.details` as one line, locating each in the named `sources`."""
    hints: dict[str, str] = {}
    for detail in details:
        hint = " ".join(detail["hint"].split())
        hints.setdefault(_format_location(detail["loc"], sources), hint)
    return " ".join(key + hint + "." * (hint[-1] != "?") for key, hint in hints.items())


def _format_location(location: Sequence[int | str], sources: Mapping[str, Any]) -> str:
    """Format the source and key of an error: the deepest key match, the last source in a tie."""
    matches: list[tuple[str, list[str]]] = []
    for source, value in sources.items():
        keys = []
        for key in location:
            if isinstance(value, list):
                value = {index: item for index, item in enumerate(value) if isinstance(item, dict)}
            if isinstance(value, Mapping) and key in value:
                keys.append(str(key))
                value = value[key]
        matches.insert(0, (source, keys))
    source, keys = max(matches, key=lambda item: len(item[1]))
    return f"{source}: {'.'.join(keys)}: " if keys else ""


def get_nested_model_class(annotation: Any) -> type[BaseModel] | None:
    """Return the first pydantic model class in the type `annotation`, or None."""
    if isinstance(annotation, type) and not get_args(annotation):
        return annotation if issubclass(annotation, BaseModel) else None
    return next(filter(None, map(get_nested_model_class, get_args(annotation))), None)
