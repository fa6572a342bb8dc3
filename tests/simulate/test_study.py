import filecmp

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from omicweave.core.errors import UserError
from omicweave.datasets import Layers, Table
from omicweave.io.references.brain_atlases import match_regions
from omicweave.io.references.genome_annotations import (
    read_binding_sites,
    read_gene_locations,
    read_loops,
)
from omicweave.io.references.interactions import read_interactions
from omicweave.parameters.preprocessing import IngestionParameters, StudyParameters
from omicweave.parameters.simulation import Simulation
from omicweave.preprocessing.ingestion.cohort import build_cohort
from omicweave.preprocessing.priors.graph_builder import build_prior
from omicweave.simulate import simulate_study, write_study

SMALL_SIMULATION = Simulation(shape="small")


@pytest.fixture(scope="module")
def default_study():
    return simulate_study(Simulation())


def compute_z_scores(study, name):
    """Compute each feature's z-score against the liability, adjusted for age and sex."""
    cohort = study.discovery
    layer = cohort.layers[name]
    clinical = cohort.clinical[layer.observed_mask]
    covariates = np.column_stack(
        [np.ones(len(clinical)), clinical["age"], clinical["sex"] == "male"]
    )
    values = pd.DataFrame(layer.read()[layer.observed_mask])
    residuals = np.column_stack(
        [cohort.liability[layer.observed_mask], values.fillna(values.mean())]
    )
    residuals = stats.zscore(residuals - covariates @ np.linalg.lstsq(covariates, residuals)[0])
    return pd.Series(
        residuals[:, 0] @ residuals[:, 1:] / np.sqrt(len(residuals)), layer.features.index
    )


def test_default_dimensions_match_paper(default_study):
    cohort = default_study.discovery.to_cohort()
    assert (len(cohort), cohort.complete_mask.sum()) == (1717, 464)
    omics = [cohort.layers[name] for name in ("dna", "rna", "protein")]
    assert [layer.observed_mask.sum() for layer in omics] == [1264, 622, 1182]
    assert [layer.n_features for layer in omics] == [10_000, 743, 186]
    assert default_study.prior().nodes["layer"].value_counts().tolist() == [822, 743, 186]
    assert 0.4 < cohort.target.values.mean() < 0.48
    for name, atlas, size in (("vbm", "aal", 116), ("thickness", "desikan_killiany", 68)):
        assert len(match_regions(list(cohort.layers[name].features.index), atlas)) == size


def test_genotypes_match_ld_parameters(default_study):
    variants = default_study.ground_truth.genome.variants
    layer = default_study.discovery.layers["dna"]
    calls = layer.read()[layer.observed_mask]
    frequency = np.nanmean(calls, axis=0) / 2
    assert np.abs(frequency - variants["frequency"]).max() < 0.05
    scores = stats.zscore(np.where(np.isnan(calls), 2 * frequency, calls))
    r2 = np.mean(scores[:, 1:] * scores[:, :-1], axis=0) ** 2
    same_block = np.diff(variants["locus"]) == 0
    assert r2[same_block].mean() > 0.4
    assert r2[~same_block].mean() < 0.002


def test_expression_is_correlated_within_pathways(default_study):
    layer = default_study.discovery.layers["rna"]
    r = np.corrcoef(layer.read()[layer.observed_mask].T) - np.eye(layer.n_features)
    pathway = default_study.ground_truth.feature_parameters["rna"]["module"].to_numpy()
    same_pathway = pathway[:, None] == pathway
    assert r[same_pathway].mean() > 0.2 > 0.08 > r[~same_pathway].mean()


def test_prior_error_rate(default_study):
    edges = default_study.ground_truth.network.edges
    assert 1 - edges.query("listed")["real"].mean() == pytest.approx(0.3, abs=0.04)
    assert 1 - edges.query("real")["listed"].mean() == pytest.approx(0.3, abs=0.04)


