"""Nodes of the `prior_graph` pipeline."""

import logging
from typing import Any

import pandas as pd

from omicweave.core.cohort import Cohort
from omicweave.core.prior_graph import PriorGraph
from omicweave.core.splitting import Split
from omicweave.core.storable import Skipped
from omicweave.parameters.preprocessing import PriorParameters

logger = logging.getLogger(__name__)


def build_prior_graph(
    cohort: Cohort,
    interactions: pd.DataFrame | None,
    gene_locations: pd.DataFrame | None,
    binding_sites: pd.DataFrame | None,
    loops: pd.DataFrame | None,
    eqtls: pd.DataFrame | None,
    gene_names: Any,
    parameters: PriorParameters,
) -> tuple[PriorGraph, pd.DataFrame] | Skipped:
    """Return the prior graph, and the counts at each of its filtering steps."""
    from omicweave.preprocessing.priors.graph_builder import build_prior

    references = interactions, gene_locations, binding_sites, loops, eqtls, gene_names
    prior = build_prior(cohort, *references, parameters)
    if isinstance(prior, Skipped):
        logger.info(prior.reason)
        return prior
    counts = ", ".join(f"{count:,} {step}" for step, count in prior.filter_counts.to_numpy())
    logger.info("Prior graph: %s.", counts)
    return prior, prior.filter_counts


def build_fold_graphs(prior: PriorGraph, cohort: Cohort, folds: list[Split]) -> PriorGraph:
    """Add, for each fold, the graph of the features that its training set retains."""
    from omicweave.preprocessing.priors import graph_builder

    return graph_builder.build_fold_graphs(prior, cohort, folds)
