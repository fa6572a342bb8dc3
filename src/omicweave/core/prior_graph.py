"""The prior graph over a cohort's features."""

from dataclasses import dataclass, replace

import pandas as pd

from omicweave.core.splitting import Split
from omicweave.core.storable import Storable


@dataclass(frozen=True, eq=False)
class PriorSources(Storable):
    """The reference data from which the graph of any selection of a cohort's features is built.

    Attributes
    ----------
    variants : DataFrame
        Gene links of all variants, including those that failed quality control.
    pairs : DataFrame
        Interactions as upper-case `gene` and `partner`.
    targets : list of str
        Current symbols of the requested target genes; empty to select them from the features.
    max_targets : int
        Maximum number of target genes selected from the features.
    """

    variants: pd.DataFrame
    pairs: pd.DataFrame
    targets: list[str]
    max_targets: int


@dataclass(frozen=True, eq=False)
class PriorGraph(Storable):
    """The features that pass the bottom-up filter, and the edges between them.

    Attributes
    ----------
    nodes : DataFrame
        Has a range index and the columns `role` (variant, gene or protein), `layer`, `feature` and
        `gene`. An unmeasured intermediate gene or protein has "" as its layer and its symbol as its
        feature.
    edges : DataFrame
        Has the columns `source` and `target` (row indices of `nodes`), `kind` and `evidence`.
        `kind` is `variant_gene` (A1 in the TransFuse paper); `gene_protein` (A2, including each
        gene's edge to its product); or `protein_protein` (A3, symmetric, without self-loops).
    filter_counts : DataFrame
        The `count` that remains after each `step` of the filter.
    """

    nodes: pd.DataFrame
    edges: pd.DataFrame
    filter_counts: pd.DataFrame
    fold_graphs: dict[str, PriorGraph] | None = None
    """The graph over each fold's selected features, keyed by `Split.feature_key`."""
    sources: PriorSources | None = None
    """The data from which further fold graphs are built. Saved models exclude them."""

    def get_for_split(self, split: Split | None) -> PriorGraph:
        """Return the fold graph of `split`, or the cohort's, without `fold_graphs` or `sources`."""
        graph = self.fold_graphs.get(split.feature_key) if split and self.fold_graphs else None
        return graph or replace(self, fold_graphs=None, sources=None)
