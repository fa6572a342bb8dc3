"""Writers of simulated cohorts, ground truth and reference files, in the real file formats."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from bed_reader import to_bed

from omicweave.core.layer import Layer
from omicweave.parameters.simulation import Simulation
from omicweave.simulate.ground_truth import GroundTruth
from omicweave.simulate.study import SimulatedCohort, simulate_study

TISSUES = (
    "Brain_Cortex", "Brain_Hippocampus", "Brain_Cerebellum", "Heart", "Kidney", "Liver", "Lung",
    "Muscle", "Skin", "Whole_Blood",
)  # fmt: skip
LISTED_EQTL_FRACTIONS = {"Brain_Cortex": 0.8, "Liver": 0.3, "Whole_Blood": 0.3}
GTEX_VARIANT_ID_FIELDS = ["chromosome", "position", "other_allele", "counted_allele"]
DEVELOPMENTAL_AGES = (
    "8 pcw", "16 pcw", "24 pcw", "4 mos", "10 mos", "2 yrs", "8 yrs", "19 yrs", "40 yrs",
)  # fmt: skip
TRAIT_DOMAINS = ("Neurological", "Cognitive", "Metabolic", "Cardiovascular", "Immunological")
NULL_TERM_COUNT = 150
ENRICHED_TERM_COUNT = 8
TRAIT_COUNT = 40


def write_followup_references(
    directory: Path,
    snps: pd.DataFrame,
    genes: Collection[str],
    eqtls: pd.DataFrame,
    causal_snps: Collection[str],
    causal_genes: Collection[str],
    seed: int,
) -> None:
    """Write simulated reference files for every follow-up analysis.

    A few gene sets and traits are enriched for the causal features; the others are null.

    Parameters
    ----------
    directory : Path
        Parent of the output directory `followup`.
    snps : DataFrame
        Indexed by ID, with `chromosome`, `position`, `counted_allele`, `other_allele` and `gene`.
    genes : Collection[str]
        All gene symbols.
    eqtls : DataFrame
        True eQTLs, with `variant`, `gene` and `slope`.
    causal_snps : Collection[str]
        IDs of the SNPs with a simulated effect.
    causal_genes : Collection[str]
        Symbols of the genes with a simulated effect.
    seed : int
        Random seed.
    """
    directory = directory / "followup"
    for name in ("eqtls", "gwas_atlas", "brainspan"):
        (directory / name).mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    symbols, causal_symbols = np.array(sorted(genes)), np.array(sorted(set(causal_genes) - {""}))
    _write_gene_sets(directory, symbols, causal_symbols, rng)
    _write_eqtls(directory / "eqtls", snps, symbols, eqtls, rng)
    _write_gwas_catalog(directory / "gwas_catalog.tsv", snps, sorted(causal_snps), rng)
    _write_gwas_atlas(directory / "gwas_atlas", [*sorted(causal_snps), *causal_symbols], rng)
    _write_expression(directory, symbols, rng)


def _sample_gene_sets(
    genes: np.ndarray, causal_genes: np.ndarray, rng: np.random.Generator
) -> list[list[str]]:
    """Sample null sets, and overlapping pairs of sets that contain half of `causal_genes`."""

    def sample_genes(source: np.ndarray, count: int) -> set[str]:
        return set(rng.choice(source, min(count, len(source)), replace=False)) if count else set()

    sets = [sample_genes(genes, int(rng.integers(5, 40))) for _ in range(NULL_TERM_COUNT)]
    for _ in range(ENRICHED_TERM_COUNT // 2):
        shared_genes = sample_genes(causal_genes, len(causal_genes) // 2)
        sets += [shared_genes | sample_genes(genes, 2 + len(shared_genes) // 2) for _ in range(2)]
    return [sorted(sets[index]) for index in rng.permutation(len(sets))]


def _write_gene_sets(
    directory: Path, genes: np.ndarray, causal_genes: np.ndarray, rng: np.random.Generator
) -> None:
    templates = {
        "pathways.gmt": "Simulated pathway {0}\tR-SIM-{0}",
        "go.gmt": "simulated process {0} (GO:99{0:05})\t",
    }
    for name, template in templates.items():
        sets = enumerate(_sample_gene_sets(genes, causal_genes, rng), start=1)
        lines = ["\t".join([template.format(number), *members]) + "\n" for number, members in sets]
        (directory / name).write_text("".join(lines))
    rows = [
        (gene, f"SIM{number:04}", f"Simulated disease {number}")
        for number, members in enumerate(_sample_gene_sets(genes, causal_genes, rng), start=1)
        for gene in members
    ]
    table = pd.DataFrame(rows, columns=["geneSymbol", "diseaseId", "diseaseName"])
    _write_tsv(table, directory / "disease_genes.tsv")


def _write_eqtls(
    directory: Path,
    snps: pd.DataFrame,
    genes: np.ndarray,
    eqtls: pd.DataFrame,
    rng: np.random.Generator,
) -> None:
    """Write, per tissue, a fraction of the true eQTLs and `len(eqtls) // 20` false positives."""
    for tissue, fraction in LISTED_EQTL_FRACTIONS.items():
        false_count = len(eqtls) // 20
        false_eqtls = {
            "variant": rng.choice(snps.index, false_count),
            "gene": rng.choice(genes, false_count),
            "slope": rng.normal(0, 0.3, false_count),
        }
        reported = pd.concat([eqtls[rng.random(len(eqtls)) < fraction], pd.DataFrame(false_eqtls)])
        sites = snps.loc[reported["variant"], GTEX_VARIANT_ID_FIELDS]
        table = {
            "variant_id": ["chr{}_{}_{}_{}_b38".format(*site) for site in sites.to_numpy()],
            "gene_id": reported["gene"].to_numpy(),
            "pval_nominal": 10 ** -(4 + 30 * reported["slope"].to_numpy() ** 2),
            "slope": reported["slope"].to_numpy(),
        }
        _write_tsv(table, directory / f"{tissue}.signif_variant_gene_pairs.txt")


def _write_gwas_catalog(
    path: Path, snps: pd.DataFrame, causal_snps: list[str], rng: np.random.Generator
) -> None:
    null_snps = rng.choice(snps.index, len(snps) // 4)
    sites = snps.loc[[*causal_snps, *causal_snps, *null_snps]]
    traits = rng.integers(1, TRAIT_COUNT, len(sites))
    traits[: len(causal_snps)] = 1
    table = {
        "PUBMEDID": "",
        "DISEASE/TRAIT": [f"Simulated trait {trait}" for trait in traits],
        "CHR_ID": sites["chromosome"],
        "CHR_POS": sites["position"],
        "MAPPED_GENE": sites["gene"].str.replace(" ", ", "),
        "SNPS": sites.index,
        "PVALUE_MLOG": 5 + rng.exponential(5, len(sites)),
    }
    _write_tsv(table, path)


def _write_gwas_atlas(directory: Path, queries: list[str], rng: np.random.Generator) -> None:
    domains = np.resize(TRAIT_DOMAINS, TRAIT_COUNT)
    for query in queries:
        log_p_offsets = rng.exponential(np.where(domains == TRAIT_DOMAINS[0], 5, 0.7))
        table = {
            "atlas ID": np.arange(1, TRAIT_COUNT + 1),
            "PMID": "",
            "Domain": domains,
            "Trait": [f"Simulated trait {trait}" for trait in range(1, TRAIT_COUNT + 1)],
            "P-value": 0.05 * 10**-log_p_offsets,
        }
        pd.DataFrame(table).to_csv(directory / f"{query}.csv", index=False, float_format="%.3g")


def _write_expression(directory: Path, genes: np.ndarray, rng: np.random.Generator) -> None:
    log_mean = rng.normal(3, 1.5, (len(genes), 1))
    tissues = pd.DataFrame(
        2 ** rng.normal(log_mean, 1, (len(genes), len(TISSUES))), columns=TISSUES
    )
    table = pd.concat([pd.DataFrame({"Name": genes, "Description": genes}), tissues], axis=1)
    text = table.to_csv(sep="\t", index=False, float_format="%.4g", lineterminator="\n")
    (directory / "tissue_expression.gct").write_text(f"#1.2\n{len(genes)}\t{len(TISSUES)}\n{text}")

    scaled_ages = np.repeat(np.linspace(-1, 1, len(DEVELOPMENTAL_AGES)), 2)
    trend = rng.normal(0, 1.5, log_mean.shape) * scaled_ages
    expression = pd.DataFrame(2 ** rng.normal(log_mean + trend, 0.3), np.arange(1, len(genes) + 1))
    directory = directory / "brainspan"
    expression.to_csv(directory / "expression_matrix.csv", header=False, float_format="%.4g")
    rows = pd.DataFrame({"row_num": expression.index, "gene_symbol": genes})
    rows.to_csv(directory / "rows_metadata.csv", index=False)
    ages = np.repeat(DEVELOPMENTAL_AGES, 2)
    samples = pd.DataFrame({"column_num": expression.columns + 1, "age": ages})
    samples.to_csv(directory / "columns_metadata.csv", index=False)


def _write_tsv(table: pd.DataFrame | dict[str, Any], path: Path, header: bool = True) -> None:
    pd.DataFrame(table).to_csv(path, sep="\t", header=header, index=False, float_format="%.4g")


def write_study(directory: Path, simulation: Simulation | dict[str, Any]) -> None:
    """Simulate a study, and write its cohorts, reference files and ground truth.

    The files are described in docs/simulation.md.

    Parameters
    ----------
    directory : Path
        Output directory; created if necessary.
    simulation : Simulation or dict
        Simulation parameters.
    """
    simulation = Simulation.model_validate(simulation)
    study = simulate_study(simulation)
    reference_directory, truth_directory = directory / "reference", directory / "truth"
    write_cohort(directory, study.discovery)
    write_cohort(directory / "replication", study.replication)
    write_cohort(directory / "new", study.new)
    peptides = study.ground_truth.peptide_genes.rename_axis("feature").rename("gene")
    peptides.to_csv(directory / "peptide_genes.csv")

    reference_directory.mkdir(exist_ok=True)
    _write_prior_references(reference_directory, study.ground_truth)

    causal_markers = study.markers.query("kind != 'indirect'")
    variants = study.ground_truth.genome.variants
    write_followup_references(
        directory,
        variants.assign(gene=variants["regulates"]),
        study.ground_truth.genome.genes.index,
        study.ground_truth.eqtls,
        causal_markers.loc[causal_markers["layer"] == "dna", "feature"],
        causal_markers["gene"],
        simulation.seed,
    )

    truth_directory.mkdir(exist_ok=True)
    study.markers.to_csv(truth_directory / "markers.csv", index=False)
    study.ground_truth.gxe_effects.to_csv(truth_directory / "pairs.csv", index=False)
    study.ground_truth.eqtls.to_csv(truth_directory / "eqtls.csv", index=False)
    study.ground_truth.network.edges.to_csv(truth_directory / "network.csv", index=False)


def write_cohort(directory: Path, cohort: SimulatedCohort) -> None:
    """Write the clinical table, and one file per layer with the subjects observed in it."""
    directory.mkdir(parents=True, exist_ok=True)
    cohort.clinical.to_csv(directory / "clinical.csv", float_format="%g")
    for name, layer in cohort.layers.items():
        subjects = cohort.clinical.index[layer.observed_mask]
        layer = layer.take(layer.observed_mask)
        if layer.role == "variant":
            _write_bed(directory / "genotypes.bed", layer, subjects)
            continue
        table = pd.DataFrame(layer.read(), subjects, layer.features.index.rename(None))
        if layer.role == "gene":
            table.T.to_csv(directory / f"{name}.tsv", sep="\t", index_label="gene")
        else:
            table.to_csv(directory / f"{name}.csv")


def _write_bed(path: Path, layer: Layer, subjects: pd.Index) -> None:
    snps = layer.features
    properties = {
        "fid": subjects,
        "iid": subjects,
        "sid": snps.index,
        "chromosome": snps["chromosome"],
        "bp_position": snps["position"],
        "allele_1": snps["counted_allele"],
        "allele_2": snps["other_allele"],
    }
    to_bed(path, layer.read(), {k: list(v) for k, v in properties.items()}, num_threads=1)


def _write_prior_references(directory: Path, ground_truth: GroundTruth) -> None:
    """Write files in the Reactome FI, MAGMA gene location, SNP2TFBS and BEDPE formats."""
    edges = ground_truth.network.edges.query("listed")
    pairs = pd.DataFrame(np.sort(edges[["gene", "partner"]], axis=1), columns=["Gene1", "Gene2"])
    pairs = pairs.sort_values(["Gene1", "Gene2"])
    pairs = pairs.assign(Annotation="simulated", Direction="-", Score="1.00")
    _write_tsv(pairs, directory / "interactions.tsv")

    genome = ground_truth.genome
    genes = genome.genes[["entrez", "chromosome", "start", "end", "strand"]]
    sites = genome.variants.query("binding_site")
    bed = {
        "chromosome": "chr" + sites["chromosome"],
        "start": sites["position"] - 1,
        "end": sites["position"],
        "ref": sites["other_allele"],
        "alt": sites["counted_allele"],
        "id": sites.index,
        "count": 1,
        "factors": "FACTOR1",
        "differences": 100,
    }
    loops = genome.loops.eval("start1 = start1 - 1\nstart2 = start2 - 1")
    _write_tsv(genes.assign(symbol=genes.index), directory / "genes.loc", header=False)
    _write_tsv(bed, directory / "binding_sites.bed", header=False)
    _write_tsv(loops, directory / "loops.bedpe", header=False)
