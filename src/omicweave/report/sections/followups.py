"""Report section on the follow-up analyses; one without a block builder is shown as tables."""

from collections.abc import Callable, Iterator

import pandas as pd
from matplotlib.figure import Figure

from omicweave.core.cohort import Cohort
from omicweave.core.storable import Skipped
from omicweave.interpretation.followups.registry import FOLLOWUPS
from omicweave.interpretation.followups.results import NO_POSITIONS, FollowupResults
from omicweave.report.document import (
    Alert,
    Heading,
    Note,
    Omission,
    Paragraph,
    ReportBlock,
    ReportSection,
    ReportTable,
)
from omicweave.report.formatting import format_feature_labels, get_method_label
from omicweave.report.inputs import ReportInputs
from omicweave.report.plots.basic import plot_bars, plot_heatmap, plot_intervals, plot_quartiles
from omicweave.report.plots.common import LOG_P_LABEL, compute_negative_log10, export_figure
from omicweave.report.plots.genome import (
    MAX_GENE_TRACKS,
    plot_locus,
    plot_manhattan,
    plot_phewas,
    plot_qq,
)
from omicweave.report.plots.network import plot_enrichment_map
from omicweave.report.sections.base import define_section
from omicweave.stats.small_groups import MIN_QUARTILE_SUBJECT_COUNT

FollowupTables = dict[str, pd.DataFrame]

MAX_PANELS = 6
MIN_BOX_HEIGHT = 0.25
"""Minimum interquartile range, in standard deviations; that of a rare variant is near zero."""
MIN_ENRICHMENT_MAP_TERMS = 4
MAX_PHEWAS_QUERIES = 2
"""Per query type (SNP or gene)."""

_LOCUS_COLUMNS = ["trait", "lead", "chromosome", "start", "end", "beta", "p_value", "genes"]
_EFFECT_LABELS = {"total": "Total", "direct": "Direct", "indirect": "Through the mediator"}
_QUERY_LABELS = {"subnetwork": "the largest sub-network", "named": "the user-specified features"}
_FEATURE_COLUMNS = {"correlations": "phenotype", "anova": "feature", "mediation": "mediator"}
_OMITTED_COLUMNS = ["term_id", "query_size", "background_size", "variant_layer", "kind"]


def _iter_scan_blocks(key: str, tables: FollowupTables, max_rows: int) -> Iterator[ReportBlock]:
    traits = tables["traits"].set_index("trait")
    if tables["snps"]["position"].isna().all():
        yield Omission("Manhattan and locus plots", NO_POSITIONS.reason)
    else:
        caption = (
            "Single-variant tests. The dashed line marks the significance threshold, and "
            "diamonds mark lead SNPs. Non-significant SNPs are thinned, and long gaps are "
            "compressed."
        )
        rows = tables["manhattan"]
        figure = plot_manhattan(rows, traits["threshold"])
        yield export_figure(figure, "manhattan", "Manhattan plot", caption, rows, preview=True)
    caption = (
        "The grey band is the range expected under the null hypothesis. Genomic inflation "
        "(\N{GREEK SMALL LETTER LAMDA} well above 1) may reflect population stratification or "
        "relatedness."
    )
    figure = plot_qq(tables["qq"], traits["inflation"])
    yield export_figure(figure, "qq", "QQ plot", caption, tables["qq"])
    if len(loci := tables["loci"]):
        caption = "Beta is the additive effect per effect allele of the lead SNP."
        yield ReportTable("loci", "Significant loci", caption, loci[[*_LOCUS_COLUMNS, "markers"]])

    regions = tables["regions"]
    interleaved = regions.drop_duplicates(["trait", "lead"])
    interleaved = interleaved.iloc[interleaved.groupby("trait").cumcount().argsort(kind="stable")]
    for number, (trait, lead) in enumerate(interleaved[["trait", "lead"]].to_numpy(), start=1):
        snps, genes = (
            table[(table["trait"] == trait) & (table["lead"] == lead)]
            for table in (regions, tables["region_genes"])
        )
        caption = "The diamond is the lead SNP. Colour shows linkage disequilibrium with it."
        if len(genes) > MAX_GENE_TRACKS:
            caption += " In gene-dense regions, only the nearest genes are shown."
        if snps["log10_p"].max() < compute_negative_log10(traits["threshold"])[trait]:
            caption += " This is the top locus for the trait, but it is not significant."
        title = f"Regional association with {trait} at {lead}"
        yield export_figure(plot_locus(snps, genes), f"locus_{number}", title, caption, snps)
    yield ReportTable("scanned_traits", "Tested traits", "", tables["traits"], collapsed=True)


