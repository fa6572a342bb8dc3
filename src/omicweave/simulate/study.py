"""In-memory simulation of discovery, replication and prediction cohorts with missing data."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from omicweave.core.alleles import swap_alleles
from omicweave.core.cohort import Cohort, Outcome, OutcomeKind
from omicweave.core.layer import MISSING_CALL, Layer, Role
from omicweave.core.prior_graph import PriorGraph
from omicweave.core.storable import Skipped
from omicweave.parameters.simulation import Simulation
from omicweave.preprocessing.priors.graph_builder import build_prior
from omicweave.simulate.genome import GENOME_BUILD
from omicweave.simulate.ground_truth import (
    EXPOSURE_NAMES,
    GroundTruth,
    build_true_marker_table,
    make_ground_truth,
)
from omicweave.simulate.subjects import SCORE_MEANS_AND_SCALES, SimulatedSubjects, sample_subjects

# The totals match ROS/MAP: 1,264 with genotypes, 622 with RNA, 1,182 with proteins.
MISSINGNESS_PATTERN_COUNTS = {
    "dna rna protein": 464,
    "dna": 417,
    "protein": 365,
    "dna protein": 313,
    "dna rna": 70,
    "rna": 48,
    "rna protein": 40,
}
REPLICATION_MISSINGNESS_PATTERN_COUNTS = {
    "dna rna protein": 6, "dna rna": 2, "dna protein": 1, "rna": 1,
}  # fmt: skip
INCOMPLETE_SUBJECT_IMAGING_RATE = 0.42
MISSING_CALL_RATE = 0.004
MISSING_PEPTIDE_RATE = 0.02
SITE_EFFECT_STD = 0.2
SNP_COLUMNS = ["chromosome", "position", "counted_allele", "other_allele"]
LAYER_ROLES: dict[str, Role] = {"rna": "gene", "protein": "protein"}


@dataclass(frozen=True)
class SimulatedCohort:
    """Observed data and latent liability of one simulated cohort."""

    clinical: pd.DataFrame
    """Outcomes, covariates, exposures and clinical scores, indexed by subject."""
    layers: dict[str, Layer]
    """Layers by name, with missing values."""
    liability: np.ndarray
    """Latent disease liability, of shape (n_subjects,)."""

    def to_cohort(self, kind: OutcomeKind = "binary") -> Cohort:
        """Convert to a `Cohort` with the covariates age and sex.

        Parameters
        ----------
        kind : {"binary", "multiclass", "continuous", "survival"}, default="binary"
            Outcome type; selects the column `diagnosis`, `severity`, `adas` or `years`
            respectively.

        Returns
        -------
        Cohort
            Cohort with outcome, exposures and clinical scores.
        """
        categorical_columns = ["sex", "smoking", "stroke"]
        table = self.clinical.astype(dict.fromkeys(categorical_columns, "category"))
        return Cohort(
            table.index,
            self.layers,
            self._build_outcome(kind),
            covariates=table[["age", "sex"]],
            exposures=table[EXPOSURE_NAMES],
            scores=table[list(SCORE_MEANS_AND_SCALES)],
            name="simulated",
            simulated=True,
        )

    def _build_outcome(self, kind: OutcomeKind) -> Outcome:
        if kind == "continuous":
            return Outcome(kind, self.clinical["adas"].to_numpy(float), name="adas")
        if kind == "survival":
            years, events = self.clinical[["years", "event"]].to_numpy(float).T
            return Outcome(kind, years, events=events, name="years")
        column, classes = {
            "binary": ("diagnosis", ("control", "case")),
            "multiclass": ("severity", ("none", "mild", "severe")),
        }[kind]
        codes = pd.Index(classes).get_indexer(self.clinical[column])
        return Outcome(kind, codes.astype(float), classes, name=column)


@dataclass(frozen=True)
class SimulatedStudy:
    """Three cohorts sampled from one generative model."""

    ground_truth: GroundTruth
    markers: pd.DataFrame
    """See `build_true_marker_table`. With `signal: 0`, none is associated with the outcome."""
    discovery: SimulatedCohort
    replication: SimulatedCohort
    """Cohort with site effects, protein-level instead of peptide-level values, and no imaging."""
    new: SimulatedCohort
    """Cohort from the discovery distribution, with the alleles of every second SNP swapped."""

    def prior(self) -> PriorGraph | Skipped:
        """Build the graph that the `prior_graph` pipeline builds from this study's files."""
        genome = self.ground_truth.genome
        edges = self.ground_truth.network.edges.query("listed")
        genes = genome.genes.reset_index(names="gene")
        sites = genome.variants.query("binding_site").reset_index(names="variant")
        genes, sites, loops = (t.assign(build=GENOME_BUILD) for t in (genes, sites, genome.loops))
        return build_prior(self.discovery.to_cohort(), edges, genes, sites, loops)


