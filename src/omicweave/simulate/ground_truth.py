"""Parameters of the generative model: interaction network, causal effects and true markers."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from omicweave.io.references.brain_atlases import get_region_names
from omicweave.io.references.brain_regions import AtlasName
from omicweave.parameters.simulation import Simulation
from omicweave.simulate.genome import Genome, make_genome

PROTEINS_PER_PEPTIDE = 126 / 186
GENES_PER_MEASURED_GENE = 1080 / 743
GENES_PER_PATHWAY = 45
PARTNERS_PER_GENE = 2.6
SAME_PATHWAY_ODDS = 3
EXPOSURE_NAMES = [
    "bmi", "smoking", "blood_pressure", "alcohol", "activity", "sleep", "stroke", "diet"
]  # fmt: skip
MIN_COMMON_ALLELE_FREQUENCY = 0.2
ACTIVE_SITE_FRACTION = 0.5
RESPONDER_FRACTION = 0.08
IMAGING_LAYERS: dict[str, tuple[AtlasName, int, float]] = {
    "vbm": ("aal", 116, 0.5),
    "thickness": ("desikan_killiany", 68, 2.5),
}
"""Atlas, region count and mean value of each imaging layer."""
VULNERABLE_REGION_PATTERN = "hippocamp|amygdala|entorhinal|temporal_mid|middletemporal|precuneus"
DRIVER_COUNTS = {"rna": 8, "protein": 6}
MAX_REGULATORS_PER_PROTEIN = 2


@dataclass(frozen=True)
class InteractionNetwork:
    """True gene interaction network, with pathways and hubs, and its noisy database version."""

    genes: pd.DataFrame
    """Indexed by symbol: `pathway` (index), `measured` (in the RNA layer) and `has_protein`."""
    edges: pd.DataFrame
    """`gene`, `partner` (a measured protein), `real` (true edge) and `listed` (in the database)."""


def make_interaction_network(
    n_measured: int, n_peptides: int, error_rate: float, rng: np.random.Generator
) -> InteractionNetwork:
    """Simulate a network in which genes interact with measured proteins.

    Each gene is assigned at least one protein partner in the database, as after the TransFuse
    paper's filter. Self-loops are then dropped.

    Parameters
    ----------
    n_measured : int
        Number of genes in the RNA layer.
    n_peptides : int
        Number of peptides, which determines the number of proteins.
    error_rate : float
        Probability that the database lists a false edge instead of a true edge.
    rng : numpy.random.Generator
        Random number generator.

    Returns
    -------
    InteractionNetwork
        Genes and edges.
    """
    n_genes = round(n_measured * GENES_PER_MEASURED_GENE)
    n_pathways = max(4, n_genes // GENES_PER_PATHWAY)
    order = rng.permutation(n_genes)
    genes = pd.DataFrame(
        {
            "pathway": order % n_pathways,
            "measured": order < n_measured,
            "has_protein": order < round(n_peptides * PROTEINS_PER_PEPTIDE),
        },
        index=[f"GENE{index + 1:04d}" for index in range(n_genes)],
    )
    proteins = genes[genes["has_protein"]]
    propensity = rng.lognormal(0, 0.8, len(proteins))

    pathway_edges = []
    for pathway, members in genes.groupby("pathway"):
        odds = np.where(proteins["pathway"] == pathway, SAME_PATHWAY_ODDS * n_pathways, 1)
        weights = odds * propensity / (odds @ propensity)
        sources = members.index.repeat(1 + rng.poisson(PARTNERS_PER_GENE - 1, len(members)))
        partners = rng.choice(proteins.index, len(sources), p=weights)
        pathway_edges.append(pd.DataFrame({"gene": sources, "partner": partners, "real": True}))
    true_edges = pd.concat(pathway_edges, ignore_index=True)
    true_edges["listed"] = rng.random(len(true_edges)) >= error_rate
    false_edges = true_edges[~true_edges["listed"]].assign(real=False, listed=True)
    weights = propensity / propensity.sum()
    false_edges["partner"] = rng.choice(proteins.index, len(false_edges), p=weights)

    edges = pd.concat([true_edges, false_edges], ignore_index=True).query("gene != partner")
    edge_keys = list(map(frozenset, zip(edges["gene"], edges["partner"], strict=True)))
    unique_edges = edges.groupby(pd.factorize(pd.Series(edge_keys))[0]).agg(
        {"gene": "first", "partner": "first", "real": "any", "listed": "any"}
    )
    return InteractionNetwork(genes, unique_edges)


@dataclass(frozen=True)
class GroundTruth:
    """Parameters of the generative model, shared by all cohorts of a study."""

    genome: Genome
    network: InteractionNetwork
    locus_effects: pd.Series
    """Effect of each causal SNP on the latent pathology."""
    gxe_effects: pd.DataFrame
    """`variant`, `exposure` and the interaction's `effect` on the latent pathology."""
    eqtls: pd.DataFrame
    """`variant`, `gene` and `slope`, a standardized regression coefficient."""
    regulators: pd.DataFrame
    """`gene`, `protein` and `slope`: the effects of transcripts on proteins."""
    feature_parameters: dict[str, pd.DataFrame]
    """For `rna`, `protein` and each imaging layer, indexed by gene or region: `response` (loading
    on the pathology), `liability_effect`, `module`, `module_loading`, the coefficients `technical`,
    `age` and `sex`, and the `mean` and `scale` of the measurements."""
    peptide_genes: pd.Series
    """Gene symbol, indexed by peptide."""