def _iter_gene_test_blocks(
    key: str, tables: FollowupTables, max_rows: int
) -> Iterator[ReportBlock]:
    genes = tables["genes"].sort_values("p_value", kind="stable")
    rows = genes.groupby("trait").head(min(max_rows, 8))
    figure = _plot_p_values(rows, "gene", "trait")
    caption = "The SNPs of each gene are tested jointly, accounting for linkage disequilibrium."
    yield export_figure(figure, "top_genes", "Top genes", caption, rows)
    yield ReportTable("gene_test", "All genes", "", genes, collapsed=True)


@define_section("followups", "Follow-up analyses", ["followups"])
def build_followups_section(
    section: ReportSection, inputs: ReportInputs, followups: FollowupResults
) -> None:
    """Build the section with the summary, figures and tables of each follow-up analysis."""
    for key, analysis in followups.items():
        if isinstance(analysis, Skipped):
            section.skip_reasons[FOLLOWUPS[key].title] = analysis.reason
            continue
        section.add_blocks(Heading(FOLLOWUPS[key].title), Paragraph(analysis.summary))
        if analysis.uses_selection_subjects:
            section.add_blocks(Alert("Not an independent test.", analysis.caveat))
        elif analysis.caveat:
            section.add_blocks(Note(analysis.caveat))
        if (tables := analysis.tables) and len(next(iter(tables.values()))):
            if column := _FEATURE_COLUMNS.get(key):
                tables = {n: _add_gene_labels(t, column, inputs.cohort) for n, t in tables.items()}
            iter_blocks = _BLOCK_BUILDERS.get(key, _iter_table_blocks)
            section.add_blocks(*iter_blocks(key, tables, inputs.max_figure_rows))


def _add_gene_labels(rows: pd.DataFrame, column: str, cohort: Cohort) -> pd.DataFrame:
    layer_genes = {name: layer.features["gene"] for name, layer in cohort.layers.items()}
    features = zip(rows["layer"], rows[column], strict=True)
    # A clinical score belongs to no layer.
    genes = [layer_genes.get(layer, {}).get(name, "") for layer, name in features]
    labels = format_feature_labels(rows.assign(gene=genes), column)
    return rows.assign(**{column: pd.array(labels, "str")})


def _iter_table_blocks(key: str, tables: FollowupTables, max_rows: int) -> Iterator[ReportBlock]:
    for name, rows in tables.items():
        yield ReportTable(f"{key}_{name}", name.replace("_", " ").capitalize(), "", rows)


def _iter_marker_blocks(key: str, tables: FollowupTables, max_rows: int) -> Iterator[ReportBlock]:
    yield _build_table("followed_markers", "Follow-up markers", tables["markers"])


def _iter_eqtl_blocks(key: str, tables: FollowupTables, max_rows: int) -> Iterator[ReportBlock]:
    rows = tables["eqtls"]
    rows = _select_top_groups(
        rows.assign(pair=rows["feature"] + " on " + rows["gene"]), "pair", max_rows
    )
    rows = _select_top_groups(rows, "tissue", 3 * max_rows)
    rows = rows.assign(strength=compute_negative_log10(rows["p_value"]))
    figure = plot_heatmap(
        rows,
        "pair",
        "tissue",
        "strength",
        LOG_P_LABEL,
        signed=False,
        highlight_column="significant",
    )
    caption = "Dots mark significant eQTLs; blank cells are absent from the reference data."
    yield export_figure(figure, "eqtl_map", "eQTL associations by tissue", caption, rows)
    yield _build_table("eqtl_tissues", "eQTLs in each tissue", tables["tissues"])
    yield _build_table("eqtls", "All eQTLs", tables["eqtls"])


