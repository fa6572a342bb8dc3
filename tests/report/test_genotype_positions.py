"""Association scan, clumping and report for genotype files with missing positions."""

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed
from scipy import stats

from omicweave.association.genotypes import find_lead_variants
from omicweave.core.storable import Skipped
from omicweave.core.storage import store
from omicweave.interpretation.biomarkers import find_biomarkers
from omicweave.interpretation.followups.markers import select_markers
from omicweave.interpretation.followups.results import NO_POSITIONS
from omicweave.interpretation.followups.runner import run_followup_analyses
from omicweave.parameters.interpretation import FollowupParameters, InterpretationParameters
from omicweave.report.builder import build_report
from omicweave.report.inputs import ReportInputs
from tests.preprocessing.ingestion.helpers import ingest_tables

SUBJECTS = [f"S{index:03d}" for index in range(300)]
SNPS = ["rs1", "rs2", "rs3", "rs4", "rs5", "rs6"]
CHROMOSOMES = ["1", "1", "1", "2", "2", "2"]
POSITIONS = [1_000, 2_000, 5_000_000, 1_000, 2_000, 5_000_000]
GENE_LOCATIONS = pd.DataFrame(
    {"gene": ["G1", "G2"], "chromosome": ["1", "2"], "start": 500, "end": 2_500, "build": ""}
)
FOLLOWUP_PARAMETERS = FollowupParameters(scan={"plotted_loci": 1})

rng = np.random.default_rng(0)
CALLS = rng.binomial(2, 0.3, (300, 6))
CALLS[60:, [1, 4]] = CALLS[60:, [0, 3]]  # rs2 is in LD with rs1, and rs5 with rs4
OUTCOME = 1.5 * CALLS[:, 0] + CALLS[:, 3] + rng.normal(0, 0.7, 300)


def write_csv(directory, names=SNPS):
    pd.DataFrame(CALLS, pd.Index(SUBJECTS, name="id"), names).to_csv(directory / "calls.csv")
    return directory / "calls.csv"


def write_raw(directory, columns=np.s_[:]):
    table = pd.DataFrame(CALLS, columns=[f"{snp}_A" for snp in SNPS]).iloc[:, columns]
    samples = {"FID": 0, "IID": SUBJECTS, "PAT": 0, "MAT": 0, "SEX": 0, "PHENOTYPE": -9}
    pd.DataFrame(samples).join(table).to_csv(directory / "calls.raw", sep=" ", index=False)
    return directory / "calls.raw"


def write_bed(directory, chromosomes=CHROMOSOMES, positions=POSITIONS, columns=np.s_[:]):
    variants = {"sid": SNPS, "chromosome": chromosomes, "bp_position": positions}
    variants |= {"allele_1": ["A"] * 6, "allele_2": ["G"] * 6}
    properties = {key: values[columns] for key, values in variants.items()} | {"iid": SUBJECTS}
    to_bed(directory / "mapped.bed", CALLS[:, columns].astype(np.float32), properties)
    return directory / "mapped.bed"


def run_analysis(directory, filepath):
    """Return the cohort, the follow-ups as loaded from storage, and the report."""
    filepath = list(map(str, filepath)) if isinstance(filepath, list) else filepath
    cohort, *_ = ingest_tables(
        directory,
        {"dna": (filepath, {"role": "variant"})},
        pd.DataFrame({"y": OUTCOME}, pd.Index(SUBJECTS, name="id")),
        study={"outcome": {"column": "y", "kind": "continuous"}},
    )
    marker_set = select_markers(
        cohort, None, FOLLOWUP_PARAMETERS.markers, gene_locations=GENE_LOCATIONS
    )
    followups = run_followup_analyses(
        cohort, marker_set, {"gene_locations": GENE_LOCATIONS}, FOLLOWUP_PARAMETERS
    )
    store.save(followups, directory / "followups")
    followups = store.load(directory / "followups")
    return cohort, followups, build_report(ReportInputs(cohort, followups=followups))


