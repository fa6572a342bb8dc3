"""Ingestion of the bundled environments: public cohorts, and templates on simulated files."""

import gzip

import numpy as np
import pandas as pd
import pytest
from kedro.io import DataCatalog

from omicweave.core.storable import Skipped
from omicweave.pipelines import prior_graph
from reference.genotype_files import make_snp_table, write_genotypes
from tests.preprocessing.ingestion.helpers import (
    ingest_environment,
    layer_to_frame,
    load_configuration,
    predict_with_ridge,
)

SUBJECT_COUNT = 42
HGNC = pd.DataFrame(
    {
        "hgnc_id": ["HGNC:613", "HGNC:620", "HGNC:6893"],
        "symbol": ["APOE", "APP", "MAPT"],
        "alias_symbol": ["", "", "tau"],
        "ensembl_gene_id": ["ENSG00000130203", "ENSG00000142192", "ENSG00000186868"],
    }
)
VALUES = np.arange(1.0, SUBJECT_COUNT + 1)
REFERENCES = {  # rs1 and rs2 lie upstream of APOE, and rs1 is at a binding site
    "gene_coordinates/NCBI37.3.gene.loc.gz": "348 2 2500 9000 + APOE\n351 21 100 900 - APP\n",
    "reactome_fi/FIsInGene_2021_with_annotations.txt.gz": (
        "Gene1 Gene2 Annotation Direction Score\nAPOE APP complex - 1.00\nAPP MAPT input - 1.00\n"
    ),
    "snp2tfbs/snp2tfbs_JASPAR_CORE_2014_vert.bed.gz": "chr2 999 1000 G A rs1 1 SP1 12\n",
}


@pytest.mark.parametrize(
    ("env", "subjects", "complete", "labelled", "cases"),
    [
        ("tcga_kirc", 518, 322, 511, 279),
        ("tcga_kirc,kirc_stage", 518, 322, 518, 206),
        ("tcga_kirc,kirc_survival", 518, 322, 518, 173),
        ("tcga_brca", 1071, 391, 964, 194),
        ("tcga_brca,brca_er", 1071, 391, 1021, 788),
        ("tcga_brca,brca_pr", 1071, 391, 1018, 680),
        ("tcga_brca,brca_survival", 1071, 391, 1069, 150),
        ("transneo_pcr", 147, 147, 147, 38),
    ],
)
def test_prediction_tasks(real_data, monkeypatch, env, subjects, complete, labelled, cases):
    monkeypatch.setenv("OMICWEAVE_DATA", str(real_data))
    cohort, splits, _ = ingest_environment(env)
    outcome = cohort.outcome
    assert load_configuration(env)["globals"]["output_dir"].endswith(env.split(",")[-1])
    assert (len(cohort), cohort.complete_mask.sum()) == (subjects, complete)
    assert sum(len(split.test) for split in splits) == labelled
    assert np.nansum(outcome.values if outcome.events is None else outcome.events) == cases
    if env == "tcga_kirc":
        assert cohort.select_labelled().complete_mask.sum() == 318
        assert layer_to_frame(cohort, "dna")[["VHL", "PBRM1", "BAP1"]].sum().tolist() == [
            172,
            148,
            38,
        ]


def test_external_split(real_data, monkeypatch):
    monkeypatch.setenv("OMICWEAVE_DATA", str(real_data))
    cohort, (split,), _ = ingest_environment("transneo_external")
    assert (len(split.train), len(split.test)) == (147, 75)
    assert cohort.outcome.values[split.test].sum() == 19


def test_association_environments(real_data, monkeypatch):
    monkeypatch.setenv("OMICWEAVE_DATA", str(real_data))
    genes = ingest_environment("transneo")[0].layers["dna"].features.index
    assert {"TP53", "PIK3CA", "COL12A1", "RYR1"} <= set(genes)
    mice = ingest_environment("hs_mice")[0]
    assert (len(mice), len(set(mice.groups)), mice.layers["dna"].n_features) == (1814, 523, 10346)
    assert layer_to_frame(mice, "lipids")["Biochem.HDL"].count() == 1594


@pytest.fixture
def write_data(tmp_path, monkeypatch):
    """Return a function that writes a table, or genotypes for sample IDs, to the data directory."""
    monkeypatch.setenv("OMICWEAVE_DATA", str(tmp_path))

    def write_file(name, content):
        (path := tmp_path / "cohorts" / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".bed"):
            calls = np.resize([0.0, 0, 1], (4, len(content))).T
            write_genotypes(path, calls, make_snp_table(4), content)
        else:
            pd.DataFrame(content).to_csv(path, sep="," if "csv" in name else "\t", index=False)

    write_file("../reference/hgnc/hgnc_complete_set.txt.gz", HGNC)
    for name, text in REFERENCES.items():
        (path := tmp_path / "reference" / name).parent.mkdir()
        path.write_bytes(gzip.compress(text.replace(" ", "\t").encode()))
    return write_file