def _iter_enrichment_blocks(
    key: str, tables: FollowupTables, max_rows: int
) -> Iterator[ReportBlock]:
    terms = tables["terms"]
    query = terms.groupby("query", sort=False)["significant"].sum().idxmax()
    query_label = _QUERY_LABELS.get(query, get_method_label(query))
    nodes, edges = (t[t["query"] == query] for t in (tables["map_nodes"], tables["map_edges"]))
    if len(edges) and len(nodes) >= MIN_ENRICHMENT_MAP_TERMS:
        caption = (
            f"Significant terms for the genes of {query_label}. Terms that share genes are "
            "linked, and node size shows the gene overlap. The representative term of each "
            "cluster is in bold."
        )
        yield export_figure(
            plot_enrichment_map(nodes, edges), f"{key}_map", "Enrichment map", caption, nodes
        )
        yield _build_table(f"{key}_map_links", "Edges of the enrichment map", edges)
    elif terms["significant"].any():
        rows = terms[terms["query"] == query].nsmallest(min(max_rows, 10), "p_value")
        figure = _plot_p_values(rows, "term")
        caption = f"Enrichment in the genes of {query_label}, against all selectable genes."
        yield export_figure(figure, f"{key}_top_terms", "Top terms", caption, rows)
    yield _build_table(f"{key}_terms", "All terms", terms.sort_values("q_value", kind="stable"))


def _iter_correlation_blocks(
    key: str, tables: FollowupTables, max_rows: int
) -> Iterator[ReportBlock]:
    pairs = tables["pairs"]
    rows = pairs.assign(column=pairs["layer"] + ": " + pairs["phenotype"])
    rows = _select_top_groups(
        _select_top_groups(rows, "variant", max_rows), "column", 2 * max_rows
    ).sort_values("layer")
    figure = plot_heatmap(
        rows,
        "variant",
        "column",
        "r",
        "Correlation",
        highlight_column="significant",
        min_color_limit=0.3,
    )
    caption = (
        "Red marks a positive correlation with allele dosage or mutation status; dots mark "
        "significance."
    )
    title = "Variant-phenotype correlations"
    yield export_figure(figure, "correlation_map", title, caption, rows.drop(columns="column"))
    yield _build_table("correlations", "All correlations", pairs)


def _iter_anova_blocks(key: str, tables: FollowupTables, max_rows: int) -> Iterator[ReportBlock]:
    groups = tables["groups"].dropna(subset="median")
    has_box = groups["q3"] - groups["q1"] > MIN_BOX_HEIGHT * groups["sd"].where(groups["sd"] > 0)
    variable_features = groups.loc[has_box, ["layer", "feature"]].drop_duplicates()
    top_features = tables["tests"][["layer", "feature"]].merge(variable_features).head(MAX_PANELS)
    size_note = f"A group of under {MIN_QUARTILE_SUBJECT_COUNT} subjects has no box."
    if len(rows := top_features.merge(groups)):
        caption = f"Boxes show the median and the interquartile range. {size_note}"
        yield export_figure(plot_quartiles(rows), "anova_groups", "Markers by group", caption, rows)
    else:
        yield Omission("Markers by group", f"No marker has distinct quartiles. {size_note}")
    yield _build_table("anova", "All tests", tables["tests"])


