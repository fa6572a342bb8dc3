import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from omicweave.core.layer import Layer
from omicweave.parameters.interpretation import ScanParameters
from omicweave.stats.ld import LD_WINDOW_SNP_COUNT, assign_ld_loci, clump_variants, compute_ld_r2
from tests.stats.helpers import make_snp_layer, simulate_ld_genotypes


def test_r2_matches_numpy_on_genotyped_subjects():
    genotypes = simulate_ld_genotypes(np.random.default_rng(0), 100, 2, 4)
    expected = np.corrcoef(genotypes[20:].T)[:3] ** 2
    genotypes[:20] = np.nan
    actual = compute_ld_r2(make_snp_layer(genotypes), np.s_[:3], np.s_[:])
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(1, 40), st.integers(1, 12), st.floats(0.3, 0.95))
def test_locus_boundaries_match_brute_force(n_blocks, block_size, copy_probability):
    genotypes = simulate_ld_genotypes(
        np.random.default_rng(n_blocks), 150, n_blocks, block_size, copy_probability
    )
    n_snps = genotypes.shape[1]
    r2 = np.atleast_2d(np.corrcoef(genotypes.T)) ** 2
    in_ld = np.tril(r2 >= 0.2, LD_WINDOW_SNP_COUNT)
    boundaries = [not in_ld[:gap, gap:].any() for gap in range(1, n_snps)]
    assert (
        assign_ld_loci(make_snp_layer(genotypes)).tolist() == np.cumsum([0, *boundaries]).tolist()
    )


def test_loci_are_split_by_chromosome_or_max_span():
    genotypes = np.repeat(simulate_ld_genotypes(np.random.default_rng(0), 100, 1, 1), 6, axis=1)
    genotypes[:10, :2] = 0
    layer = make_snp_layer(genotypes, [1, 2, 900, 1100, 1, 2], list("111122"))
    assert assign_ld_loci(layer).tolist() == [0, 0, 0, 0, 1, 1]
    assert assign_ld_loci(layer, max_span=1000).tolist() == [0, 0, 1, 1, 2, 2]
    assert assign_ld_loci(Layer.from_array(genotypes, "variant")).tolist() == list(range(6))


def test_clumping_follows_fuma_definitions():
    rng = np.random.default_rng(0)
    snp_1, snp_2, snp_3, snp_4 = simulate_ld_genotypes(rng, 2000, 4, 1).T
    correlated = np.where(rng.random(2000) < 0.55, snp_1, rng.permutation(snp_1))  # r² near 0.3
    snps = [
        (snp_1, "1", 1_000_000, 1e-20),
        (snp_1, "1", 1_010_000, 1e-3),  # a candidate only
        (snp_1, "1", 1_020_000, 0.5),  # not nominally significant
        (snp_2, "1", 1_200_000, 1e-9),  # a lead SNP, merged by distance
        (correlated, "1", 1_700_000, 1e-10),  # independent but no lead SNP, merged by LD
        (snp_3, "1", 3_000_000, 1e-30),
        (snp_4, "1", 5_000_000, 1e-6),
        (snp_1, "2", 1_000_000, 1e-8),
    ]
    genotypes, chromosomes, positions, p_values = map(list, zip(*snps, strict=True))
    layer = make_snp_layer(np.column_stack(genotypes), positions, chromosomes)
    tests = pd.DataFrame({"p_value": p_values, "statistic": 0.0})
    loci = [
        [indices.tolist() for indices in vars(locus).values()]
        for locus in clump_variants(layer, tests, ScanParameters())
    ]
    assert loci == [[[5], [5], [5]], [[0, 3], [0, 4, 3], [0, 1, 3, 4]], [[7], [7], [7]]]
    assert clump_variants(layer, tests, ScanParameters(threshold=1e-40)) == []
