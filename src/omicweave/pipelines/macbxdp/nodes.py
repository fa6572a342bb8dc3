"""Nodes of the `macbxdp` pipeline."""

import logging
from typing import Any

import pandas as pd

from omicweave.core.cohort import Cohort
from omicweave.core.splitting import Split
from omicweave.core.storable import Skipped
from omicweave.parameters.macbxdp import MACBxDPParameters
from omicweave.parameters.project import ComputeParameters

logger = logging.getLogger(__name__)


def fit_macbxdp(
    cohort: Cohort,
    folds: list[Split],
    parameters: MACBxDPParameters,
    compute: ComputeParameters,
    seed: int,
) -> tuple[Any, Any] | Skipped:
    """Cross-validate and refit all sparse CCA methods; return the fits and the MA-CBxDP model."""
    from omicweave.association.study import cross_validate_and_refit

    fits = cross_validate_and_refit(cohort, folds, parameters, seed, compute.device)
    if isinstance(fits, Skipped):
        logger.info(fits.reason)
        return fits
    if reason := fits.model.withholding_reason_:
        logger.warning("MA-CBxDP. %s", reason)
        return fits, Skipped(reason)
    return fits, fits.model


def tabulate_canonical_correlations(fits: Any) -> pd.DataFrame:
    """Tabulate the test-set canonical correlations by method, block and fold."""
    from omicweave.association import study

    return study.tabulate_canonical_correlations(fits)


def tabulate_weights(fits: Any) -> pd.DataFrame:
    """Tabulate the nonzero canonical weights of each method, fitted on all subjects."""
    from omicweave.association import study

    return study.tabulate_weights(fits)


def run_gxe_tests(
    fits: Any, parameters: MACBxDPParameters, compute: ComputeParameters
) -> tuple[pd.DataFrame, Any]:
    """Test all variant-exposure pairs; return their table, and the summary of the whole study."""
    from omicweave.association import study

    results = study.run_gxe_tests(fits, parameters, compute.device)
    return results.table, study.summarize_associations(fits, results, parameters)