def simulate_study(simulation: Simulation | dict[str, Any]) -> SimulatedStudy:
    """Simulate a study in memory. The result is deterministic given `simulation`.

    Parameters
    ----------
    simulation : Simulation or dict
        Simulation parameters.

    Returns
    -------
    SimulatedStudy
        Discovery, replication and new cohorts, with the ground truth.
    """
    simulation = Simulation.model_validate(simulation)
    rngs = np.random.default_rng(simulation.seed).spawn(4)
    ground_truth = make_ground_truth(simulation, rngs[0])

    def simulate_cohort(
        prefix: str, count: int, patterns: dict[str, int], rng: np.random.Generator
    ) -> SimulatedCohort:
        subjects = pd.Index([f"{prefix}{n + 1:05d}" for n in range(count)], name="subject")
        sample = sample_subjects(ground_truth, subjects, simulation.signal, rng)
        layers = _build_observed_layers(sample, ground_truth, patterns, rng)
        return SimulatedCohort(sample.clinical, layers, sample.liability)

    discovery = simulate_cohort("SIM", simulation.subjects, MISSINGNESS_PATTERN_COUNTS, rngs[1])
    replication = simulate_cohort(
        "REP", simulation.replication_subjects, REPLICATION_MISSINGNESS_PATTERN_COUNTS, rngs[2]
    )
    new = simulate_cohort("NEW", simulation.new_subjects, MISSINGNESS_PATTERN_COUNTS, rngs[3])
    dna = new.layers["dna"]
    return SimulatedStudy(
        ground_truth,
        build_true_marker_table(ground_truth),
        discovery,
        replace(replication, layers=_add_site_effects(replication.layers, rngs[2])),
        replace(new, layers=new.layers | {"dna": swap_alleles(dna, dna.features.index[::2])}),
    )


def _build_observed_layers(
    sample: SimulatedSubjects,
    ground_truth: GroundTruth,
    patterns: dict[str, int],
    rng: np.random.Generator,
) -> dict[str, Layer]:
    """Build layers in which subjects and individual values are missing completely at random."""
    n_subjects = len(sample.clinical)
    cdf = np.cumsum(list(patterns.values())) / sum(patterns.values())
    codes = np.searchsorted(cdf, (rng.permutation(n_subjects) + 0.5) / n_subjects)
    observed_masks = {
        name: np.array([name in layers.split() for layers in patterns])[codes]
        for name in ("dna", "rna", "protein")
    }
    has_imaging = (codes == 0) | (rng.random(n_subjects) < INCOMPLETE_SUBJECT_IMAGING_RATE)

    calls = np.ascontiguousarray(sample.genotypes)
    calls.flat[rng.integers(calls.size, size=round(MISSING_CALL_RATE * calls.size))] = MISSING_CALL
    calls[~observed_masks["dna"]] = MISSING_CALL
    snps = ground_truth.genome.variants[SNP_COLUMNS].assign(gene="")
    layers = {"dna": replace(Layer.from_array(calls, "variant", snps), build=GENOME_BUILD)}
    for name, frame in sample.measurements.items():
        values = frame.to_numpy(np.float32, copy=True)
        values[~observed_masks.get(name, has_imaging)] = np.nan
        features = pd.DataFrame({"gene": frame.columns if name == "rna" else ""}, frame.columns)
        if name == "protein":
            values[rng.random(values.shape) < MISSING_PEPTIDE_RATE] = np.nan
            features["gene"] = ground_truth.peptide_genes
        layers[name] = Layer.from_array(values, LAYER_ROLES.get(name, "phenotype"), features)
    return layers


def _add_site_effects(layers: dict[str, Layer], rng: np.random.Generator) -> dict[str, Layer]:
    shifted_layers = {"dna": layers["dna"]}
    for name, role in LAYER_ROLES.items():
        genes = layers[name].features["gene"].to_numpy()
        values = pd.DataFrame(layers[name].read().T).groupby(genes).mean().T
        values += SITE_EFFECT_STD * values.std() * rng.standard_normal(values.shape[1])
        features = pd.DataFrame({"gene": values.columns}, values.columns)
        shifted_layers[name] = Layer.from_array(values.round(3).to_numpy(), role, features)
    return shifted_layers
