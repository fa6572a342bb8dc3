from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from omicweave.core.cohort import Cohort
from omicweave.core.errors import UserError
from omicweave.core.layer import Layer
from omicweave.core.storable import Skipped
from omicweave.io.references.gene_names import GeneSymbolResolver
from omicweave.io.references.genome_annotations import read_gene_locations, read_loops
from omicweave.io.references.interactions import read_interactions
from omicweave.parameters.preprocessing import PriorParameters
from omicweave.preprocessing.ingestion.cohort import cohort_from_frames
from omicweave.preprocessing.priors.graph_builder import build_prior
from omicweave.preprocessing.priors.regulation import find_interval_overlaps


def make_layer(role, genes):
    genes = genes if isinstance(genes, dict) else dict(zip(genes, genes, strict=True))
    return Layer.from_array(np.zeros((1, len(genes))), role, pd.Series(genes).to_frame("gene"))


def make_snp_layer(positions, build=None, chromosome="1"):
    layer = make_layer("variant", dict.fromkeys(positions, ""))
    features = layer.features.assign(
        chromosome=chromosome, position=positions, counted_allele="A", other_allele="G"
    )
    return replace(layer, features=features, build=build)


def make_cohort(**layers):
    return Cohort(pd.Index(["S1"]), layers)


def get_edges(prior, kind):
    features = prior.nodes["feature"].to_numpy()
    selected = prior.edges[prior.edges["kind"] == kind]
    return set(zip(features[selected["source"]], features[selected["target"]], strict=True))


def make_binding_sites(build="GRCh37", **positions):
    table = {"variant": list(positions), "position": list(positions.values())}
    return pd.DataFrame(table).assign(chromosome="1", build=build)


NETWORK = pd.DataFrame([("A", "B"), ("C", "A"), ("A", "C"), ("C", "D"), ("E", "B"), ("A", "A")])
PROTEIN = make_layer("protein", {"A_1": "A", "A_2": "A", "B_1": "B", "unknown": ""})
RNA = make_layer("gene", ["A", "C", "D"])
GENES = pd.DataFrame(
    {
        "gene": ["A", "C", "D", "E"],
        "start": [10_000, 50_000, 90_000, 130_000],
        "end": [12_000, 52_000, 92_000, 132_000],
        "strand": ["+", "-", "+", "+"],
    }
).assign(chromosome="1", entrez="", ensembl="", build="GRCh37")
DNA = make_snp_layer(
    {"rs1": 4_999, "rs2": 5_000, "rs3": 11_000, "rs4": 49_000, "rs5": 57_000, "rs6": 57_001}
    | {"rs7": 89_000, "rs8": 129_000, "rs9": 500_000}
)
FULL_COHORT = make_cohort(dna=DNA, rna=RNA, protein=PROTEIN)


def test_transfuse_feature_filter():
    prior = build_prior(FULL_COHORT, NETWORK, GENES)
    assert list(prior.nodes["feature"]) == ["rs2", "rs5", "A", "C", "A_1", "A_2", "B_1", "unknown"]
    assert get_edges(prior, "variant_gene") == {("rs2", "A"), ("rs5", "C")}
    assert get_edges(prior, "gene_protein") == {
        *((gene, peptide) for gene in "AC" for peptide in ("A_1", "A_2")),
        ("A", "B_1"),
    }
    directed = {("A_1", "B_1"), ("A_2", "B_1")}
    assert get_edges(prior, "protein_protein") == directed | {pair[::-1] for pair in directed}
    assert prior.filter_counts["count"].tolist() == [4, 2, 2, 2, 2, 2, 11]
    assert not prior.edges.duplicated(["source", "target"]).any()


@pytest.mark.parametrize(
    "binding_sites",
    [
        make_binding_sites(rs5=57_000),
        make_binding_sites(rs55=57_000),
        make_binding_sites("GRCh38", rs5=7),
    ],
)
def test_binding_sites_match_by_rsid_or_position(binding_sites):
    assert get_edges(build_prior(FULL_COHORT, NETWORK, GENES, binding_sites), "variant_gene") == {
        ("rs5", "C")
    }


def test_binding_sites_supply_missing_positions():
    dosages = make_cohort(
        dna=make_layer("variant", {"rs2_A": "", "rs3_T": ""}), rna=RNA, protein=PROTEIN
    )
    prior = build_prior(dosages, NETWORK, GENES, make_binding_sites(rs2=5_000))
    assert get_edges(prior, "variant_gene") == {("rs2_A", "A")}


