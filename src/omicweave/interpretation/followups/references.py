"""Annotation of the follow-up markers with eQTL, GWAS and expression references."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from omicweave.core.alleles import match_variants
from omicweave.core.cohort import Cohort
from omicweave.core.formatting import format_count
from omicweave.core.layer import Layer
from omicweave.core.storable import Skipped
from omicweave.interpretation.followups.markers import FollowupMarkers, get_snp_layers
from omicweave.interpretation.followups.results import FollowupResult
from omicweave.io.references.gene_names import GeneSymbolResolver, resolve_gene_symbols
from omicweave.preprocessing.priors.graph_builder import make_symbol_keys, resolve_location_symbols

MAX_HEATMAP_GENES = 50
PHEWAS_COLUMNS = ["query", "kind", "source", "domain", "trait", "log10_p", "pubmed", "significant"]

ReferenceTables = Mapping[str, pd.DataFrame | Skipped | None]
"""Tables by catalog name; None for an absent entry, and `Skipped` for a missing optional file."""


def normalize_references(
    references: ReferenceTables, gene_names: GeneSymbolResolver | None
) -> ReferenceTables:
    """Return `references` with gene symbols normalized as in `select_markers`."""
    tables = dict(references)
    for name, table in references.items():
        if isinstance(table, pd.DataFrame):
            resolve = resolve_location_symbols if name == "gene_locations" else _resolve_symbols
            tables[name] = resolve(table, gene_names)
    return tables


def _resolve_symbols(table: pd.DataFrame, gene_names: GeneSymbolResolver | None) -> pd.DataFrame:
    """Normalize the `gene` column, or else a string index, in which current symbols win ties."""
    if "gene" not in table:
        if not pd.api.types.is_string_dtype(table.index):
            return table
        symbols = pd.Index(make_symbol_keys(resolve_gene_symbols(table.index, gene_names)))
        order = (symbols != table.index.str.upper()).argsort(kind="stable")
        return table.set_axis(symbols).iloc[order][~symbols[order].duplicated()]
    table = table.assign(gene=make_symbol_keys(resolve_gene_symbols(table["gene"], gene_names)))
    if "term_id" in table:
        return table.drop_duplicates(["term_id", "gene"]).astype("category")
    return table


def look_up_eqtls(
    cohort: Cohort, marker_set: FollowupMarkers, eqtls: pd.DataFrame
) -> FollowupResult | Skipped:
    """Look up the follow-up SNPs in an eQTL table.

    Parameters
    ----------
    cohort : Cohort
        Study cohort.
    marker_set : FollowupMarkers
        Markers selected for follow-up.
    eqtls : DataFrame
        One row per variant, gene and tissue.

    Returns
    -------
    FollowupResult or Skipped
        The tables `eqtls`, with slopes per counted allele, and `tissues`, with the eQTL counts and
        the background proportion among all SNPs of the cohort.
    """
    layers = get_snp_layers(cohort)
    marker_snps = {
        snp for layer in _select_marker_layers(layers, marker_set) for snp in layer.features.index
    }
    if not marker_snps:
        return Skipped("The follow-up markers include no SNP.")
    matches = pd.concat(
        _align_effect_alleles(match_variants(layer, eqtls), layer) for layer in layers.values()
    )
    if matches.empty:
        return Skipped(
            "No SNP of the cohort matches `eqtls`. Check that both use rsIDs, or positions on the "
            "same genome build."
        )
    columns = ["feature", "tissue", "gene", "slope", "counted_allele", "p_value", "significant"]
    rows = matches.loc[matches["feature"].isin(marker_snps), columns]
    rows = rows.sort_values("p_value", kind="stable")

    def count_snps(table: pd.DataFrame) -> pd.Series:
        counts = table.groupby("tissue")["feature"].nunique()
        return counts.reindex(eqtls["tissue"].unique(), fill_value=0)

    snp_count = sum(layer.n_features for layer in layers.values())
    tissues = pd.DataFrame(
        {
            "snps": len(marker_snps),
            "found": count_snps(rows),
            "significant": count_snps(rows[rows["significant"]]),
            "background_share": count_snps(matches[matches["significant"]]) / snp_count,
        }
    ).sort_values("significant", ascending=False, kind="stable")
    top_tissue = tissues.iloc[0]
    summary = "No marker SNP is a significant eQTL in the reference."
    if top_tissue["significant"]:
        summary = (
            f"Significant eQTLs in {top_tissue.name}: {top_tissue['significant']:.0f} of "
            f"{format_count(len(marker_snps), 'marker SNP')}, compared with "
            f"{top_tissue['background_share']:.1%} of all SNPs."
        )
    caveat = (
        "Overlap with an eQTL may reflect LD and does not establish colocalization. If the prior "
        "graph uses the same eQTLs, the network models' SNPs are eQTLs by construction."
    )
    tables = {"eqtls": rows.reset_index(drop=True), "tissues": tissues.reset_index(names="tissue")}
    return FollowupResult(tables, summary, caveat)


def look_up_traits(
    cohort: Cohort,
    marker_set: FollowupMarkers,
    catalog: pd.DataFrame | None,
    atlas: pd.DataFrame | None,
) -> FollowupResult | Skipped:
    """Look up the published trait associations of the follow-up SNPs and genes.

    Parameters
    ----------
    cohort : Cohort
        Study cohort.
    marker_set : FollowupMarkers
        Markers selected for follow-up.
    catalog, atlas : DataFrame or None
        GWAS Catalog and GWAS Atlas associations; at least one is required.

    Returns
    -------
    FollowupResult or Skipped
        The table `associations`, with the strongest record per query, source and trait.
    """
    layers, genes = _select_marker_layers(get_snp_layers(cohort), marker_set), marker_set.genes
    if not layers and not genes:
        return Skipped("The follow-up markers include no SNP or gene.")
    tables = []
    for table in (catalog, atlas):
        if table is not None:
            for layer in layers:
                matches = match_variants(layer, table)
                tables.append(matches.assign(query=matches["feature"], kind="snp"))
            matches = table[table["gene"].isin(genes)]
            tables.append(matches.assign(query=matches["gene"], kind="gene"))
    rows = pd.concat(part[PHEWAS_COLUMNS] for part in tables)
    rows = rows.sort_values("log10_p", ascending=False, kind="stable")
    key_columns = ["query", "kind", "source", "trait"]
    rows.insert(6, "studies", rows.groupby(key_columns)["pubmed"].transform("nunique").to_numpy())
    rows = rows.drop_duplicates(key_columns, ignore_index=True)
    significant = rows[rows["significant"]]
    summary = "No marker SNP or gene has a significant published trait association."
    if len(significant):
        summary = (
            f"Published associations link {significant['query'].nunique():,} of the SNPs and genes "
            f"to {format_count(significant['trait'].nunique(), 'trait')}; the most significant is "
            f"{significant['query'].iloc[0]} with {significant['trait'].iloc[0]}."
        )
    caveat = "The references have ascertainment bias; an absent record is not a null result."
    return FollowupResult({"associations": rows}, summary, caveat)


def look_up_expression(
    marker_set: FollowupMarkers, expression: pd.DataFrame
) -> FollowupResult | Skipped:
    """Look up the follow-up genes in an expression atlas.

    Parameters
    ----------
    marker_set : FollowupMarkers
        Markers selected for follow-up.
    expression : DataFrame
        Genes by tissues or ages.

    Returns
    -------
    FollowupResult or Skipped
        The long-format table `expression`, with per-gene z-scores, for at most `MAX_HEATMAP_GENES`
        genes.
    """
    if not marker_set.genes:
        return Skipped("No follow-up marker maps to a gene.")
    matched_genes = [gene for gene in marker_set.genes if gene in expression.index]
    if not matched_genes:
        return Skipped("No marker gene is in the expression table.")
    values = expression.loc[matched_genes[:MAX_HEATMAP_GENES]].astype(float)
    z = values.sub(values.mean(axis=1), axis=0).div(values.std(axis=1).clip(lower=1e-9), axis=0)
    table = {
        "gene": values.index.repeat(values.shape[1]),
        "label": np.tile(values.columns, len(values)),
        "value": values.to_numpy().ravel(),
        "z": z.to_numpy().ravel(),
    }
    summary = (
        f"The reference covers {len(matched_genes):,} of "
        f"{format_count(len(marker_set.genes), 'marker gene')}. The mean z-score of the "
        f"{len(values)} shown is highest in {z.mean().fillna(0).idxmax()}."
    )
    caveat = "This analysis is descriptive; no hypothesis is tested."
    return FollowupResult({"expression": pd.DataFrame(table)}, summary, caveat)


def _select_marker_layers(layers: dict[str, Layer], marker_set: FollowupMarkers) -> list[Layer]:
    """Restrict `layers` to the follow-up markers, omitting layers without any."""
    features = dict(list(marker_set.markers.groupby("layer")["feature"]))
    return [
        layer.select_features(layer.features.index.isin(features[name]))
        for name, layer in layers.items()
        if name in features
    ]


def _align_effect_alleles(matches: pd.DataFrame, layer: Layer) -> pd.DataFrame:
    alleles = layer.features.get("counted_allele", {})
    return matches.assign(
        slope=matches["slope"] * matches["sign"],
        counted_allele=matches["feature"].map(alleles).astype(object).fillna(""),
    )
