"""Single-variant association scans, adjusted for relatedness, and their summary tables."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from omicweave.core.cohort import Outcome
from omicweave.core.errors import UserError
from omicweave.core.formatting import format_count
from omicweave.core.layer import Layer
from omicweave.core.storable import Skipped
from omicweave.interpretation.followups.design import FollowupDesign
from omicweave.interpretation.followups.markers import (
    FollowupMarkers,
    find_feature,
    get_snp_layers,
    map_genes_to_snps,
)
from omicweave.interpretation.followups.results import FollowupResult, concatenate_tables
from omicweave.parameters.interpretation import FollowupParameters, ScanParameters
from omicweave.stats import disclosure
from omicweave.stats.association_scan import compute_genomic_inflation, run_association_scan
from omicweave.stats.ld import (
    UNKNOWN_CHROMOSOME,
    Locus,
    argsort_by_significance,
    clump_variants,
    compute_ld_r2,
    get_chromosomes,
    get_positions,
)
from omicweave.stats.null_model import (
    MAX_MIXED_MODEL_SUBJECTS,
    CovariateNullModel,
    compute_kinship,
    fit_mixed_model,
)

MAX_GENOMIC_INFLATION = 1.1
MIN_GENOME_WIDE_SNPS = 1_000
"""With fewer SNPs, kinship and inflation estimates are noisy and biased by true associations."""
MODEL_NAMES = {
    "continuous": "linear",
    "binary": "logistic",
    "multiclass": "multinomial",
    "survival": "Cox",
}
MAX_MANHATTAN_POINTS = 10_000
MAX_QQ_POINTS = 1_000
MAX_REGION_POINTS = 2_000
POSITION_COLUMNS = ["chromosome", "position"]
POINT_COLUMNS = ["feature", *POSITION_COLUMNS, "log10_p"]
SCAN_TABLE_COLUMNS = {
    "manhattan": [*POINT_COLUMNS, "lead"],
    "loci": [
        "locus", "chromosome", "start", "end", "lead", "position", "beta", "p_value", "lead_snps",
        "independent_snps", "candidates", "genes", "markers",
    ],
    "regions": ["lead", *POINT_COLUMNS, "r2"],
    "region_genes": ["lead", "gene", "start", "end"],
}  # fmt: skip


def run_calibrated_scan(
    layer: Layer, models: list[CovariateNullModel], settings: ScanParameters
) -> list[tuple[CovariateNullModel, pd.DataFrame]]:
    """Scan a layer, adjusting for relatedness by a mixed model or else by genomic control.

    Declared groups rarely contain all relatives of a subject, so by default they only indicate that
    the cohort has related subjects.

    Parameters
    ----------
    layer : Layer
        SNP layer.
    models : list[CovariateNullModel]
        Null model of each trait.
    settings : ScanParameters
        Provides `mixed_model` and `min_allele_count`.

    Returns
    -------
    list[tuple[CovariateNullModel, DataFrame]]
        The final null model and the per-SNP test results of each trait.

    Raises
    ------
    UserError
        If `settings.mixed_model` is true and more than `MAX_MIXED_MODEL_SUBJECTS` subjects are
        genotyped.
    """
    if not models:
        return []
    n_subjects, is_genome_wide = layer.observed_mask.sum(), layer.n_features >= MIN_GENOME_WIDE_SNPS
    if settings.mixed_model and n_subjects > MAX_MIXED_MODEL_SUBJECTS:
        raise UserError(
            f"followup.scan.mixed_model: {n_subjects:,} genotyped subjects exceed the limit of "
            f"{MAX_MIXED_MODEL_SUBJECTS:,}; remove the parameter, and set "
            "ingestion.principal_components and study.group."
        )
    is_related = settings.mixed_model
    if is_related is None:
        is_related = is_genome_wide and any(model.is_clustered for model in models)
    if is_related and n_subjects <= MAX_MIXED_MODEL_SUBJECTS:
        models = _fit_mixed_models(layer, models)
    scans, results = run_association_scan(layer, models, settings.min_allele_count), []
    for model, tests in zip(models, scans, strict=True):
        inflation = compute_genomic_inflation(tests)
        allows_control = is_related and is_genome_wide and model.whitening is None
        if allows_control and inflation > MAX_GENOMIC_INFLATION:
            model = replace(model, genomic_control=inflation)
            [tests] = run_association_scan(layer, [model], settings.min_allele_count)
        results.append((model, tests))
    return results


def _fit_mixed_models(layer: Layer, models: list[CovariateNullModel]) -> list[CovariateNullModel]:
    kinship, kinship_rows = compute_kinship(layer), np.cumsum(layer.observed_mask) - 1
    fitted_models = []
    for model in models:
        if model.trait.kind in ("continuous", "binary"):
            rows = kinship_rows[model.subject_indices]
            model = fit_mixed_model(model, kinship[np.ix_(rows, rows)])
        fitted_models.append(model)
    return fitted_models


@dataclass(frozen=True, eq=False)
class TraitScan:
    """Association scan of one trait in one SNP layer."""

    layer_name: str
    """Name of the SNP layer in the cohort."""
    layer: Layer
    """The layer, restricted to the SNPs that could be tested."""
    null_model: CovariateNullModel
    """Regression of the trait on the covariates, with any adjustment for relatedness."""
    test_results: pd.DataFrame
    """One row per feature of `layer`."""


def scan_traits(
    design: FollowupDesign, marker_set: FollowupMarkers, settings: ScanParameters
) -> dict[str, TraitScan] | Skipped:
    """Scan every SNP layer against the outcome and the requested and top-ranked phenotypes.

    Parameters
    ----------
    design : FollowupDesign
        Cohort and covariate design.
    marker_set : FollowupMarkers
        Markers selected for follow-up.
    settings : ScanParameters
        Provides the phenotypes to scan, and the options of `run_calibrated_scan`.

    Returns
    -------
    dict[str, TraitScan] or Skipped
        Scans by trait name, which includes the layer name if there are several SNP layers.
    """
    layers, traits = get_snp_layers(design.cohort), _collect_traits(design, marker_set, settings)
    if not layers:
        return Skipped(
            "The cohort has no SNP layer. A dosage table is treated as one if it has the role "
            "`variant` and names such as rs429358 or 19:45411941."
        )
    if not traits:
        return Skipped("The study has no outcome; list the traits in followup.scan.phenotypes.")
    scans = {}
    for name, layer in layers.items():
        null_models = [design.fit_null_model(trait, layer.observed_mask) for trait in traits]
        models = [model for model in null_models if model]
        for model, tests in run_calibrated_scan(layer, models, settings):
            if (tested_mask := tests["p_value"].notna().to_numpy()).any():
                label = model.trait.name + (f" ({name})" if len(layers) > 1 else "")
                tests = tests[tested_mask].reset_index(drop=True)
                scans[label] = TraitScan(name, layer.select_features(tested_mask), model, tests)
    return scans or Skipped(
        "No SNP reaches followup.scan.min_allele_count, or no trait varies in enough subjects."
    )


def summarize_scans(
    scans: dict[str, TraitScan],
    marker_set: FollowupMarkers,
    settings: FollowupParameters,
    gene_locations: pd.DataFrame | None,
) -> FollowupResult:
    """Clump the scans into loci and build the tables for Manhattan, QQ and regional plots.

    Parameters
    ----------
    scans : dict[str, TraitScan]
        Output of `scan_traits`.
    marker_set : FollowupMarkers
        Markers selected for follow-up.
    settings : FollowupParameters
        Provides the clumping thresholds of `scan`, and `markers.gene_window`.
    gene_locations : DataFrame or None
        Genomic coordinates of the genes, for annotating the loci.

    Returns
    -------
    FollowupResult
        The tables `traits`, `snps`, `qq` and those of `SCAN_TABLE_COLUMNS`, each with a `trait`
        column.
    """
    tables_by_trait = {
        trait: _build_scan_tables(scan, marker_set, gene_locations, settings)
        for trait, scan in scans.items()
    }
    tables = {
        key: concatenate_tables({trait: t[key] for trait, t in tables_by_trait.items()}, "trait")
        for key in ("traits", "snps", "qq", *SCAN_TABLE_COLUMNS)
    }
    sentences = []
    for trait, scan_tables in tables_by_trait.items():
        snps, loci = scan_tables["snps"], scan_tables["loci"]
        top_snp = snps.iloc[argsort_by_significance(scans[trait].test_results)[0]]
        sentences.append(
            f"{trait} has {format_count(len(loci), 'locus', 'loci')} at p ≤ "
            f"{settings.scan.threshold:g}; the top hit of {format_count(len(snps), 'SNP')} is "
            f"{top_snp['feature']} (p = {top_snp['p_value']:.2g})."
        )
    caveat = (
        "The scan reuses the subjects on which the markers and phenotypes were selected, so "
        "concordance with the markers is not independent replication."
    )
    if inflated := tables["traits"].query("inflation > @MAX_GENOMIC_INFLATION")["trait"].tolist():
        caveat += (
            f" The test statistics of {', '.join(inflated)} are inflated (lambda > "
            f"{MAX_GENOMIC_INFLATION}), which may reflect relatedness, population stratification "
            "or polygenicity; loci near the threshold may be false positives."
        )
        if any(scans[trait].null_model.whitening is None for trait in inflated):
            caveat += " followup.scan.mixed_model: true adjusts for the first two."
    for trait, scan in scans.items():
        if (factor := scan.null_model.genomic_control) > 1:
            caveat += f" Genomic control was applied to {trait} (lambda = {factor:.2f})."
    caveat += describe_unmapped_snps(
        scans, "clumped by LD alone, and omitted from the Manhattan and locus plots"
    )
    return FollowupResult(tables, " ".join(sentences), caveat)


def describe_unmapped_snps(scans: dict[str, TraitScan], consequence: str) -> str:
    """Return a sentence that counts the tested SNPs without a position, or "" if there is none."""
    unmapped_snps = {
        (scan.layer_name, name)
        for scan in scans.values()
        for name in scan.layer.features.index[get_positions(scan.layer) == 0]
    }
    if not unmapped_snps:
        return ""
    return f" SNPs without a position ({len(unmapped_snps):,} of those tested) are {consequence}."


def _collect_traits(
    design: FollowupDesign, marker_set: FollowupMarkers, settings: ScanParameters
) -> list[Outcome]:
    cohort = design.cohort
    requested = [
        find_feature(cohort, name, "followup.scan.phenotypes") for name in settings.phenotypes
    ]
    phenotypes = marker_set.interleave_layers().query("role == 'phenotype'")
    top_markers = phenotypes.head(settings.top_phenotypes)
    traits = {cohort.outcome.name: cohort.outcome} if cohort.outcome else {}
    for layer, feature in dict.fromkeys(
        [*requested, *zip(top_markers["layer"], top_markers["feature"], strict=True)]
    ):
        name = f"{layer}:{feature}" if feature in traits else feature
        traits[name] = replace(design.make_trait(layer, feature), name=name)
    return list(traits.values())


def _build_scan_tables(
    scan: TraitScan,
    marker_set: FollowupMarkers,
    locations: pd.DataFrame | None,
    settings: FollowupParameters,
) -> dict[str, pd.DataFrame]:
    layer, tests = scan.layer, scan.test_results
    chromosomes, positions = get_chromosomes(layer), get_positions(layer)
    is_mapped = positions > 0
    snps = layer.features.reindex(columns=[*POSITION_COLUMNS, "counted_allele", "other_allele"])
    snps = snps.assign(
        chromosome=np.where(chromosomes == UNKNOWN_CHROMOSOME, "", chromosomes),
        position=positions if is_mapped.all() else pd.arrays.IntegerArray(positions, ~is_mapped),
    )
    snps = snps.reset_index(names="feature").join(tests[["frequency", "beta", "se", "p_value"]])
    # Exact frequencies over two subject sets would disclose the genotypes of their difference.
    resolution = disclosure.MIN_SUBJECTS / (2 * len(scan.null_model.subject_indices))
    snps["frequency"] = resolution * (snps["frequency"] / resolution).round()
    snps["log10_p"] = -np.log10(snps["p_value"])
    snps.insert(0, "layer", scan.layer_name)
    tables = {key: pd.DataFrame(columns=columns) for key, columns in SCAN_TABLE_COLUMNS.items()}
    loci = clump_variants(layer, tests, settings.scan)
    genes = map_genes_to_snps(layer, locations, settings.markers.gene_window)
    rows = [_build_locus_row(locus, snps, genes, marker_set) for locus in loci]
    locus_rows = [(number, *row) for number, row in enumerate(rows, start=1)]
    dtypes = dict.fromkeys(["start", "end", "position"], "Int64")
    tables["loci"] = pd.DataFrame(locus_rows, columns=SCAN_TABLE_COLUMNS["loci"]).astype(dtypes)
    mapped_snps = snps[is_mapped].astype({"position": np.int64})
    lead_indices = [snp for locus in loci for snp in locus.lead_indices]
    points = _downsample_snps(mapped_snps, MAX_MANHATTAN_POINTS, lead_indices)
    tables["manhattan"] = points[POINT_COLUMNS].assign(lead=points.index.isin(lead_indices))
    centers = [locus.lead_indices[0] for locus in loci] or list(argsort_by_significance(tests)[:1])
    if centers := [snp for snp in centers if is_mapped[snp]][: settings.scan.plotted_loci]:
        tables |= _build_region_tables(layer, mapped_snps, centers, locations, settings.scan.window)
    overview = {
        "model": _describe_model(scan.null_model),
        "n": len(scan.null_model.subject_indices),
        "snps": len(snps),
        "inflation": compute_genomic_inflation(tests),
        "threshold": settings.scan.threshold,
        "loci": len(tables["loci"]),
    }
    return tables | {
        "traits": pd.DataFrame([overview]),
        "snps": snps,
        "qq": _build_qq_table(snps["log10_p"]),
    }


def _describe_model(model: CovariateNullModel) -> str:
    name = MODEL_NAMES[model.trait.kind] if model.whitening is None else "linear mixed"
    notes = {"clustered": model.is_clustered, "genomic control": model.genomic_control > 1}
    return ", ".join([name, *(note for note, applies in notes.items() if applies)])


def _build_locus_row(
    locus: Locus, snps: pd.DataFrame, genes: pd.DataFrame, marker_set: FollowupMarkers
) -> tuple[object, ...]:
    """Describe a locus, which spans its mapped candidates on the top candidate's chromosome."""
    lead, candidates = snps.iloc[locus.lead_indices[0]], snps.iloc[locus.candidate_indices]
    start_ranks, stop_ranks = (
        np.searchsorted(locus.candidate_indices, genes[end]) for end in ("first", "stop")
    )
    chromosome, start, end, locus_snps = lead["chromosome"], pd.NA, pd.NA, candidates["feature"]
    if len(mapped := candidates.dropna(subset="position")):
        chromosome = mapped.loc[mapped["p_value"].idxmin(), "chromosome"]
        first_index, last_index = mapped.index[mapped["chromosome"] == chromosome][[0, -1]]
        start, end = snps["position"].iloc[[first_index, last_index]]
        indices = np.union1d(np.arange(first_index, last_index + 1), locus.candidate_indices)
        locus_snps = snps["feature"].iloc[indices]
    return (
        chromosome,
        start,
        end,
        *lead[["feature", "position", "beta", "p_value"]],
        len(locus.lead_indices),
        len(locus.independent_indices),
        len(locus.candidate_indices),
        " ".join(genes["gene"][stop_ranks > start_ranks]),
        " ".join(locus_snps[locus_snps.isin(marker_set.markers["feature"])]),
    )


