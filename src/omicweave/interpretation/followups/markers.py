"""Selection of the follow-up markers, and mapping between feature names, SNPs and genes."""

import logging
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np
import pandas as pd

from omicweave.core.cohort import FEATURE_KEY_COLUMNS, Cohort
from omicweave.core.errors import UserError
from omicweave.core.formatting import format_count, format_examples
from omicweave.core.layer import Layer
from omicweave.core.prior_graph import PriorGraph
from omicweave.core.storable import Skipped, Storable
from omicweave.interpretation.followups.results import FollowupResult
from omicweave.parameters.interpretation import MarkerParameters
from omicweave.parameters.methods import get_method_names
from omicweave.preprocessing.priors.graph_builder import make_symbol_keys
from omicweave.preprocessing.priors.regulation import find_interval_overlaps
from omicweave.stats.ld import get_positions, has_snps

SCORES_LAYER_NAME = "scores"
MAIN_PREDICTORS = ("weave", "transfuse")
ASSOCIATION_METHODS = get_method_names(pipeline="macbxdp")
PRIOR_RESTRICTED_METHODS = get_method_names(is_prior_masked=True)
"""Methods that can select only features of the prior graph."""

logger = logging.getLogger(__name__)


def find_feature(
    cohort: Cohort, name: str, parameter: str, include_scores: bool = True
) -> tuple[str, str]:
    """Resolve a user-supplied feature name.

    Parameters
    ----------
    cohort : Cohort
        Study cohort.
    name : str
        Either `feature` or `layer:feature`.
    parameter : str
        Key of the parameter that supplied `name`, for error messages.
    include_scores : bool
        Whether numeric clinical scores are searched too.

    Returns
    -------
    tuple[str, str]
        Layer name and feature name.

    Raises
    ------
    UserError
        If `name` is unknown or ambiguous.
    """
    layer_features = {layer: source.features.index for layer, source in cohort.layers.items()}
    if include_scores:
        layer_features.setdefault(SCORES_LAYER_NAME, cohort.scores.select_dtypes("number").columns)
    matches = [
        (layer, feature)
        for layer, features in layer_features.items()
        if (feature := name.removeprefix(f"{layer}:")) in features
    ]
    if len(matches) > 1:
        options = " or ".join(f"'{layer}:{feature}'" for layer, feature in matches)
        raise UserError(f"{parameter}: feature {name!r} is ambiguous; specify {options}.")
    if not matches:
        valid_names = [feature for index in layer_features.values() for feature in index]
        suggestions = get_close_matches(name, valid_names)
        hint = (
            f"did you mean {format_examples(suggestions)}?"
            if suggestions
            else "correct or remove it."
        )
        raise UserError(f"{parameter}: the cohort has no feature {name!r}; {hint}")
    return matches[0]


def get_snp_layers(cohort: Cohort) -> dict[str, Layer]:
    """Return the variant layers, excluding those of gene-level mutations."""
    layers = cohort.get_layers_by_role("variant")
    return {name: layer for name, layer in layers.items() if has_snps(layer)}


def map_genes_to_snps(layer: Layer, locations: pd.DataFrame | None, window: int) -> pd.DataFrame:
    """Find the range of SNPs in or near each gene.

    Parameters
    ----------
    layer : Layer
        Layer with features sorted by genomic position.
    locations : DataFrame or None
        Genomic coordinates of the genes.
    window : int
        Flank on each side of a gene, in base pairs.

    Returns
    -------
    DataFrame
        Genes with at least one SNP: `gene`, `chromosome`, `start`, `end`, and the half-open range
        of feature indices [`first`, `stop`).
    """
    columns = ["gene", "chromosome", "start", "end"]
    positions = get_positions(layer)
    if locations is None or not positions.any():
        return pd.DataFrame(columns=columns).assign(first=0, stop=0)
    if layer.build:
        locations = locations[locations["build"].isin(["", layer.build])]
    mapped_indices = np.flatnonzero(positions)
    snp_indices, gene_indices = find_interval_overlaps(
        layer.features.assign(start=positions, end=positions).iloc[mapped_indices],
        locations.assign(start=locations["start"] - window, end=locations["end"] + window),
    )
    gene_rows, offsets, n_snps = np.unique(gene_indices, return_index=True, return_counts=True)
    first_snp = mapped_indices[snp_indices[offsets]]
    genes = locations.iloc[gene_rows][columns].assign(first=first_snp, stop=first_snp + n_snps)
    return genes[genes["gene"] != ""].drop_duplicates("gene", ignore_index=True)


