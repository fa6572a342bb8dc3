"""Gene set over-representation analysis and enrichment maps."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from scipy import stats
from scipy.sparse.csgraph import connected_components

from omicweave.parameters.interpretation import EnrichmentParameters
from omicweave.stats.multiple_testing import adjust_p_values_bh


def run_over_representation_analysis(
    query: Collection[str],
    background: Collection[str],
    sets: pd.DataFrame,
    parameters: EnrichmentParameters,
) -> pd.DataFrame:
    """Run a one-sided hypergeometric test of each term within the size limits.

    Parameters
    ----------
    query : collection of str
        The selected genes.
    background : collection of str
        The gene universe. Other genes are dropped from the query and from the terms.
    sets : DataFrame
        One row per term and gene, with the columns `term_id`, `term` and `gene`.
    parameters : EnrichmentParameters
        The term size limits and the multiple-testing correction.

    Returns
    -------
    terms : DataFrame
        One row per tested term, sorted by `p_value`.
    """
    gene_codes, genes = pd.factorize(sets["gene"])
    term_codes, term_ids = pd.factorize(sets["term_id"])
    universe = set(background) & set(genes) if parameters.annotated_only else set(background)
    query_genes = universe.intersection(query)
    in_universe, in_query = genes.isin(universe)[gene_codes], genes.isin(query_genes)[gene_codes]
    sizes = np.bincount(term_codes[in_universe], minlength=len(term_ids))
    tested_indices = np.flatnonzero((sizes >= parameters.min_size) & (sizes <= parameters.max_size))
    sizes = sizes[tested_indices]
    overlaps = np.bincount(term_codes[in_query], minlength=len(term_ids))[tested_indices]

    query_size = len(query_genes)
    # Each distinct contingency table is tested once.
    table_keys, inverse = np.unique(sizes * (query_size + 1) + overlaps, return_inverse=True)
    size, overlap = np.divmod(table_keys, query_size + 1)
    p_values = stats.hypergeom.sf(overlap - 1, len(universe), size, query_size)[inverse]
    if parameters.correction == "bonferroni":
        q_values = np.minimum(p_values * len(p_values), 1)
    else:
        q_values = adjust_p_values_bh(p_values)

    term_genes: list[list[str]] = [[] for _ in term_ids]
    query_pairs = zip(genes[gene_codes[in_query]], term_codes[in_query].tolist(), strict=True)
    for name, index in sorted(query_pairs):
        term_genes[index].append(name)
    term_rows = np.empty(len(term_ids), int)
    term_rows[term_codes] = np.arange(len(term_codes))
    terms = pd.DataFrame(
        {
            "term_id": term_ids[tested_indices].astype(str),
            "term": sets["term"].iloc[term_rows[tested_indices]].to_numpy(object),
            "overlap": overlaps,
            "term_size": sizes,
            "query_size": query_size,
            "background_size": len(universe),
            "fold_enrichment": overlaps * len(universe) / (sizes * max(query_size, 1)),
            "p_value": p_values,
            "q_value": q_values,
            "genes": [" ".join(term_genes[index]) for index in tested_indices],
        }
    )
    return terms.sort_values("p_value", kind="stable", ignore_index=True)


def build_enrichment_map(
    gene_sets: list[set[str]], min_similarity: float
) -> tuple[np.ndarray, pd.DataFrame]:
    """Link similar gene sets and cluster them into connected components.

    Parameters
    ----------
    gene_sets : list of set of str
        The genes of each set.
    min_similarity : float
        The minimum mean of the Jaccard and overlap coefficients of two linked sets.

    Returns
    -------
    clusters : ndarray of shape (n_sets,)
        Cluster labels from 1, in order of first appearance.
    links : DataFrame
        The columns `source` and `target` (indices in `gene_sets`), `shared` and `similarity`.

    References
    ----------
    Merico et al., doi:10.1371/journal.pone.0013984.
    """
    overlaps = np.array([len(a & b) for a in gene_sets for b in gene_sets], int)
    overlaps = overlaps.reshape(len(gene_sets), len(gene_sets))
    sizes = overlaps.diagonal()
    jaccard = overlaps / (np.add.outer(sizes, sizes) - overlaps)
    similarity = (jaccard + overlaps / np.minimum.outer(sizes, sizes)) / 2
    adjacency = np.triu(similarity >= min_similarity, 1)
    source, target = np.nonzero(adjacency)
    links = {"source": source, "target": target, "shared": overlaps[adjacency]}
    clusters = connected_components(adjacency, directed=False)[1] + 1
    return clusters, pd.DataFrame(links | {"similarity": similarity[adjacency]})
