"""Construction of the prior graph from a cohort's features and reference tables."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from omicweave.core.cohort import Cohort
from omicweave.core.errors import UserError
from omicweave.core.formatting import format_examples
from omicweave.core.layer import Role
from omicweave.core.prior_graph import PriorGraph, PriorSources
from omicweave.core.splitting import Split
from omicweave.core.storable import Skipped
from omicweave.io.references.gene_names import GeneSymbolResolver, resolve_gene_symbols
from omicweave.parameters.preprocessing import PriorParameters
from omicweave.preprocessing.priors.regulation import (
    LINK_COLUMNS,
    POSITIONAL_EVIDENCE,
    RegulatoryMap,
)

NODE_COLUMNS = ["role", "layer", "feature", "gene"]
logger = logging.getLogger(__name__)


def resolve_location_symbols(
    locations: pd.DataFrame, gene_names: GeneSymbolResolver | None
) -> pd.DataFrame:
    """Update the symbols of gene `locations`; Ensembl and Entrez IDs take precedence."""
    symbols = resolve_gene_symbols(locations["gene"], gene_names)
    if gene_names:
        for column in ("ensembl", "entrez"):
            by_id = locations[column].map(gene_names.get_symbol)
            symbols = np.where(by_id != "", by_id, symbols)
    return locations.assign(gene=symbols)


def normalize_interaction_pairs(
    interactions: pd.DataFrame, gene_names: GeneSymbolResolver | None
) -> pd.DataFrame:
    """List each interaction once per direction, as upper-case `gene` and `partner`."""
    gene_ids = interactions.iloc[:, :2].astype(str).to_numpy().ravel()
    symbols = make_symbol_keys(resolve_gene_symbols(gene_ids, gene_names)).reshape(-1, 2)
    pairs = pd.DataFrame(np.vstack([symbols, symbols[:, ::-1]]), columns=["gene", "partner"])
    return pairs[pairs["gene"] != pairs["partner"]].drop_duplicates(ignore_index=True)


def make_symbol_keys(symbols: np.ndarray | pd.Series) -> np.ndarray:
    """Convert symbols to upper case, so that C9orf72 and C9ORF72 compare equal."""
    codes, unique_symbols = pd.factorize(symbols)
    return np.array([symbol.upper() for symbol in unique_symbols], object)[codes]


def build_prior(
    cohort: Cohort,
    interactions: pd.DataFrame | None,
    gene_locations: pd.DataFrame | None = None,
    binding_sites: pd.DataFrame | None = None,
    loops: pd.DataFrame | None = None,
    eqtls: pd.DataFrame | None = None,
    gene_names: GeneSymbolResolver | None = None,
    parameters: PriorParameters | dict[str, Any] | None = None,
    splits: Sequence[Split] = (),
) -> PriorGraph | Skipped:
    """Build the variant-gene-protein prior graph of a cohort.

    Only feature annotations are used; neither values nor outcomes are read.

    Parameters
    ----------
    cohort : Cohort
        Cohort whose features become the nodes.
    interactions : DataFrame or None
        Gene interactions, with the two genes of each pair in the first two columns.
    gene_locations : DataFrame or None, default=None
        Gene coordinates, which link SNPs to genes by upstream region.
    binding_sites : DataFrame or None, default=None
        Variants at transcription factor binding sites. If provided, positional links are restricted
        to them. Requires `gene_locations`.
    loops : DataFrame or None, default=None
        Chromatin loops, which link distal SNPs to promoters. Requires `gene_locations`.
    eqtls : DataFrame or None, default=None
        eQTL associations, used if `parameters.eqtl_links` is True.
    gene_names : GeneSymbolResolver or None, default=None
        Resolver of gene identifiers to current symbols.
    parameters : PriorParameters, dict or None, default=None
        Target genes and link options. None selects the defaults.
    splits : Sequence[Split], default=()
        Splits, each of which gets a graph of the features that its training set retains.

    Returns
    -------
    PriorGraph or Skipped
        The graph; `Skipped` if `interactions` is None or no layer maps to genes.

    Raises
    ------
    UserError
        If the graph is empty, a required table or target gene is missing, or genome builds differ.

    Examples
    --------
    >>> import pandas as pd
    >>> from omicweave import build_prior, cohort_from_frames
    >>> ids = ["S1", "S2", "S3"]
    >>> clinical = pd.DataFrame({"age": [61, 70, 83]}, index=ids)
    >>> rna = pd.DataFrame({"APOE": [0.1, 1.2, 0.4], "APP": [1.5, 0.2, 0.9]}, index=ids)
    >>> cohort = cohort_from_frames(clinical, {"rna": (rna, "gene")})
    >>> prior = build_prior(cohort, pd.DataFrame([("APOE", "APP")]))
    >>> prior.nodes["role"].tolist()
    ['gene', 'gene', 'protein', 'protein']
    """
    if interactions is None:
        return Skipped("The catalog has no `interactions`, so there is no prior graph.")
    parameters = PriorParameters.model_validate(parameters)
    regulatory = _build_regulatory_map(
        gene_locations, binding_sites, loops, eqtls, gene_names, parameters
    )
    variants = _link_variants(cohort, regulatory)
    if not cohort.get_layers_by_role("gene", "protein") and not cohort.has_features(variants).any():
        return Skipped("No layer has genes, proteins or variants in genes for a prior graph.")
    pairs = normalize_interaction_pairs(interactions, gene_names)
    targets = [str(symbol) for symbol in resolve_gene_symbols(parameters.targets or [], gene_names)]
    sources = PriorSources(variants, pairs, targets, parameters.max_targets)
    prior = _build_graph(cohort, sources, validate=True)
    # No fold can use an interaction whose partner is neither a target nor linked to a feature.
    genes = [_list_feature_genes(cohort, role)["key"] for role in ("gene", "protein")]
    keys = {*map(str.upper, targets), *pd.concat([variants["key"], *genes]).unique()}
    sources = replace(sources, pairs=pairs[pairs["partner"].isin(keys)].reset_index(drop=True))
    return build_fold_graphs(replace(prior, sources=sources), cohort, splits)


def build_fold_graphs(prior: PriorGraph, cohort: Cohort, splits: Sequence[Split]) -> PriorGraph:
    """Add a graph for each distinct feature selection among `splits` that has none yet.

    Parameters
    ----------
    prior : PriorGraph
        Prior graph.
    cohort : Cohort
        Cohort from which `prior` was built.
    splits : Sequence[Split]
        Cross-validation splits.

    Returns
    -------
    PriorGraph
        The prior with `fold_graphs`; unchanged, with a warning, if it has no `sources`.
    """
    graphs = dict(prior.fold_graphs or {})
    for split in splits:
        if split.feature_selections and (key := split.feature_key) not in graphs:
            if prior.sources is None:
                logger.warning(
                    "The prior graph has no reference data, so all folds use the same graph. For "
                    "one graph per fold, pass a prior that `build_prior` returned."
                )
                return prior
            graphs[key] = _build_graph(split.apply_to_cohort(cohort), prior.sources, validate=False)
    return replace(prior, fold_graphs=graphs or None)


def _build_graph(cohort: Cohort, prior_sources: PriorSources, validate: bool) -> PriorGraph:
    """Build one graph; `validate` is False for folds, whose graphs may be empty."""
    proteins = _list_feature_genes(cohort, "protein")
    transcripts = _list_feature_genes(cohort, "gene")
    variants = prior_sources.variants[cohort.has_features(prior_sources.variants)]
    pairs = prior_sources.pairs

    # As in TransFuse, positional links require measured expression of the gene, if there is any.
    if len(transcripts):
        unmeasured = ~variants["key"].isin(transcripts["key"])
        variants = variants[~(unmeasured & variants["evidence"].isin(POSITIONAL_EVIDENCE))]
    sources = pd.concat([transcripts, variants[variants["kept"]]])
    targets = _select_targets(proteins, sources, prior_sources, validate)
    target_pairs = pairs[pairs["partner"].isin(targets["key"])]
    if validate:
        _require_interactions(target_pairs, targets, pd.concat([sources, proteins]), pairs)

    self_pairs = pd.DataFrame({"gene": targets["key"], "partner": targets["key"]})
    self_pairs = self_pairs.assign(evidence="same gene")
    gene_pairs = pd.concat([self_pairs, target_pairs.assign(evidence="interaction")])
    linked_variants = variants[variants["key"].isin(gene_pairs["gene"])]
    links = linked_variants[linked_variants["kept"]]
    gene_nodes = _add_latent_nodes(
        transcripts[transcripts["key"].isin(gene_pairs["gene"])], links, "gene"
    )
    selected_proteins = proteins[proteins["key"].isin(targets["key"]) | (proteins["key"] == "")]
    protein_nodes = _add_latent_nodes(selected_proteins, targets, "protein")
    nodes, edges = _build_nodes_and_edges(links, gene_nodes, protein_nodes, gene_pairs)

    for name in sorted(set(variants["layer"]) - set(links["layer"])) if validate else ():
        cause = (
            "is in `binding_sites`"
            if name in set(linked_variants["layer"])
            else "is in the network"
        )
        logger.warning("No variant of layer %r that is linked to a gene %s.", name, cause)
    filter_counts = {
        "protein features": _count_features(proteins),
        "target genes": len(targets),
        "interaction partners of target genes": len(
            set(target_pairs["gene"]) - set(targets["key"])
        ),
        "gene features retained": _count_features(gene_nodes),
        "variants mapped to network genes": _count_features(linked_variants),
        "variants retained": _count_features(links),
        "edges": len(edges),
    }
    return PriorGraph(nodes, edges, pd.DataFrame(filter_counts.items(), columns=["step", "count"]))


def _build_regulatory_map(
    gene_locations: pd.DataFrame | None,
    binding_sites: pd.DataFrame | None,
    loops: pd.DataFrame | None,
    eqtls: pd.DataFrame | None,
    gene_names: GeneSymbolResolver | None,
    parameters: PriorParameters,
) -> RegulatoryMap:
    if gene_locations is not None:
        gene_locations = resolve_location_symbols(gene_locations, gene_names)
    elif loops is not None or binding_sites is not None:
        raise UserError("`loops` and `binding_sites` have no gene column; add `gene_locations`.")
    if not parameters.eqtl_links:
        eqtls = None
    elif eqtls is None:
        raise UserError("`prior.eqtl_links` is set, but the catalog has no `eqtls`; add them.")
    else:
        eqtls = eqtls.assign(gene=resolve_gene_symbols(eqtls["gene"], gene_names))
    return RegulatoryMap(parameters.upstream, gene_locations, binding_sites, loops, eqtls)


def _list_feature_genes(cohort: Cohort, role: Role) -> pd.DataFrame:
    """Return one row per feature of `role` and gene; `key` is "" without a gene."""
    rows = [
        (role, name, feature, genes, symbol, symbol.upper())
        for name, layer in cohort.get_layers_by_role(role).items()
        for feature, genes in layer.features["gene"].items()
        for symbol in genes.split() or [""]
    ]
    return pd.DataFrame(rows, columns=[*NODE_COLUMNS, "symbol", "key"], dtype=object)


def _link_variants(cohort: Cohort, regulatory: RegulatoryMap) -> pd.DataFrame:
    tables = []
    for name, layer in cohort.get_layers_by_role("variant").items():
        layer = layer.get_unfiltered()
        links = regulatory.link_variants_to_genes(name, layer)
        order = np.argsort(layer.features.index.get_indexer(links["feature"]), kind="stable")
        tables.append(links.iloc[order].assign(layer=name))
    empty_links = pd.DataFrame(columns=[*LINK_COLUMNS, "kept", "layer"]).astype({"kept": bool})
    links = pd.concat(tables, ignore_index=True) if tables else empty_links
    return links.assign(role="variant", symbol=links["gene"], key=make_symbol_keys(links["gene"]))


def _select_targets(
    proteins: pd.DataFrame, sources: pd.DataFrame, prior_sources: PriorSources, validate: bool
) -> pd.DataFrame:
    """Select the genes that get a protein node, as columns `symbol` and `key`."""
    pairs, max_targets = prior_sources.pairs, prior_sources.max_targets
    if prior_sources.targets:
        symbols = np.array(prior_sources.targets, object)
        requested = pd.DataFrame({"symbol": symbols, "key": make_symbol_keys(symbols)})
        valid_keys = pd.concat([pairs["gene"], proteins["key"], sources["key"]])
        if validate and len(
            invalid_symbols := requested.loc[~requested["key"].isin(valid_keys), "symbol"]
        ):
            raise UserError(
                f"`prior.targets`: {format_examples(invalid_symbols)} are in no layer and not in "
                "`interactions`."
            )
        return requested.drop_duplicates("key")
    candidates = (proteins if len(proteins) else sources)[["symbol", "key"]].query("key != ''")
    candidates = candidates.drop_duplicates("key").sort_values("key", ignore_index=True)
    if len(candidates) <= max_targets:
        return candidates
    if validate:
        logger.warning(
            "The prior graph starts from the %d highest-degree of %d genes; see `prior.targets`.",
            max_targets,
            len(candidates),
        )
    measured = pairs["partner"].isin(pd.concat([proteins["key"], sources["key"]]))
    partner_counts = pairs.loc[measured, "gene"].value_counts()
    degree = candidates["key"].map(partner_counts).astype(float).fillna(0)
    return candidates.loc[degree.nlargest(max_targets).index].sort_index()


def _require_interactions(
    target_pairs: pd.DataFrame, targets: pd.DataFrame, measured: pd.DataFrame, pairs: pd.DataFrame
) -> None:
    if target_pairs["gene"].isin(measured["key"]).any():
        return
    hint = (
        "map the features to gene symbols with the layer's `genes` or with `gene_names`, or "
        "remove `interactions`."
    )
    if target_pairs.empty:
        seeds = targets["symbol"] if len(targets) else measured.sort_values("role")["feature"][::-1]
        raise UserError(
            f"The prior graph is empty: the filter starts from {format_examples(seeds)}, and none "
            f"is in `interactions`, which has {format_examples(pairs['gene'].unique())}; {hint}"
        )
    raise UserError(
        f"The prior graph is empty: no partner of the target genes "
        f"({format_examples(target_pairs['gene'].unique())}) is among the layers' features "
        f"({format_examples(measured['feature'].unique())}); {hint}"
    )


def _add_latent_nodes(measured: pd.DataFrame, required: pd.DataFrame, role: Role) -> pd.DataFrame:
    """Append an unmeasured node for each gene in `required` that is not in `measured`."""
    unmeasured = required[~required["key"].isin(measured["key"])].drop_duplicates("key")
    latent_nodes = unmeasured.assign(
        role=role, layer="", feature=unmeasured["symbol"], gene=unmeasured["symbol"]
    )
    return pd.concat([measured, latent_nodes[measured.columns]], ignore_index=True)


def _build_nodes_and_edges(
    variants: pd.DataFrame, genes: pd.DataFrame, proteins: pd.DataFrame, gene_pairs: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Index the nodes and expand gene pairs to edges between their features."""
    variants = variants.drop_duplicates(["layer", "feature", "key"])
    rows = pd.concat([variants, genes, proteins], ignore_index=True)
    rows["node"] = rows.groupby(["role", "layer", "feature"], sort=False).ngroup()
    nodes = rows.drop_duplicates("node").set_index("node")[NODE_COLUMNS]
    variants, genes, proteins = (rows[rows["role"] == r] for r in ("variant", "gene", "protein"))
    linked_genes = variants.groupby("node")["symbol"].agg(" ".join)
    nodes.loc[linked_genes.index, "gene"] = linked_genes

    def get_endpoints(table: pd.DataFrame, end: str, key: str) -> pd.DataFrame:
        return pd.DataFrame({end: table["node"], key: table["key"]})

    protein_inputs = gene_pairs.merge(get_endpoints(proteins, "target", "partner"), on="partner")
    interaction_edges = protein_inputs[protein_inputs["evidence"] == "interaction"]
    regulated = get_endpoints(variants, "source", "gene").assign(evidence=variants["evidence"])
    edges_by_kind = {
        "variant_gene": regulated.merge(get_endpoints(genes, "target", "gene"), on="gene"),
        "gene_protein": protein_inputs.merge(get_endpoints(genes, "source", "gene"), on="gene"),
        "protein_protein": interaction_edges.merge(
            get_endpoints(proteins, "source", "gene"), on="gene"
        ),
    }
    edges = pd.concat([table.assign(kind=kind) for kind, table in edges_by_kind.items()])
    edges = edges.query("source != target").drop_duplicates(["source", "target"])
    edges = edges.sort_values(["source", "target"], ignore_index=True)
    return nodes.reset_index(drop=True), edges[["source", "target", "kind", "evidence"]]


def _count_features(rows: pd.DataFrame) -> int:
    return len(rows[rows["layer"] != ""].drop_duplicates(["layer", "feature"]))