@pytest.mark.parametrize(
    "write_genotypes",
    [
        write_csv,
        write_raw,
        lambda directory: write_bed(directory, ["0"] * 6, [0] * 6),
        lambda directory: write_bed(directory, positions=[0] * 6),
    ],
    ids=["csv", "raw", "bim of zeros", "bim with chromosomes only"],
)
def test_snps_without_positions_are_clumped_by_ld(tmp_path, write_genotypes):
    cohort, followups, report = run_analysis(tmp_path, write_genotypes(tmp_path))
    tables = followups["scan"].tables
    expected = [stats.linregress(calls, OUTCOME).pvalue for calls in CALLS.T]
    np.testing.assert_allclose(tables["snps"]["p_value"], expected, rtol=1e-3)
    assert tables["loci"]["lead"].tolist() == ["rs1", "rs4"]
    assert tables["loci"][["start", "end", "position"]].isna().all(axis=None)
    assert followups["gene_test"] == NO_POSITIONS
    assert {"qq.svg", "loci.csv"} <= set(report.files)
    assert not {"manhattan.svg", "locus_1.svg"} & set(report.files)
    skipped = report.files["skipped_analyses.csv"]
    assert (
        'Manhattan and locus plots and Gene-based test,"The tested SNPs have no positions'
        in skipped
    )

    layer = cohort.layers["dna"]
    assert set(layer.features["gene"]) == {""}
    assert find_lead_variants(layer, np.arange(6))[0].tolist() == [0, 0, 2, 3, 3, 5]
    importances = pd.DataFrame({"layer": "dna", "feature": SNPS, "score": 1.0, "direction": 1})
    markers = find_biomarkers(
        {"lasso": [importances]}, cohort, InterpretationParameters(resamples=2)
    )
    assert sorted(markers.loc[markers["selected"], "feature"]) == ["rs1", "rs4"]


@pytest.mark.parametrize("chromosome", ["0", "1"])
def test_unmapped_lead_is_assigned_to_proxy_locus(tmp_path, chromosome):
    filepath = write_bed(tmp_path, [chromosome, *CHROMOSOMES[1:]], [0, *POSITIONS[1:]])
    _, followups, report = run_analysis(tmp_path, filepath)
    tables = followups["scan"].tables
    assert tables["loci"][["lead", "chromosome", "start", "end", "genes"]].to_numpy().tolist() == [
        ["rs1", "1", 2_000, 2_000, "G1"],
        ["rs4", "2", 1_000, 2_000, "G2"],
    ]
    assert tables["manhattan"]["feature"].tolist() == SNPS[1:]
    assert set(tables["regions"]["lead"]) == {"rs4"}
    genes = followups["gene_test"].tables["genes"].set_index("gene")
    assert genes["snps"].to_dict() == {"G1": 1, "G2": 2}
    assert report.html.count("SNPs without a position (1 of those tested)") == 2


def test_partially_mapped_files_form_one_layer(tmp_path):
    files = [write_bed(tmp_path, columns=np.s_[:3]), write_raw(tmp_path, np.s_[3:])]
    _, followups, _ = run_analysis(tmp_path, files)
    tables = followups["scan"].tables
    assert tables["loci"][["lead", "chromosome"]].to_numpy().tolist() == [["rs1", "1"], ["rs4", ""]]
    assert tables["manhattan"]["feature"].tolist() == SNPS[:3]
    assert followups["gene_test"].tables["genes"]["gene"].tolist() == ["G1"]


@pytest.mark.parametrize("snp_count", [1, 3], ids=["one variant", "one chromosome"])
def test_single_variant_or_chromosome_is_plotted(tmp_path, snp_count):
    _, followups, report = run_analysis(tmp_path, write_bed(tmp_path, columns=np.s_[:snp_count]))
    assert followups["scan"].tables["loci"]["lead"].tolist() == ["rs1"]
    assert {"manhattan.svg", "qq.svg", "locus_1.svg", "top_genes.svg"} <= set(report.files)
    assert "without a position" not in report.html


@pytest.mark.parametrize(("name_format", "is_scanned"), [("chr1:{}00:A:G", True), ("TP{}", False)])
def test_snp_layer_is_detected_from_feature_names(tmp_path, name_format, is_scanned):
    filepath = write_csv(tmp_path, [name_format.format(number) for number in range(1, 7)])
    _, followups, report = run_analysis(tmp_path, filepath)
    assert isinstance(followups["scan"], Skipped) != is_scanned
    assert ("names such as rs429358" in report.html) != is_scanned
