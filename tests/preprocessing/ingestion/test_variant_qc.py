"""Variant quality control, minor allele coding and PCA."""

import tracemalloc

import numpy as np
import pytest

from omicweave.core import layer as layer_module
from omicweave.core.errors import UserError
from omicweave.core.layer import BedFile
from omicweave.core.storage import store
from omicweave.stats.ld import assign_ld_loci
from reference.genotype_files import SUBJECT_IDS, make_snp_table, write_genotypes
from tests.preprocessing.ingestion.helpers import (
    count_dropped,
    ingest_tables,
    layer_to_frame,
    make_clinical_table,
    predict_with_ridge,
)


def ingest_genotypes(path, subjects=None, **options):
    return ingest_tables(path.parent, {"dna": (path, {"role": "variant"})}, subjects, **options)


def simulate_calls(subjects=40, snps=30):
    rng = np.random.default_rng(0)
    calls = rng.binomial(2, rng.uniform(0.2, 0.8, snps), (subjects, snps)).astype(float)
    calls[rng.random(calls.shape) < 0.02] = np.nan
    calls[:, 0] = np.resize([0, 2], subjects)  # neither allele is the minor one
    return calls


@pytest.mark.parametrize("kind", ["bed", "pgen", "raw", "vcf"])
@pytest.mark.parametrize("swapped", [False, True])
def test_cohort_is_invariant_to_genotype_encoding(tmp_path, kind, swapped):
    calls, snps = simulate_calls(), make_snp_table(30)
    first_homozygote = np.array([snp[np.isin(snp, [0, 2])][0] for snp in calls.T])
    mean = np.nanmean(calls, axis=0)
    is_major = np.where(mean == 1, first_homozygote == 2, mean > 1)
    expected = np.where(is_major, 2 - calls, calls)
    minor = np.where(is_major, snps["other"], snps["counted"])
    if swapped:
        calls[:, ::2] = 2 - calls[:, ::2]
        snps.loc[::2, ["counted", "other"]] = snps.loc[::2, ["other", "counted"]].to_numpy()
    order = np.random.default_rng(1).permutation(30)
    for suffix in {kind, "bed"}:  # a raw file takes its positions from the sibling .bim file
        write_genotypes(
            tmp_path / f"g.{suffix}", calls[::-1, order], snps.iloc[order], SUBJECT_IDS[::-1]
        )
    store.save(ingest_genotypes(tmp_path / f"g.{kind}")[0], tmp_path / "saved")
    layer = store.load(tmp_path / "saved").layers["dna"]
    np.testing.assert_array_equal(layer.read(), expected)
    assert list(layer.features["counted_allele"]) == list(minor)
    assert list(layer.features.index) == list(snps["name"])
    assert list(layer.features["chromosome"]) == list(snps["chromosome"])
    assert isinstance(layer.source, BedFile) if kind == "bed" else layer.source.dtype == np.int8


def test_raw_without_map_matches_bed(tmp_path):
    calls, snps = simulate_calls(), make_snp_table(30)
    calls[:, 2], calls[:, 5] = calls[:, 0], calls[:, 4]  # a tie that counts T, and a pair in LD
    bed, (split, *_), _ = ingest_genotypes(write_genotypes(tmp_path / "g.bed", calls, snps))
    swapped = snps.rename(columns={"counted": "other", "other": "counted"})
    raw, _, ingestion_summary = ingest_genotypes(
        write_genotypes(tmp_path / "x.raw", 2 - calls, swapped)
    )
    assert layer_to_frame(raw, "dna").equals(layer_to_frame(bed, "dna"))
    assert "no positions" in ingestion_summary.warnings[0]
    loci = [assign_ld_loci(cohort.layers["dna"], r2=0.9) for cohort in (raw, bed)]
    assert list(loci[0]) == list(loci[1]) and loci[0][4] == loci[0][5]
    np.testing.assert_array_equal(*(predict_with_ridge(cohort, split) for cohort in (raw, bed)))


def test_raw_positions_are_parsed_from_variant_ids(tmp_path):
    calls, snps = simulate_calls(), make_snp_table(30)
    position_named = snps.assign(
        name="chr" + snps["chromosome"] + ":" + snps["position"].astype(str)
    )
    path = write_genotypes(tmp_path / "g.raw", calls[:, ::-1], position_named[::-1])
    features = ingest_genotypes(path)[0].layers["dna"].features
    for column in ("chromosome", "position"):
        assert list(features[column]) == list(snps[column])


