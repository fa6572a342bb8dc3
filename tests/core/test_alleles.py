from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from omicweave.core.alleles import ALLELE_COLUMNS, compare_alleles, match_variants, swap_alleles
from omicweave.core.layer import MISSING_CALL, Layer
from tests.stats.helpers import make_snp_layer

COLUMNS = ["variant", "chromosome", "position", "effect_allele", "other_allele", "build"]


@pytest.mark.parametrize(
    ("row", "build", "signs"),
    [
        (("rs0", "", 0, "", "", ""), None, [np.nan]),
        (("rs7,rs0", "", 0, "A", "G", ""), None, [1]),
        (("rs0", "1", 1000, "A", "G", "GRCh38"), "GRCh37", [1]),
        (("rs0", "1", 1000, "A", "G", "GRCh38"), "GRCh38", [1]),
        (("", "1", 1000, "G", "A", "GRCh38"), None, [-1]),
        (("", "1", 1000, "G", "A", "GRCh38"), "GRCh37", []),
        (("", "2", 1000, "G", "A", "GRCh38"), "GRCh38", []),
        (("", "1", 1000, "C", "A", "GRCh38"), "GRCh38", []),
        (("rs9", "1", 1000, "", "", "GRCh38"), "GRCh38", [np.nan]),
        (("rs9", "1", 1000, "", "", "GRCh38"), None, []),
        (("rs0", "", 0, "T", "C", ""), None, [1]),
        (("rs0", "", 0, "C", "T", ""), None, [-1]),
        (("", "1", 1000, "C", "T", "GRCh38"), "GRCh38", [-1]),
        (("rs0", "", 0, "A", "C", ""), None, [np.nan]),
        (("rs0", "", 0, "A", "", ""), None, [np.nan]),
    ],
)
def test_variant_matching_rules(row, build, signs):
    layer = replace(make_snp_layer(np.ones((2, 2))), build=build)
    matches = match_variants(layer, pd.DataFrame([row], columns=COLUMNS))
    assert matches["feature"].tolist() == ["rs0"] * len(signs)
    np.testing.assert_array_equal(matches["sign"], signs)


def test_strand_ambiguous_snps_have_nan_sign():
    layer = make_snp_layer(np.ones((2, 1)))
    layer = replace(layer, features=layer.features.assign(other_allele="T"))
    table = pd.DataFrame([("rs0", "1", 1000, "A", "T", "")], columns=COLUMNS)
    assert match_variants(layer, table)["sign"].isna().tolist() == [True]


def test_second_allele_swap_restores_layer():
    layer = make_snp_layer(np.array([[0, 2, 1], [np.nan, 0, 2]])).select_features(np.s_[::-1])
    swapped = swap_alleles(layer, pd.Index(["rs0", "rs1"]))
    np.testing.assert_array_equal(swapped.read(), [[1, 0, 2], [2, 2, np.nan]])
    assert swapped.features["counted_allele"].tolist() == ["A", "G", "G"]
    restored = swap_alleles(swapped, pd.Index(["rs0", "rs1"]))
    np.testing.assert_array_equal(restored.read(), layer.read())
    pd.testing.assert_frame_equal(restored.features, layer.features)


def test_allele_swap_preserves_missing_int8_calls():
    layer = Layer.from_array(np.int8([[0, 1], [MISSING_CALL, 2]]), "variant")
    swapped = layer.swap_allele_counts(np.array([0]))
    np.testing.assert_array_equal(swapped.read(), [[2, 1], [np.nan, 2]])
    np.testing.assert_array_equal(layer.read(), [[0, 1], [np.nan, 2]])


def test_rsid_with_allele_suffix_matches_without_positions():
    features = pd.DataFrame({"gene": ""}, index=["rs12_A", "rs123"])
    table = pd.DataFrame([("rs12", "1", 5, "A", "G", "")], columns=COLUMNS)
    matches = match_variants(Layer.from_array(np.ones((2, 2)), "variant", features), table)
    assert matches["feature"].tolist() == ["rs12_A"]


@pytest.mark.parametrize(
    ("reference", "new", "status", "swapped"),
    [
        ("A/G", "a/g", "matched", False),
        ("A/G", "G/A", "alleles swapped", True),
        ("A/G", "T/C", "strand flipped", False),
        ("A/G", "C/T", "strand flipped", True),
        ("A/G", "A/C", "other alleles", False),
        ("A/T", "A/T", "strand ambiguous", False),
        ("A/T", "T/A", "strand ambiguous", True),
        ("C/G", "A/T", "other alleles", False),
        ("AT/A", "A/AT", "alleles swapped", True),
        ("AT/A", "TA/T", "other alleles", False),
        ("A/G", "A/not A", "matched", False),
        ("A/G", "G/not G", "alleles swapped", True),
        ("A/G", "not G/G", "matched", False),
        ("A/G", "T/not T", "strand flipped", False),
        ("A/G", "not T/T", "strand flipped", True),
        ("A/T", "C/not C", "other alleles", False),
        ("A/not A", "G/A", "alleles swapped", True),
        ("A/not A", "G/not G", "alleles swapped", True),
        ("not G/G", "A/not A", "matched", False),
        ("not G/G", "G/not G", "alleles swapped", True),
        ("A/not A", "T/C", "other alleles", False),
    ],
)
def test_allele_pair_classification(reference, new, status, swapped):
    tables = (pd.DataFrame([pair.split("/")], columns=ALLELE_COLUMNS) for pair in (reference, new))
    assert [array[0] for array in compare_alleles(*tables)] == [status, swapped]