def make_ground_truth(simulation: Simulation, rng: np.random.Generator) -> GroundTruth:
    """Sample the genome, network and effect sizes for the parameters in `simulation`."""
    network = make_interaction_network(
        simulation.genes, simulation.peptides, simulation.prior_error, rng
    )
    genes = network.genes
    is_measured = genes["measured"]
    genome = make_genome(is_measured, simulation.variants, simulation.regulatory_variants, rng)
    causal_ids = _sample_causal_variants(genome.variants, simulation.loci + simulation.pairs, rng)
    effects = sample_signed_effects(simulation.loci, 0.8, 1.2, rng)
    loci = pd.Series(effects, causal_ids[: simulation.loci])
    gxe_effects = pd.DataFrame(
        {
            "variant": causal_ids[simulation.loci :],
            "exposure": np.resize(EXPOSURE_NAMES, simulation.pairs),
            "effect": sample_signed_effects(simulation.pairs, 0.8, 1.2, rng),
        }
    )

    sites = genome.variants.query("regulates != ''")["regulates"]
    sites = sites[sites.index.isin(causal_ids) | (rng.random(len(sites)) < ACTIVE_SITE_FRACTION)]
    eqtls = pd.DataFrame({"variant": sites.index, "gene": sites.to_numpy()})
    eqtls["slope"] = sample_signed_effects(len(eqtls), 0.1, 0.45, rng)

    proteins = genes[genes["has_protein"]]
    true_edges = network.edges[network.edges["real"] & network.edges["gene"].map(is_measured)]
    true_edges = true_edges.sample(frac=1, random_state=rng)
    true_edges = true_edges.groupby("partner").head(MAX_REGULATORS_PER_PROTEIN)
    cis_effects = rng.uniform(0.1, 0.6, len(proteins))
    regulators = pd.DataFrame(
        {
            "gene": [*proteins.index, *true_edges["gene"]],
            "protein": [*proteins.index, *true_edges["partner"]],
            "slope": np.r_[cis_effects, sample_signed_effects(len(true_edges), 0.1, 0.3, rng)],
        }
    )

    rna_pathways = genes.loc[is_measured, "pathway"]
    params = {
        "rna": _sample_omics_parameters(rna_pathways, DRIVER_COUNTS["rna"], 6, rng),
        "protein": _sample_omics_parameters(proteins["pathway"], DRIVER_COUNTS["protein"], 0, rng),
    }
    for name, (atlas, size, base_mean) in IMAGING_LAYERS.items() if simulation.regions else ():
        region_names = get_region_names(atlas)[:size]
        params[name] = _sample_region_parameters(region_names, simulation.regions, base_mean, rng)
    peptides = _sample_peptides(proteins.index, simulation.peptides, rng)
    return GroundTruth(genome, network, loci, gxe_effects, eqtls, regulators, params, peptides)


def sample_signed_effects(
    count: int, low: float, high: float, rng: np.random.Generator
) -> np.ndarray:
    """Sample `count` effects with random signs and magnitudes uniform on [`low`, `high`)."""
    return rng.uniform(low, high, count) * rng.choice([-1, 1], count)


def _sample_causal_variants(
    variants: pd.DataFrame, count: int, rng: np.random.Generator
) -> pd.Index:
    """Sample SNPs in distinct LD blocks, preferring common ones; alternate ones are regulatory."""
    candidates = variants.sample(frac=1, random_state=rng)
    is_rare = candidates["frequency"].to_numpy() < MIN_COMMON_ALLELE_FREQUENCY
    candidates = candidates.iloc[np.argsort(is_rare, kind="stable")]
    causal_ids = []
    for index in range(count):
        is_eligible = (candidates["regulates"] != "") == (index % 2 == 0)
        causal_ids.append(is_eligible.idxmax())
        candidates = candidates[candidates["locus"] != candidates.loc[causal_ids[-1], "locus"]]
    return pd.Index(causal_ids, dtype=object)