def build_environment_prior(env):
    """Build the prior graph of `env`, after checking that ridge fits its first fold."""
    cohort, splits, _ = ingest_environment(env)
    assert np.isfinite(predict_with_ridge(cohort, splits[0])).all()
    config, (node, fold_node) = load_configuration(env), prior_graph.create_pipeline().nodes
    inputs = {"cohort": cohort, "params:prior": config["parameters"]["prior"]}
    catalog = DataCatalog.from_config({k: config["catalog"][k] for k in {*node.inputs} - {*inputs}})
    graph = node.run(inputs | {name: catalog.load(name) for name in catalog})["cohort_graph"]
    return fold_node.run({"cohort_graph": graph, "cohort": cohort, "folds": splits})["prior"]


def tile_column(*values):
    return np.resize(np.array(values, object), SUBJECT_COUNT)


def test_rosmap(write_data):
    projids = [f"{i:08d}" for i in range(1, SUBJECT_COUNT + 1)]
    individual_ids = [f"R{900 - i}" for i in range(SUBJECT_COUNT)]
    clinical = {
        "projid": range(1, SUBJECT_COUNT + 1), "Study": "MAP", "msex": tile_column(0, 1),
        "educ": tile_column(12, 16, 18),
        "age_death": tile_column("90+", 81.5), "cts_mmse30_lv": tile_column(29, 12, ""),
        "cogdx": tile_column(1, 4, 1, 5, 2, 6, ""), "individualID": individual_ids,
    }  # fmt: skip
    write_data("rosmap/ROSMAP_clinical.csv", clinical)
    write_data("rosmap/genotypes.bed", [f"MAP{projid}" for projid in projids[:30]])
    specimens = [f"{i}_120405" for i in range(SUBJECT_COUNT)]
    rows = [
        (subject_id, specimen_id, "rnaSeq", "brain", "dorsolateral prefrontal cortex")
        for subject_id, specimen_id in zip(individual_ids, specimens, strict=True)
    ]
    rows += [
        (individual_ids[0], "blood_1", "rnaSeq", "blood", "blood"),
        ("", "pool_1", *rows[0][2:]),
    ]
    columns = ["individualID", "specimenID", "assay", "organ", "tissue"]
    write_data("rosmap/ROSMAP_biospecimen_metadata.csv", pd.DataFrame(rows, columns=columns))
    rna = dict.fromkeys(["tracking_id", "gene_id"], HGNC["ensembl_gene_id"] + ".5")
    rna |= {f"X{specimen}_0": level for specimen, level in zip(specimens, VALUES, strict=True)}
    write_data(
        "rosmap/ROSMAP_RNAseq_FPKM_gene.tsv",
        rna | {"0_120405_7": 5, "blood_1_0": 99, "pool_1_2": 9},
    )
    srm = {"projid": [*projids[10:], "", ""], "isControl": ["FALSE"] * 32 + ["TRUE"] * 2}
    peptides = ["APP_2", "APP_3", "bA", "tau_AT8_s202"]
    write_data("rosmap/srm_peptides.csv", srm | dict.fromkeys(peptides, -VALUES[8:] / 7))

    cohort = ingest_environment("rosmap")[0]
    assert cohort.observed_mask.sum(axis=0).tolist() == [30, 32, 42]
    np.testing.assert_array_equal(cohort.outcome.values[:7], [0, 1, 0, 1, *[np.nan] * 3])
    assert list(cohort.covariates["age_death"][:2]) == [90, 81.5]
    np.testing.assert_allclose(
        layer_to_frame(cohort).iloc[:, 0], np.log2([4, *VALUES[1:] + 1]), 1e-6
    )
    assert list(cohort.layers["rna"].features["gene"]) == ["APOE", "APP", "MAPT"]
    assert list(cohort.layers["protein"].features["gene"]) == ["APP", "APP", "APP", "MAPT"]
    nodes = build_environment_prior("rosmap").nodes
    assert list(nodes["gene"]) == ["APOE", "APOE", "APP", "MAPT", "APP", "APP", "APP", "MAPT"]
    assert nodes["feature"][0] == "rs1"