def _build_region_tables(
    layer: Layer,
    snps: pd.DataFrame,
    centers: list[int],
    locations: pd.DataFrame | None,
    window: int,
) -> dict[str, pd.DataFrame]:
    points, tracks = {}, {}
    for center in centers:
        lead, chromosome, position = snps.loc[center, ["feature", *POSITION_COLUMNS]]
        distances = (snps["position"] - position).abs()
        in_window = (snps["chromosome"] == chromosome) & (distances <= window)
        region = _downsample_snps(snps[in_window], MAX_REGION_POINTS, [center])[POINT_COLUMNS]
        r2 = compute_ld_r2(layer, np.array([center]), region.index.to_numpy())[0]
        points[lead] = region.assign(r2=r2)
        genes = map_genes_to_snps(layer.select_features(np.array([center])), locations, window)
        tracks[lead] = genes[["gene", "start", "end"]].sort_values("start")
    return {
        "regions": concatenate_tables(points, "lead"),
        "region_genes": concatenate_tables(tracks, "lead"),
    }


def _downsample_snps(snps: pd.DataFrame, limit: int, required_indices: list[int]) -> pd.DataFrame:
    """Keep the top `limit // 2` SNPs, as many evenly spaced ones, and `required_indices`."""
    if len(snps) <= limit:
        return snps
    keep_mask = snps["log10_p"].rank(method="first", ascending=False) <= limit // 2
    keep_mask.iloc[np.linspace(0, len(snps) - 1, limit // 2).astype(int)] = True
    return snps[keep_mask | snps.index.isin(required_indices)]


def _build_qq_table(log10_p: pd.Series) -> pd.DataFrame:
    """Compute QQ plot coordinates, with the 95% band of independent uniform p-values."""
    n_tests = len(log10_p)
    ranks = np.unique(np.geomspace(1, n_tests, MAX_QQ_POINTS).round().astype(int))
    lower, upper = (special.betaincinv(ranks, n_tests + 1 - ranks, tail) for tail in (0.975, 0.025))
    table = {
        "expected": -np.log10(ranks / (n_tests + 1)),
        "observed": np.sort(log10_p)[n_tests - ranks],
    }
    return pd.DataFrame(table | {"low": -np.log10(lower), "high": -np.log10(upper)})