@pytest.mark.parametrize("sides", ["12", "21"])
def test_loop_links_distal_snp(sides):
    proximal, distal = sides
    loop = {
        f"start{proximal}": 52_500,
        f"end{proximal}": 53_000,
        f"start{distal}": 499_000,
        f"end{distal}": 500_000,
    }
    loops = pd.DataFrame([loop]).assign(chromosome1="1", chromosome2="1", build="")
    prior = build_prior(FULL_COHORT, NETWORK, GENES, loops=loops)
    assert get_edges(prior, "variant_gene") == {("rs2", "A"), ("rs5", "C"), ("rs9", "C")}
    assert (prior.edges["evidence"] == "loop").sum() == 1


def test_eqtl_links_are_opt_in():
    eqtls = pd.DataFrame({"variant": ["rs9", "rs3"], "gene": "A", "significant": [True, False]})
    eqtls = eqtls.assign(chromosome="", position=0, effect_allele="", other_allele="", build="")
    assert not get_edges(build_prior(FULL_COHORT, NETWORK, eqtls=eqtls), "variant_gene")
    prior = build_prior(
        FULL_COHORT, NETWORK, eqtls=eqtls, parameters=PriorParameters(eqtl_links=True)
    )
    assert get_edges(prior, "variant_gene") == {("rs9", "A")}


def test_mutation_links_to_unmeasured_gene():
    mutated = make_cohort(dna=make_layer("variant", ["A", "D", "E"]), rna=RNA, protein=PROTEIN)
    prior = build_prior(mutated, NETWORK)
    assert get_edges(prior, "variant_gene") == {("A", "A"), ("E", "E")}
    assert ("E", "B_1") in get_edges(prior, "gene_protein")
    assert prior.nodes.query("layer == ''")[["role", "feature"]].to_numpy().tolist() == [
        ["gene", "E"]
    ]


def test_snps_require_gene_locations(caplog):
    prior = build_prior(FULL_COHORT, NETWORK)
    assert set(prior.nodes["layer"]) == {"rna", "protein"}
    assert "need `gene_locations`" in caplog.text


def test_latent_gene_nodes_without_expression():
    prior = build_prior(make_cohort(dna=DNA, protein=PROTEIN), NETWORK, GENES)
    assert get_edges(prior, "variant_gene") == {("rs2", "A"), ("rs5", "C"), ("rs8", "E")}
    assert set(prior.nodes.query("role == 'gene'")["layer"]) == {""}


@pytest.mark.parametrize(
    ("parameters", "targets"),
    [
        (PriorParameters(), ["A", "C", "D"]),
        (PriorParameters(max_targets=1), ["C"]),
        (PriorParameters(targets=["B"]), ["B"]),
    ],
)
def test_latent_protein_nodes_without_proteomics(parameters, targets):
    prior = build_prior(make_cohort(rna=RNA), NETWORK, parameters=parameters)
    proteins = prior.nodes.query("role == 'protein'")
    assert (proteins["feature"].tolist(), set(proteins["layer"])) == (targets, {""})


def test_multi_gene_feature_with_lowercase_symbols():
    proteins = make_layer("protein", {"both": "a b", "d": "d"})
    prior = build_prior(make_cohort(rna=make_layer("gene", ["C", "E"]), protein=proteins), NETWORK)
    assert get_edges(prior, "gene_protein") == {("C", "both"), ("E", "both"), ("C", "d")}
    assert not get_edges(prior, "protein_protein")


def test_reference_symbols_are_resolved():
    resolver = GeneSymbolResolver({"OLD": "A", "7": "C"})
    genes = GENES.assign(gene=["OLD", "FORMER", "D", "E"], entrez=["", "7", "", ""])
    prior = build_prior(FULL_COHORT, NETWORK.replace("A", "OLD"), genes, gene_names=resolver)
    pd.testing.assert_frame_equal(prior.edges, build_prior(FULL_COHORT, NETWORK, GENES).edges)


def test_only_ensembl_versions_are_stripped(caplog):
    subjects = pd.DataFrame({"age": 70}, pd.Index(["S1", "S2", "S3"], name="id"))
    features = [
        "ENSG00000130203.10",
        "AC012345.1",
        "ENSG00000182378.14",
        "ENSG00000182378.14_PAR_Y",
    ]
    rna = pd.DataFrame(np.arange(12.0).reshape(3, 4) / 7, subjects.index, features)
    versioned = cohort_from_frames(subjects, {"rna": (rna, "gene")})
    assert "PAR_Y" in caplog.text
    prior = build_prior(versioned, pd.DataFrame([("ENSG00000130203", "AC012345.1")]))
    assert ("ENSG00000130203.10", "AC012345.1") in get_edges(prior, "gene_protein")
    with pytest.raises(UserError, match=r"prior graph is empty.*`gene_names`"):
        build_prior(versioned, pd.DataFrame([("ENSG00000130203", "AC012345")]))