@pytest.mark.parametrize("arguments", [("msbb",), ("rosmap", "replication_")])
def test_msbb(write_data, arguments):
    donors = [f"AMPAD_MSSM_{i:010d}" for i in range(SUBJECT_COUNT)]
    individuals = {"individualID": donors, "sex": tile_column("male", "female"), "CERAD": 1}
    write_data(
        "msbb/MSBB_individual_metadata.csv",
        individuals | {"ageDeath": tile_column("90+", 77), "CDR": tile_column(0, 0.5, 3)},
    )
    kinds = {
        "wgs": ("wholeGenomeSeq", ""),
        "BM10_": ("rnaSeq", 10),
        "BM36_": ("rnaSeq", 36),
        "tmt": ("TMT", 36),
    }
    rows = [(d, f"{k}{i}", *kinds[k]) for k in kinds for i, d in enumerate(donors)]
    columns = ["individualID", "specimenID", "assay", "BrodmannArea"]
    write_data("msbb/MSBB_biospecimen_metadata.csv", pd.DataFrame(rows, columns=columns))
    write_data("msbb/genotypes.bed", [f"wgs{i}" for i in range(20)])
    rna = {f"BM{area}_{i}": i / area for area in (10, 36) for i in range(SUBJECT_COUNT)}
    write_data("msbb/rna.tsv", {"Ensembl ID": HGNC["ensembl_gene_id"]} | rna)
    proteins = ["APOE|sp|P02649|APOE_HUMAN", "REV__Q1", "CON__P2"]
    write_data(
        "msbb/proteins.tsv",
        {"protein": proteins} | {f"tmt{i}": i / 9 for i in range(SUBJECT_COUNT)},
    )

    cohort = ingest_environment(*arguments)[0]
    assert cohort.observed_mask.sum(axis=0).tolist() == [20, 42, 42]
    np.testing.assert_array_equal(cohort.outcome.values[:3], [0, np.nan, 1])
    np.testing.assert_allclose(
        layer_to_frame(cohort).iloc[:, 0], np.arange(SUBJECT_COUNT) / 10, 1e-6
    )
    assert list(cohort.layers["protein"].features["gene"]) == ["APOE"]
    if arguments == ("msbb",):
        assert list(build_environment_prior("msbb").nodes["gene"]) == [
            "APOE",
            "APOE",
            "APP",
            "APOE",
        ]


def test_adni(write_data):
    rids = np.arange(1, SUBJECT_COUNT + 1)
    ptids = [f"011_S_{i:04d}" for i in range(1, SUBJECT_COUNT + 1)]
    baseline = pd.DataFrame(
        {
            "RID": rids, "PTID": ptids, "VISCODE": "bl", "AGE": 60 + VALUES / 2,
            "PTEDUCAT": tile_column(12, -4, 16), "PTGENDER": tile_column("Male", "Female"),
            "MMSE": tile_column(30, 24), "ABETA": tile_column(">1700", "<200", 741.5, ""),
            "TAU": tile_column("<80", 239.7, -4, ""), "PTAU": tile_column(">120", 22.8, 9, ""),
            "ADAS13": VALUES, "RAVLT_immediate": VALUES, "DX": tile_column("CN", "MCI", "Dementia"),
        }
    )  # fmt: skip
    write_data(
        "adni/ADNIMERGE.csv", pd.concat([baseline.assign(VISCODE="m12", DX="Dementia"), baseline])
    )
    history = dict.fromkeys(["MH13ALLE", "MH14ALCH", "MH16SMOK"], tile_column(0, 1, -1)[2:])
    write_data(
        "adni/MEDHIST.csv", {"Phase": "ADNI1", "RID": rids[:1:-1], "VISCODE2": "sc"} | history
    )
    vitals = {"RID": [*rids, *rids], "VISCODE2": ["sc"] * SUBJECT_COUNT + ["bl"] * SUBJECT_COUNT}
    write_data("adni/VITALS.csv", vitals | {"VSBPSYS": [*VALUES, *VALUES + 100]})
    write_data("adni/genotypes.bed", ptids)
    for name in ("vbm", "freesurfer", "plasma"):
        write_data(f"adni/{name}.csv", {"RID": rids[::-1], "a": VALUES[::-1], "b": 0.5})

    cohort = ingest_environment("adni")[0]
    assert cohort.outcome.classes == ("CN", "MCI", "Dementia")
    assert list(cohort.outcome.values[:3]) == [0, 1, 2]
    csf = layer_to_frame(cohort, "csf")[["ABETA", "TAU"]][:3]
    np.testing.assert_allclose(csf, [[1700, 80], [200, 239.7], [741.5, np.nan]], 1e-6)
    assert list(layer_to_frame(cohort, "vbm")["a"]) == list(VALUES)
    assert list(cohort.exposures["VSBPSYS"]) == list(VALUES + 100)
    np.testing.assert_array_equal(cohort.exposures["MH16SMOK"][-3:], [1, 0, np.nan])
    assert cohort.exposures["PTEDUCAT"].isna().sum() == 14
    assert isinstance(build_environment_prior("adni"), Skipped)
