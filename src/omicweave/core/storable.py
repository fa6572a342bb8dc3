"""The base class of stored objects, and the result of a skipped step."""

from collections.abc import Mapping
from dataclasses import dataclass


class Storable:
    """Base class of the dataclasses and estimators that `core.storage` saves.

    A concrete subclass needs a type tag in `core.storage.registry`. Its fields may be scalars,
    bytes, arrays, pandas objects, parameter objects, other storables, and lists, tuples or
    dictionaries of these. An estimator declares each fitted attribute with a class annotation.
    """


@dataclass(frozen=True)
class Skipped(Storable):
    """A placeholder for a result that was not computed. `reason` is a sentence for the report."""

    reason: str


def get_skip_reasons(results: Mapping[str, object]) -> dict[str, str]:
    """Return the reason of each value of `results` that is `Skipped`, by key."""
    return {key: value.reason for key, value in results.items() if isinstance(value, Skipped)}
