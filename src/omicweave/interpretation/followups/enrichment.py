"""Pathway, Gene Ontology and disease enrichment of the follow-up genes."""

import pandas as pd

from omicweave.core.formatting import format_count
from omicweave.core.storable import Skipped
from omicweave.interpretation.followups.markers import EnrichmentQuery, FollowupMarkers
from omicweave.interpretation.followups.results import FollowupResult, concatenate_tables
from omicweave.parameters.interpretation import FollowupParameters
from omicweave.stats.enrichment import build_enrichment_map, run_over_representation_analysis

ENRICHMENT_CAVEAT = (
    "The background is the set of selectable genes, not the genome. The hypergeometric test "
    "assumes independent genes, so it is anticonservative when correlated genes are co-selected."
)
SUBNETWORK_CAVEAT = (
    " Sub-network genes are linked by known interactions, so they share pathways by construction."
)


def run_enrichment_analysis(
    marker_set: FollowupMarkers, settings: FollowupParameters, gene_sets: pd.DataFrame
) -> FollowupResult | Skipped:
    """Run over-representation analysis of each query against its background genes.

    Parameters
    ----------
    marker_set : FollowupMarkers
        Markers selected for follow-up.
    settings : FollowupParameters
        Provides `enrichment` and the significance level `alpha`.
    gene_sets : DataFrame
        One row per term and gene.

    Returns
    -------
    FollowupResult or Skipped
        The table `terms`, and the enrichment map of the significant terms as `map_nodes` and
        `map_edges`.
    """
    if not marker_set.enrichment_queries:
        return Skipped("Enrichment requires at least two genes selected by one method.")
    results: dict[str, dict[str, pd.DataFrame]] = {"terms": {}, "map_nodes": {}, "map_edges": {}}
    sentences = []
    for name, query in marker_set.enrichment_queries.items():
        genes, background = query.genes, query.background_genes
        terms = run_over_representation_analysis(genes, background, gene_sets, settings.enrichment)
        if terms.empty:
            continue
        terms.insert(terms.shape[1] - 1, "significant", terms["q_value"] <= settings.alpha)
        significant = terms[terms["significant"]]
        results["terms"][name] = terms[terms["overlap"] > 0]
        nodes, edges = _build_map_tables(significant, query, gene_sets, settings)
        results["map_nodes"][name], results["map_edges"][name] = nodes, edges
        sentence = (
            f"{name} ({format_count(len(query.genes), 'gene')}): {len(significant):,} of "
            f"{format_count(len(terms), 'term')} enriched"
        )
        sentences.append(sentence + "".join(f" (top: {term})" for term in significant["term"][:1]))
    if not sentences:
        return Skipped(
            f"No term has between {settings.enrichment.min_size} and "
            f"{settings.enrichment.max_size} background genes. Check that the gene sets are "
            "for this species and use gene symbols, or add `gene_names` to the catalog."
        )
    tables = {key: concatenate_tables(by_query, "query") for key, by_query in results.items()}
    caveat = ENRICHMENT_CAVEAT
    if "subnetwork" in marker_set.enrichment_queries:
        caveat += SUBNETWORK_CAVEAT
    return FollowupResult(tables, " ".join(f"For {sentence}." for sentence in sentences), caveat)


def _build_map_tables(
    significant: pd.DataFrame,
    query: EnrichmentQuery,
    gene_sets: pd.DataFrame,
    settings: FollowupParameters,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    nodes = significant[["term_id", "term", "overlap", "q_value"]]
    nodes = nodes.head(settings.enrichment.map_terms)
    term_ids = nodes["term_id"].to_numpy()
    in_background = gene_sets["gene"].isin(query.background_genes)
    rows = gene_sets[gene_sets["term_id"].isin(term_ids) & in_background]
    term_genes = [set(rows.loc[rows["term_id"] == term_id, "gene"]) for term_id in term_ids]
    clusters, edges = build_enrichment_map(term_genes, settings.enrichment.map_similarity)
    nodes = nodes.assign(cluster=clusters, representative=~pd.Index(clusters).duplicated())
    return nodes, edges.assign(source=term_ids[edges["source"]], target=term_ids[edges["target"]])