@pytest.mark.parametrize("name", ["dna", "rna", "protein", "vbm"])
def test_marker_table_matches_associations(default_study, name):
    z_scores = compute_z_scores(default_study, name)
    markers = default_study.markers[default_study.markers["layer"] == name].set_index("feature")
    causal = markers[~markers["kind"].isin(["indirect", "pair"])]
    assert (z_scores[causal.index] * np.sign(causal["effect"])).mean() > 2.5
    null_z = z_scores.drop(markers.index)
    assert null_z.abs().max() < 4.8
    assert np.sqrt(np.mean(null_z**2)) < 1.3


def test_causal_pairs_interact(default_study):
    cohort = default_study.discovery
    layer, z = cohort.layers["dna"], []
    for variant, exposure, effect in default_study.ground_truth.gxe_effects.to_numpy():
        calls = pd.Series(layer.read(layer.features.index == variant)[:, 0])
        exposure_values = (
            cohort.clinical[exposure].map(lambda x: {"yes": 1, "no": 0}.get(x, x)).to_numpy()
        )
        product = (calls - calls.mean()) * (exposure_values - exposure_values.mean())
        z.append(np.sign(effect) * product.corr(pd.Series(cohort.liability)) * calls.count() ** 0.5)
    assert np.mean(z) > 2.5


def test_zero_signal_gives_null_associations():
    study = simulate_study(Simulation(shape="small", subjects=1500, signal=0))
    assert max(compute_z_scores(study, name).abs().max() for name in study.discovery.layers) < 4.2


@pytest.mark.parametrize("kind", ["binary", "multiclass", "continuous", "survival"])
def test_outcome_correlates_with_liability(default_study, kind):
    outcome = default_study.discovery.to_cohort(kind).target
    r = np.corrcoef(outcome.values, default_study.discovery.liability)[0, 1]
    assert (-r if kind == "survival" else r) > 0.4


def test_written_files_round_trip(tmp_path):
    write_study(tmp_path, SMALL_SIMULATION)
    study = simulate_study(SMALL_SIMULATION)
    layer_entries = {
        "dna": {"filepath": tmp_path / "genotypes.bed", "role": "variant"},
        "rna": {"filepath": tmp_path / "rna.tsv", "role": "gene"},
        "protein": {
            "filepath": tmp_path / "protein.csv",
            "role": "protein",
            "genes": str(tmp_path / "peptide_genes.csv"),
        },
    }
    subjects = Table(filepath=str(tmp_path / "clinical.csv")).load()
    cohort, _ = build_cohort(
        subjects, Layers(members=layer_entries).load(), StudyParameters(), IngestionParameters()
    )
    for name in ("rna", "protein"):
        np.testing.assert_array_equal(
            cohort.layers[name].read(), study.discovery.layers[name].read()
        )
    reference_directory = tmp_path / "reference"
    prior = build_prior(
        cohort,
        read_interactions(reference_directory / "interactions.tsv"),
        read_gene_locations(reference_directory / "genes.loc"),
        read_binding_sites(reference_directory / "binding_sites.bed", "GRCh38"),
        read_loops(reference_directory / "loops.bedpe"),
    )
    pd.testing.assert_frame_equal(prior.edges, study.prior().edges)
    assert len(pd.read_csv(tmp_path / "truth" / "pairs.csv")) == SMALL_SIMULATION.pairs


def test_files_are_deterministic_given_seed(tmp_path):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        write_study(tmp_path / name, Simulation(shape="small", seed=seed))
    files = [path.relative_to(tmp_path / "a") for path in tmp_path.glob("a/**/*.*")]
    assert filecmp.cmpfiles(tmp_path / "a", tmp_path / "b", files, shallow=False)[0] == files
    assert not filecmp.cmp(tmp_path / "a/genotypes.bed", tmp_path / "c/genotypes.bed", False)


@pytest.mark.parametrize("seed", range(3))
def test_minimum_sizes(tmp_path, seed):
    sizes = {
        "subjects": 40,
        "variants": 100,
        "regulatory_variants": 10,
        "genes": 20,
        "peptides": 10,
    }
    write_study(tmp_path, Simulation(**sizes, loci=seed, pairs=0, regions=seed, new_subjects=1))
    assert len(pd.read_csv(tmp_path / "clinical.csv")) == 40


def test_inconsistent_sizes_are_rejected():
    with pytest.raises(UserError, match="peptides may not exceed genes"):
        Simulation(genes=50)