def _iter_mediation_blocks(
    key: str, tables: FollowupTables, max_rows: int
) -> Iterator[ReportBlock]:
    effects = tables["effects"]
    top_effects = effects.head(max_rows)
    paths = top_effects["variant"] + " via " + top_effects["layer"] + ": " + top_effects["mediator"]
    if top_effects["contrast"].nunique() > 1:
        paths += ", " + top_effects["contrast"]
    rows = pd.concat(
        top_effects[[effect, f"{effect}_low", f"{effect}_high"]]
        .set_axis(["mean", "low", "high"], axis=1)
        .assign(path=paths, effect=name)
        for effect, name in _EFFECT_LABELS.items()
    )
    figure = plot_intervals(rows, "path", "Effect", panel_column="effect", reference_value=0)
    caption = (
        "Total, direct and indirect effects of each variant on the outcome, with bootstrap "
        f"confidence intervals. Scale: {top_effects['scale'].iloc[0]}."
    )
    yield export_figure(figure, "mediation_effects", "Direct and mediated effects", caption, rows)
    yield _build_table("mediation", "All mediation paths", effects)


def _iter_phewas_blocks(key: str, tables: FollowupTables, max_rows: int) -> Iterator[ReportBlock]:
    associations = tables["associations"]
    queries = (
        associations.drop_duplicates("query").groupby("kind").head(MAX_PHEWAS_QUERIES)["query"]
    )
    rows = associations[associations["query"].isin(queries)].dropna(subset="log10_p")
    rows = rows.assign(domain=rows["domain"].where(rows["domain"] != "", rows["source"]))
    domain_ranks = rows.groupby("query")["domain"].transform(lambda names: names.factorize()[0])
    rows = rows[domain_ranks < max_rows]
    caption = (
        "Associations from published studies; filled dots are significant. The top trait of each "
        "domain is labelled."
    )
    yield export_figure(plot_phewas(rows), "phewas", "PheWAS of the markers", caption, rows)
    yield _build_table("phewas_associations", "All traits", associations)


def _iter_expression_blocks(
    key: str, tables: FollowupTables, max_rows: int
) -> Iterator[ReportBlock]:
    rows = tables["expression"]
    figure = plot_heatmap(rows, "gene", "label", "value", "Mean log2 expression", signed=False)
    caption = "Expression of the marker genes in the reference data, not in this cohort."
    yield export_figure(figure, key, FOLLOWUPS[key].title, caption, rows)


def _plot_p_values(rows: pd.DataFrame, label: str, panel: str | None = None) -> Figure | None:
    rows = rows.assign(log_p=compute_negative_log10(rows["p_value"]))
    return plot_bars(
        rows, label, "log_p", LOG_P_LABEL, panel_column=panel, highlight_column="significant",
        legend_labels=("Significant", "Not significant"),
    )  # fmt: skip


def _build_table(name: str, title: str, rows: pd.DataFrame) -> ReportTable:
    return ReportTable(
        name, title, "", rows.drop(columns=_OMITTED_COLUMNS, errors="ignore"), collapsed=True
    )


def _select_top_groups(rows: pd.DataFrame, column: str, group_count: int) -> pd.DataFrame:
    """Select the rows with one of the first `group_count` distinct values of `column`."""
    return rows[rows[column].isin(rows[column].unique()[:group_count])]


_BLOCK_BUILDERS: dict[str, Callable[[str, FollowupTables, int], Iterator[ReportBlock]]] = {
    "markers": _iter_marker_blocks,
    "eqtl": _iter_eqtl_blocks,
    "pathways": _iter_enrichment_blocks,
    "go": _iter_enrichment_blocks,
    "diseases": _iter_enrichment_blocks,
    "correlations": _iter_correlation_blocks,
    "anova": _iter_anova_blocks,
    "mediation": _iter_mediation_blocks,
    "scan": _iter_scan_blocks,
    "gene_test": _iter_gene_test_blocks,
    "phewas": _iter_phewas_blocks,
    "tissue_expression": _iter_expression_blocks,
    "developmental_expression": _iter_expression_blocks,
}