def map_features_to_genes(
    cohort: Cohort, prior: PriorGraph | None, locations: pd.DataFrame | None, window: int
) -> pd.DataFrame:
    """Map features to their annotated genes, nearby genes and regulatory targets.

    Parameters
    ----------
    cohort : Cohort
        Study cohort.
    prior : PriorGraph or None
        Supplies the regulatory targets of variants.
    locations : DataFrame or None
        Genomic coordinates of the genes.
    window : int
        Flank on each side of a gene, in base pairs.

    Returns
    -------
    DataFrame
        Unique rows of `layer`, `feature` and `gene`.
    """
    tables = []
    for name, layer in cohort.layers.items():
        features = layer.features.index
        annotated = {"layer": name, "feature": features, "gene": layer.features["gene"].to_numpy()}
        genes = map_genes_to_snps(layer, locations, window)
        snps = [np.arange(*bounds) for bounds in zip(genes["first"], genes["stop"], strict=True)]
        nearby = {
            "layer": name,
            "feature": features[np.concatenate([np.empty(0, int), *snps])],
            "gene": genes["gene"].repeat(genes["stop"] - genes["first"]).to_numpy(),
        }
        tables += [pd.DataFrame(annotated, dtype=object), pd.DataFrame(nearby, dtype=object)]
    if prior is not None:
        edges = prior.edges[prior.edges["kind"] == "variant_gene"]
        targets = prior.nodes.loc[edges["target"], "gene"].to_numpy()
        tables.append(prior.nodes.loc[edges["source"], ["layer", "feature"]].assign(gene=targets))
    pairs = pd.concat(tables)
    pairs = pairs[pairs["gene"] != ""]
    pairs = pairs.assign(gene=[genes.split() for genes in pairs["gene"]]).explode("gene")
    return pairs.assign(gene=make_symbol_keys(pairs["gene"])).drop_duplicates(ignore_index=True)


@dataclass(frozen=True, eq=False)
class EnrichmentQuery(Storable):
    """Query genes and background genes of an over-representation analysis."""

    genes: list[str]
    background_genes: list[str]


@dataclass(frozen=True, eq=False)
class FollowupMarkers(Storable):
    """Features and genes selected for the follow-up analyses."""

    markers: pd.DataFrame
    """Columns `layer`, `role`, `feature`, `gene` and `chosen_by`, by priority within a layer."""
    enrichment_queries: dict[str, EnrichmentQuery]
    """Queries of at least two genes, by the method or other source that selected them."""

    def get_top_markers(self, per_layer: int) -> pd.DataFrame:
        """Return the first `per_layer` markers of each layer."""
        return self.markers.groupby("layer").head(per_layer)

    def interleave_layers(self) -> pd.DataFrame:
        """Return the markers in round-robin order over the layers."""
        return self.markers.iloc[self.markers.groupby("layer").cumcount().argsort(kind="stable")]

    @property
    def genes(self) -> list[str]:
        """Unique gene symbols of the markers, in the order of `interleave_layers`."""
        return list(dict.fromkeys(" ".join(self.interleave_layers()["gene"]).split()))


def summarize_markers(marker_set: FollowupMarkers) -> FollowupResult | Skipped:
    """Return the table `markers` of `marker_set`, or `Skipped` if it is empty."""
    if (markers := marker_set.markers).empty:
        return Skipped(
            "No method in followup.markers.methods selected a marker. Set followup.markers.top to "
            "explore the top-ranked features without FDR control."
        )
    summary = (
        f"The follow-up set has {format_count(len(markers), 'feature')}, mapped to "
        f"{format_count(len(marker_set.genes), 'gene')}."
    )
    has_uncontrolled = markers["chosen_by"].str.contains(r"\(top\)|subnetwork").any()
    caveat = "Top-ranked and sub-network features are included without FDR control."
    return FollowupResult({"markers": markers}, summary, caveat if has_uncontrolled else "")


