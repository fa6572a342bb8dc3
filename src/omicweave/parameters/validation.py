"""Validation of the merged parameters, with all errors reported in one line."""

from typing import Any

from omicweave.core.errors import UserError
from omicweave.parameters.base import ParameterError, format_details
from omicweave.parameters.project import ProjectParameters


def validate_parameters(
    merged: dict[str, Any], sources: dict[str, dict[str, Any]]
) -> ProjectParameters:
    """Validate the merged parameters and apply their defaults.

    Parameters
    ----------
    merged : dict
        The merged parameters. A top-level value of None selects the default.
    sources : dict of dict
        The parameters of each source by name, in merge order, used to locate errors.

    Returns
    -------
    parameters : ProjectParameters
        The validated parameters.

    Raises
    ------
    UserError
        Names the source, key and fix of every invalid value.
    """
    values = {key: value for key, value in merged.items() if value is not None}
    try:
        return ProjectParameters.model_validate(values)
    except ParameterError as error:
        for detail in error.details:
            if detail["type"] == "list_type":
                detail["hint"] += ", which must be set in a YAML file"
        raise UserError(format_details(error.details, sources)) from error