def _sample_enriched_genes(pathway: pd.Series, count: int, rng: np.random.Generator) -> pd.Index:
    """Sample half of `count` from the disease pathways (0 and 1), and the others uniformly."""
    shuffled = pathway.sample(frac=1, random_state=rng)
    disease_genes = shuffled.index[shuffled < 2][: count // 2]
    return disease_genes.append(shuffled.index.drop(disease_genes)[: count - len(disease_genes)])


def _sample_null_parameters(modules: pd.Series, rng: np.random.Generator) -> pd.DataFrame:
    count = len(modules)
    return pd.DataFrame(
        {
            "response": 0.0,
            "liability_effect": 0.0,
            "module": modules,
            "module_loading": rng.uniform(0.3, 0.8, count),
            "technical": rng.normal(0.2, 0.2, count),
            "age": rng.normal(0, 0.08, count),
            "sex": rng.normal(0, 0.08, count),
        }
    )


def _sample_omics_parameters(
    pathway: pd.Series, n_drivers: int, base_mean: float, rng: np.random.Generator
) -> pd.DataFrame:
    count = len(pathway)
    params = _sample_null_parameters(pathway, rng)
    responders = _sample_enriched_genes(pathway, max(4, round(RESPONDER_FRACTION * count)), rng)
    params.loc[responders, "response"] = sample_signed_effects(len(responders), 0.1, 0.6, rng)
    drivers = _sample_enriched_genes(pathway, min(n_drivers, max(2, count // 15)), rng)
    params.loc[drivers, "liability_effect"] = sample_signed_effects(len(drivers), 0.5, 1.5, rng)
    mean = rng.normal(base_mean, 1.5, count)
    return params.assign(mean=mean, scale=rng.lognormal(-0.7, 0.3, count))


def _sample_region_parameters(
    region_names: list[str], max_regions: int, base_mean: float, rng: np.random.Generator
) -> pd.DataFrame:
    """Sample up to `max_regions` regions, up to a third vulnerable; homologs share a module."""
    structure = pd.Series(region_names, region_names).str.replace(r"^[lr]h_|_[LR]$", "", regex=True)
    structure = structure.sort_values(kind="stable")
    is_vulnerable = structure.str.contains(VULNERABLE_REGION_PATTERN, case=False)
    structure = pd.concat([structure[is_vulnerable][: max_regions // 3], structure[~is_vulnerable]])
    structure = structure[:max_regions]
    count = len(structure)
    params = _sample_null_parameters(pd.Series(pd.factorize(structure)[0], structure.index), rng)
    params["response"] = np.where(is_vulnerable[params.index], -rng.uniform(0.3, 0.8, count), 0)
    mean = base_mean * rng.uniform(0.8, 1.2, count)
    params["technical"] += 0.3
    params["age"] -= 0.2
    return params.assign(mean=mean, scale=0.06 * mean)


def _sample_peptides(proteins: pd.Index, count: int, rng: np.random.Generator) -> pd.Series:
    genes = pd.Series(np.sort([*proteins, *rng.choice(proteins, count - len(proteins))]))
    index = genes.groupby(genes).cumcount() + 1
    return genes.set_axis(genes + "_" + index.astype(str))


def build_true_marker_table(ground_truth: GroundTruth) -> pd.DataFrame:
    """List every feature that is associated with the liability, conditional on the covariates.

    Parameters
    ----------
    ground_truth : GroundTruth
        Parameters of the generative model.

    Returns
    -------
    DataFrame
        Columns `layer`, `feature`, `gene`, `kind` and `effect`. The kinds `locus`, `pair`, `driver`
        and `responder` have a simulated effect. An `indirect` feature is in a causal SNP's LD block
        or downstream of another listed feature, and its effect is NaN.
    """
    variants, loci = ground_truth.genome.variants, ground_truth.locus_effects
    eqtls, regulators = ground_truth.eqtls, ground_truth.regulators
    pairs = ground_truth.gxe_effects.set_index("variant")["effect"]
    blocks = variants.loc[[*loci.index, *pairs.index], "locus"]
    ld_block_variants = variants.index[variants["locus"].isin(blocks)]
    tables = {"dna": _build_effect_table({"locus": loci, "pair": pairs}, ld_block_variants)}

    for name, params in ground_truth.feature_parameters.items():
        downstream = pd.Series([], dtype=object)
        if name == "rna":
            downstream = eqtls.loc[eqtls["variant"].isin(ld_block_variants), "gene"]
        elif name == "protein":
            downstream = regulators.loc[regulators["gene"].isin(tables["rna"].index), "protein"]
        direct_effects = {"driver": params["liability_effect"], "responder": params["response"]}
        tables[name] = _build_effect_table(direct_effects, pd.Index(downstream))

    tables["dna"]["gene"] = variants["regulates"].reindex(tables["dna"].index)
    tables["rna"]["gene"] = tables["rna"].index
    peptides = ground_truth.peptide_genes.to_frame("gene")
    tables["protein"] = peptides.join(tables["protein"], "gene", "inner")
    markers = pd.concat(tables, names=["layer", "feature"]).reset_index()
    return markers.fillna({"gene": ""})[["layer", "feature", "gene", "kind", "effect"]]


def _build_effect_table(direct_effects: dict[str, pd.Series], indirect: pd.Index) -> pd.DataFrame:
    rows = [
        (feature, kind, effect)
        for kind, effects in direct_effects.items()
        for feature, effect in effects[effects != 0].items()
    ]
    rows += [(feature, "indirect", float("nan")) for feature in indirect]
    table = pd.DataFrame(rows, columns=["feature", "kind", "effect"]).astype({"effect": float})
    return table.drop_duplicates("feature").set_index("feature")