def select_markers(
    cohort: Cohort,
    biomarkers: pd.DataFrame | None,
    settings: MarkerParameters,
    subnetwork: pd.DataFrame | None = None,
    prior: PriorGraph | None = None,
    gene_locations: pd.DataFrame | None = None,
) -> FollowupMarkers:
    """Combine requested, selected and sub-network features into the follow-up markers.

    Parameters
    ----------
    cohort : Cohort
        Study cohort.
    biomarkers : DataFrame or None
        Output of `find_biomarkers`.
    settings : MarkerParameters
        Methods, features and limits of the selection.
    subnetwork : DataFrame or None
        Rows of the prior's nodes, by decreasing importance.
    prior : PriorGraph or None
        Supplies the regulatory targets of variants and the network models' background genes.
    gene_locations : DataFrame or None
        Genomic coordinates of the genes.

    Returns
    -------
    FollowupMarkers
        At most `settings.limit` markers per layer, and the enrichment queries.
    """
    genes = map_features_to_genes(cohort, prior, gene_locations, settings.gene_window)

    def list_genes(features: pd.DataFrame) -> list[str]:
        return sorted(set(genes.merge(features[FEATURE_KEY_COLUMNS].astype(object))["gene"]))

    all_genes = sorted(set(genes["gene"]))
    requested = [
        find_feature(cohort, name, "followup.markers.features", False) for name in settings.features
    ]
    tables = [pd.DataFrame(requested, columns=FEATURE_KEY_COLUMNS).assign(chosen_by="named")]
    queries = {"named": EnrichmentQuery(list_genes(tables[0]), all_genes)}
    if biomarkers is not None:
        methods = _select_methods(list(biomarkers["method"].unique()), settings.methods)
        rows = biomarkers[biomarkers["method"].isin(methods)]
        selected = rows[rows["selected"] | (rows["rank"] <= settings.top)]
        selected = selected.sort_values(
            ["selected", "rank"], ascending=[False, True], kind="stable"
        )
        labels = selected["method"].astype(str)
        labels = labels.where(selected["selected"], labels + " (top)")
        tables.append(selected[FEATURE_KEY_COLUMNS].assign(chosen_by=labels))
        for method in methods:
            is_restricted = method in PRIOR_RESTRICTED_METHODS
            background = list_genes(prior.nodes) if prior and is_restricted else all_genes
            method_genes = list_genes(selected[selected["method"] == method])
            queries[method] = EnrichmentQuery(method_genes, background)
    if subnetwork is not None and prior is not None and settings.subnetwork:
        measured_nodes = subnetwork.loc[subnetwork["layer"] != "", FEATURE_KEY_COLUMNS]
        tables.append(measured_nodes.assign(chosen_by="subnetwork"))
        queries["subnetwork"] = EnrichmentQuery(
            _list_node_genes(subnetwork), _list_node_genes(prior.nodes)
        )

    markers = pd.concat(table.astype(object) for table in tables)
    sources = markers.groupby(FEATURE_KEY_COLUMNS, sort=False)["chosen_by"]
    markers = sources.agg(", ".join).reset_index()
    markers = markers.sort_values("layer", kind="stable").groupby("layer").head(settings.limit)
    marker_genes = genes.merge(markers[FEATURE_KEY_COLUMNS])
    symbols = marker_genes.groupby(FEATURE_KEY_COLUMNS)["gene"].agg(" ".join).to_dict()
    markers.insert(1, "role", [cohort.layers[layer].role for layer in markers["layer"]])
    keys = markers[FEATURE_KEY_COLUMNS].to_numpy()
    markers.insert(3, "gene", [symbols.get(tuple(key), "") for key in keys])
    queries = {name: query for name, query in queries.items() if len(query.genes) > 1}
    return FollowupMarkers(markers.astype(object).reset_index(drop=True), queries)


def _select_methods(available: list[str], requested: list[str] | None) -> list[str]:
    """Return `requested`; by default the main predictors and MA-CBxDP, or else their baselines."""
    if requested is None:
        predictors = [method for method in available if method not in ASSOCIATION_METHODS]
        main_predictors = [method for method in MAIN_PREDICTORS if method in available]
        defaults = [*(main_predictors or predictors), "macbxdp"]
        return [method for method in defaults if method in available] or available
    if missing := [method for method in requested if method not in available]:
        logger.warning(
            f"followup.markers.methods: biomarkers.csv has no {format_examples(missing)}; "
            f"its methods are {', '.join(available) or 'none'}."
        )
    return requested


def _list_node_genes(nodes: pd.DataFrame) -> list[str]:
    """List the genes of the gene and protein nodes, including unmeasured nodes."""
    return sorted(set(" ".join(nodes.loc[nodes["role"] != "variant", "gene"]).upper().split()))
