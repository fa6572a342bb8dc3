import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from omicweave.parameters.interpretation import EnrichmentParameters
from omicweave.stats.enrichment import build_enrichment_map, run_over_representation_analysis

GENES = [f"G{j}" for j in range(200)]


def make_gene_sets(sets):
    rows = [(name, f"term {name}", gene) for name, genes in sets.items() for gene in genes]
    return pd.DataFrame(rows, columns=["term_id", "term", "gene"]).astype("category")


def test_genes_outside_background_are_ignored():
    selected = GENES[15:25]
    expected = run_over_representation_analysis(
        selected, GENES, make_gene_sets({"a": GENES[:20]}), EnrichmentParameters()
    )
    assert expected["p_value"].item() == pytest.approx(stats.hypergeom.sf(4, 200, 20, 10))
    assert expected["genes"].item() == "G15 G16 G17 G18 G19"
    padded = make_gene_sets({"a": GENES[:20] + [f"UNMEASURED{j}" for j in range(900)]})
    actual = run_over_representation_analysis(
        [*selected, "UNMEASURED1"], GENES, padded, EnrichmentParameters()
    )
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize(
    ("correction", "statsmodels_method"), [("fdr", "fdr_bh"), ("bonferroni", "bonferroni")]
)
def test_terms_within_size_limits_match_fisher_test(correction, statsmodels_method):
    rng = np.random.default_rng(0)
    sets = {str(k): set(rng.choice(GENES, k, replace=False)) for k in range(1, 60)}
    query = set(sorted(sets["20"])[:12])
    parameters = EnrichmentParameters(max_size=50, correction=correction)
    terms = run_over_representation_analysis(query, GENES, make_gene_sets(sets), parameters)
    assert sorted(terms["term_size"]) == list(range(3, 51))
    assert terms["term"][0] == "term 20"
    assert (terms["overlap"] == 0).any()
    expected = []
    for genes in map(sets.get, terms["term_id"]):
        complement = set(GENES) - genes
        table = [[len(subset & query), len(subset - query)] for subset in (genes, complement)]
        expected.append(stats.fisher_exact(table, alternative="greater").pvalue)
    np.testing.assert_allclose(terms["p_value"], expected)
    np.testing.assert_allclose(
        terms["q_value"], multipletests(expected, method=statsmodels_method)[1]
    )


def test_annotated_only_restricts_background():
    sets = make_gene_sets({"a": GENES[:20], "b": GENES[10:50]})
    terms = run_over_representation_analysis(
        GENES[::10], GENES, sets, EnrichmentParameters(annotated_only=True)
    )
    assert terms[["query_size", "background_size"]].to_numpy().tolist() == [[5, 50]] * 2


def test_map_links_sets_by_combined_coefficient():
    clusters, links = build_enrichment_map(
        [set("abcd"), set("xyz"), set("cdef"), set("fgh")], 0.375
    )
    assert clusters.tolist() == [1, 2, 1, 3]
    assert links.to_numpy().tolist() == [[0, 2, 2, pytest.approx((2 / 6 + 2 / 4) / 2)]]
    assert build_enrichment_map([], 0.375)[1].empty