def test_missing_inputs_skip_prior():
    assert build_prior(FULL_COHORT, None) == Skipped(
        "The catalog has no `interactions`, so there is no prior graph."
    )
    assert isinstance(
        build_prior(make_cohort(dna=DNA, x=make_layer("phenotype", ["A"])), NETWORK), Skipped
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"interactions": pd.DataFrame([("X", "Y")])}, "empty: the filter starts from 'A', 'B'"),
        ({"interactions": pd.DataFrame([("A", "Y")])}, r"empty: no partner .*\('Y'\)"),
        ({"cohort": make_cohort(p=make_layer("protein", {"ab1": ""}))}, "starts from 'ab1'"),
        ({"cohort": make_cohort(dna=replace(DNA, build="GRCh38"), rna=RNA)}, "'dna' is on GRCh38"),
        ({"binding_sites": make_binding_sites("GRCh38", rs2=5_000)}, "'dna' is on GRCh38"),
        ({"binding_sites": make_binding_sites(rs2=5_700)}, "do not match their GRCh37 positions"),
        (
            {"binding_sites": make_binding_sites("GRCh38", rs99=5_000)},
            "`binding_sites` is on GRCh38",
        ),
        ({"gene_locations": GENES.assign(chromosome="NC_1")}, "chromosome names .* got '1'"),
        (
            {"gene_locations": None, "binding_sites": make_binding_sites(rs2=1)},
            "add `gene_locations`",
        ),
        ({"parameters": PriorParameters(eqtl_links=True)}, "no `eqtls`"),
        ({"parameters": PriorParameters(targets=["APOEE"])}, "'APOEE' are in no layer"),
    ],
)
def test_error_messages(changes, message):
    with pytest.raises(UserError, match=message):
        build_prior(
            **{"cohort": FULL_COHORT, "interactions": NETWORK, "gene_locations": GENES} | changes
        )


def test_apoe_links_with_real_references(real_data):
    reference = real_data / "reference"
    network = read_interactions(reference / "reactome_fi/FIsInGene_2021_with_annotations.txt.gz")
    grch37, grch38 = (
        read_gene_locations(reference / f"gene_coordinates/NCBI{build}.gene.loc.gz")
        for build in ("37.3", "38")
    )
    loops = reference / "chromatin_loops/Schmitt_2016.Hippocampus.hg38.peakachu-merged.loops.gz"
    dna = make_snp_layer({"rs405509": 45_408_836, "rs429358": 45_411_941}, chromosome="19")
    cohort = make_cohort(
        dna=dna, rna=make_layer("gene", ["APOE", "EGR1"]), protein=make_layer("protein", ["APOE"])
    )
    prior = build_prior(cohort, network, grch37)
    assert get_edges(prior, "variant_gene") == {("rs405509", "APOE")}
    assert ("EGR1", "APOE") in get_edges(prior, "gene_protein")
    with pytest.raises(UserError, match="`gene_locations` is on GRCh38, layer 'dna' is on GRCh37"):
        build_prior(cohort, network, grch38)
    with pytest.raises(UserError, match="`loops` is on GRCh38"):
        build_prior(cohort, network, grch37, loops=read_loops(loops, "hg38"))


INTERVALS = st.lists(st.tuples(st.sampled_from("12"), st.integers(-5, 30), st.integers(0, 9)))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(INTERVALS, INTERVALS)
def test_overlaps_match_brute_force(items, regions):
    items, regions = ([(c, s, s + width) for c, s, width in rows] for rows in (items, regions))
    tables = (
        pd.DataFrame(rows, columns=["chromosome", "start", "end"]) for rows in (items, regions)
    )
    assert sorted(zip(*find_interval_overlaps(*tables), strict=True)) == [
        (i, j)
        for i, item in enumerate(items)
        for j, region in enumerate(regions)
        if item[0] == region[0] and item[1] <= region[2] and region[1] <= item[2]
    ]


def test_unknown_loop_build_warns(caplog):
    anchors = {"start1": 1, "end1": 9, "start2": 9_000, "end2": 9_900, "build": ""}
    loops = pd.DataFrame([anchors]).assign(chromosome1="1", chromosome2="1")
    build_prior(make_cohort(dna=DNA, rna=RNA, protein=PROTEIN), NETWORK, GENES, loops=loops)
    assert "build of `loops` is unknown, and is assumed to be GRCh37" in caplog.text
