"""Recovery of established associations from public genotypes and references."""

import numpy as np
import pandas as pd
import pytest
from bed_reader import open_bed

from omicweave.core.cohort import Cohort
from omicweave.core.layer import Layer
from omicweave.interpretation.followups.markers import select_markers
from omicweave.interpretation.followups.references import normalize_references
from omicweave.interpretation.followups.runner import run_followup_analyses
from omicweave.io.references.associations import read_gwas_catalog
from omicweave.io.references.gene_sets import read_disease_genes, read_gene_sets
from omicweave.io.references.genome_annotations import read_gene_locations
from omicweave.parameters.interpretation import FollowupParameters


def read_genotypes(path):
    with open_bed(path) as bed:
        snps = {
            "gene": "",
            "chromosome": bed.chromosome,
            "position": bed.bp_position,
            "counted_allele": bed.allele_1,
            "other_allele": bed.allele_2,
        }
        layer = Layer.from_array(bed.read(dtype="int8"), "variant", pd.DataFrame(snps, bed.sid))
        return pd.Index(bed.iid), layer


@pytest.mark.parametrize("mixed_model", [False, None])
def test_scan_recovers_mouse_hdl_locus(real_data, mixed_model):
    subjects, dna = read_genotypes(real_data / "cohorts/hs_mice/mice.bed")
    table = pd.read_table(real_data / "cohorts/hs_mice/phenotypes.tsv.gz", index_col=0)
    cohort = Cohort(
        subjects,
        {"dna": dna},
        covariates=table[["GENDER"]],
        scores=table[["Biochem.HDL"]],
        groups=pd.factorize(table["cage"])[0],
    )
    settings = FollowupParameters(scan={"phenotypes": ["Biochem.HDL"], "mixed_model": mixed_model})
    marker_set = select_markers(cohort, None, settings.markers)
    scan = run_followup_analyses(cohort, marker_set, {}, settings)["scan"]
    top_locus = scan.tables["loci"].iloc[0]
    assert (top_locus["chromosome"], top_locus["lead"]) == ("1", "rs13476237_A")
    assert top_locus["p_value"] < 1e-12
    assert ("inflated" in scan.caveat) == (mixed_model is False)


def test_apoe_snp_maps_to_alzheimers_disease(real_data):
    subjects, dna = read_genotypes(real_data / "cohorts/kg_eur_apoe/EUR_subset.bed")
    dna = dna.select_features((dna.features["chromosome"] == "19").to_numpy())
    dosage = dna.select_features(dna.features.index == "rs439401").read()[:, 0]
    trait = dosage + np.random.default_rng(0).standard_normal(len(subjects))
    cohort = Cohort(subjects, {"dna": dna}, scores=pd.DataFrame({"trait": trait}, subjects))
    directory = real_data / "reference"
    references = normalize_references(
        {
            "gene_sets": read_gene_sets(directory / "reactome_pathways/ReactomePathways.gmt.gz"),
            "disease_genes": read_disease_genes(
                directory / "gene_disease/human_disease_knowledge_filtered.tsv.gz"
            ),
            "gwas_catalog": read_gwas_catalog(next((directory / "gwas_catalog").glob("*2020*"))),
            "gene_locations": read_gene_locations(
                directory / "gene_coordinates/NCBI37.3.gene.loc.gz"
            ),
        },
        None,
    )
    settings = FollowupParameters(
        markers={"features": ["rs439401"]}, scan={"phenotypes": ["trait"]}
    )
    marker_set = select_markers(
        cohort, None, settings.markers, gene_locations=references["gene_locations"]
    )
    results = run_followup_analyses(cohort, marker_set, references, settings)

    assert results["scan"].tables["loci"]["markers"].tolist() == ["rs439401"]
    genes = results["gene_test"].tables["genes"]
    assert {"APOE", "APOC1"} <= set(genes.loc[genes["significant"], "gene"])
    assert genes["significant"].sum() < 8
    assert "lipoprotein" in results["pathways"].tables["terms"]["term"].head().str.cat()
    assert results["phewas"].tables["associations"]["trait"].str.contains("Alzheimer").any()
