"""Execution of the registered follow-up analyses."""

from collections.abc import Mapping
from typing import Any

from omicweave.core.cohort import Cohort
from omicweave.core.storable import Skipped
from omicweave.interpretation.followups.association_scan import scan_traits
from omicweave.interpretation.followups.design import FollowupDesign
from omicweave.interpretation.followups.markers import FollowupMarkers
from omicweave.interpretation.followups.references import ReferenceTables
from omicweave.interpretation.followups.registry import FOLLOWUPS, Followup, import_function
from omicweave.interpretation.followups.results import FollowupResult, FollowupResults
from omicweave.parameters.interpretation import FollowupParameters


def run_followup_analyses(
    cohort: Cohort,
    marker_set: FollowupMarkers,
    references: ReferenceTables,
    settings: FollowupParameters,
    seed: int = 0,
) -> FollowupResults:
    """Run every follow-up analysis whose declared requirements are met.

    Parameters
    ----------
    cohort : Cohort
        Study cohort.
    marker_set : FollowupMarkers
        Markers selected for follow-up.
    references : ReferenceTables
        Output of `normalize_references`.
    settings : FollowupParameters
        The `followup` parameters.
    seed : int
        Random seed.

    Returns
    -------
    FollowupResults
        A result or a skip reason for each key of `FOLLOWUPS`.
    """
    design = FollowupDesign(cohort, settings.adjust_for_exposures)
    inputs = {
        "cohort": cohort,
        "outcome": cohort.outcome or Skipped("The study has no outcome."),
        "design": design,
        "marker_set": marker_set,
        "scans": scan_traits(design, marker_set, settings.scan),
        "settings": settings,
        "seed": seed,
    }
    results: FollowupResults = {}
    for name, followup in FOLLOWUPS.items():
        results[name] = _run_followup(followup, results | inputs, references)
    return results


def _run_followup(
    followup: Followup, inputs: Mapping[str, Any], references: ReferenceTables
) -> FollowupResult | Skipped:
    """Call the analysis, or return the skip reason of its first unmet requirement."""
    for name in followup.requires:
        if _get_if_available(inputs[name]) is None:
            return inputs[name]
    entries: list[Any] = [references.get(name) for name in followup.references]
    tables = list(map(_get_if_available, entries))
    if followup.requires_reference and tables and all(table is None for table in tables):
        entry_names = " or ".join(f"`{name}`" for name in followup.references)
        return next(filter(None, entries), Skipped(f"The catalog has no {entry_names}."))
    arguments = [_get_if_available(inputs[name]) for name in followup.inputs]
    return import_function(followup.function)(*arguments, *tables)


def _get_if_available[T](value: T | Skipped) -> T | None:
    return None if isinstance(value, Skipped) else value