def test_raw_variants_without_ids_are_retained(tmp_path):
    path = write_genotypes(
        tmp_path / "g.raw", simulate_calls(), make_snp_table(30).assign(name=".")
    )
    assert ingest_genotypes(path)[0].layers["dna"].n_features == 30


def test_per_chromosome_files(tmp_path):
    calls, snps = simulate_calls(), make_snp_table(30)
    write_genotypes(tmp_path / "chr2.bed", calls[:, :15], snps[:15])
    write_genotypes(tmp_path / "chr10.bed", calls[::-1, 15:], snps[15:], SUBJECT_IDS[::-1])
    single_file = ingest_genotypes(write_genotypes(tmp_path / "g.bed", calls, snps))[0]
    assert layer_to_frame(ingest_genotypes(tmp_path / "chr*.bed")[0], "dna").equals(
        layer_to_frame(single_file, "dna")
    )


def test_failing_snps_are_excluded(tmp_path):
    calls = np.resize([0.0, 1, 2], (40, 5))
    calls[0] = np.nan  # a failed sample, which lowers no SNP's call rate
    calls[1:5, 1], calls[1:4, 2] = np.nan, np.nan
    calls[1:, 3:] = 2
    calls[1, 3], calls[1:3, 4] = 1, 0
    path = write_genotypes(tmp_path / "g.bed", calls, make_snp_table(5))
    cohort, _, ingestion_summary = ingest_genotypes(
        path, ingestion_parameters={"min_allele_frequency": 0.05}
    )
    assert list(cohort.layers["dna"].features.index) == ["rs1", "rs3", "rs5"]
    assert list(cohort.subjects) == SUBJECT_IDS[1:]
    assert (
        count_dropped(ingestion_summary, "call rate")
        == count_dropped(ingestion_summary, "allele frequency")
        == 1
    )


def test_no_passing_snp_raises(tmp_path):
    path = write_genotypes(tmp_path / "g.bed", np.zeros((40, 2)), make_snp_table(2))
    with pytest.raises(UserError, match="none of its 2 SNPs passes"):
        ingest_genotypes(path)


def test_principal_components_match_full_svd(tmp_path):
    rng = np.random.default_rng(0)
    frequencies = rng.uniform(0.2, 0.8, (3, 300))[np.repeat([0, 1, 2], [20, 12, 8])]
    path = write_genotypes(
        tmp_path / "g.bed", rng.binomial(2, frequencies) * 1.0, make_snp_table(300)
    )
    cohort = ingest_genotypes(path, ingestion_parameters={"principal_components": 2})[0]
    calls = cohort.layers["dna"].read().astype(float)
    mean = calls.mean(axis=0)
    standardized = (calls - mean) / np.sqrt(mean * (1 - mean / 2))
    vectors, singular_values, _ = np.linalg.svd(standardized, False)
    expected = abs(vectors * singular_values)[:, :2]
    np.testing.assert_allclose(abs(cohort.covariates[["PC1", "PC2"]]), expected, atol=1e-2)


def test_bed_ingestion_has_bounded_memory(tmp_path, monkeypatch):
    ids = [f"S{i}" for i in range(1000)]
    path = write_genotypes(
        tmp_path / "g.bed", simulate_calls(1000, 6000), make_snp_table(6000), ids
    )
    monkeypatch.setattr(layer_module, "CELLS_PER_CHUNK", 100_000)
    tracemalloc.start()
    cohort = ingest_genotypes(path, make_clinical_table(ids))[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert cohort.layers["dna"].n_features == 6000
    assert peak < 1000 * 6000


def test_components_separate_finns_from_southern_europeans(real_data, tmp_path):
    directory = real_data / "cohorts" / "kg_eur_apoe"
    table = tmp_path / "people.tsv"
    table.write_text("id\tpopulation\n" + (directory / "1000genomes_sampleinfo.tsv").read_text())
    layers = {"dna": (directory / "EUR_subset.bed", {"role": "variant"})}
    study = {"outcome": {"column": "population", "positive": "FIN", "negative": ["TSI", "IBS"]}}
    cohort = ingest_tables(
        tmp_path, layers, table, study=study, ingestion_parameters={"principal_components": 1}
    )[0]
    south, north = (cohort.covariates["PC1"][cohort.outcome.values == k] for k in (0, 1))
    assert south.max() < north.min() or north.max() < south.min()
