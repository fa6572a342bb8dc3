"""Construction of Kedro nodes that propagate skipped results."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from kedro.pipeline import Node

from omicweave.core.storable import Skipped


def create_node(
    function: Callable[..., Any],
    inputs: list[str] | dict[str, str],
    outputs: str | list[str],
    required: Sequence[str] = (),
    **options: Any,
) -> Node:
    """Create a node that is named after `function` and skipped with its `required` inputs.

    Parameters
    ----------
    function : callable
        Node function. If it returns a single `Skipped`, that is the value of all outputs.
    inputs, outputs
        Dataset names, as for `Node`.
    required : sequence of str, default=()
        Dataset names among `inputs`. If any is `Skipped`, `function` is not called, and the first
        such value is the value of all outputs.
    **options
        Further arguments of `Node`, such as `tags` and `namespace`.

    Returns
    -------
    Node
        The node.
    """

    @wraps(function)
    def run_unless_skipped(*args: Any, **kwargs: Any) -> Any:
        if isinstance(inputs, dict):
            values = {name: kwargs[argument] for argument, name in inputs.items()}
        else:
            values = dict(zip(inputs, args, strict=True))
        skipped = [values[name] for name in required if isinstance(values[name], Skipped)]
        result = skipped[0] if skipped else function(*args, **kwargs)
        is_broadcast = isinstance(result, Skipped) and isinstance(outputs, list)
        return [result] * len(outputs) if is_broadcast else result

    # Kedro validates `inputs` against this signature, and ignores `__wrapped__`.
    run_unless_skipped.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    return Node(run_unless_skipped, inputs, outputs, name=function.__name__, **options)
