import numpy as np
import pytest

from omicweave.core.errors import UserError
from omicweave.io import raw_layer
from omicweave.io.genotypes.plink import read_bed, read_pgen, read_raw
from omicweave.io.genotypes.vcf import read_vcf
from omicweave.preprocessing.ingestion.raw_layers import to_sample_layer
from reference.genotype_files import make_snp_table, write_genotypes

READERS = {"bed": read_bed, "pgen": read_pgen, "raw": read_raw, "vcf": read_vcf}
CALLS = np.array([[0, 2], [1, np.nan], [2, 0]])


def write_genotype_file(directory, extension):
    return write_genotypes(directory / f"g.{extension}", CALLS, make_snp_table(2), ["a", "b", "c"])


@pytest.mark.parametrize("extension", READERS)
def test_reader_counts_declared_allele(tmp_path, extension):
    layer = READERS[extension](write_genotype_file(tmp_path, extension))
    np.testing.assert_array_equal(to_sample_layer(layer).read(), CALLS)
    assert layer.features["counted_allele"].to_dict() == {"rs1": "A", "rs2": "C"}
    assert list(layer.samples) == ["a", "b", "c"]


def test_bed_bit_encoding(tmp_path):
    path = write_genotype_file(tmp_path, "bed")
    path.write_bytes(bytes([0x6C, 0x1B, 0x01, 0b00_00_10_11, 0b00_11_01_00]))
    np.testing.assert_array_equal(to_sample_layer(read_bed(path)).read(), CALLS)


@pytest.mark.parametrize(
    ("extension", "truncated_bytes"), [("bed", 1), ("pgen", 1), ("raw", 3), ("vcf", 5)]
)
def test_truncated_file_is_rejected(tmp_path, extension, truncated_bytes):
    path = write_genotype_file(tmp_path, extension)
    path.write_bytes(path.read_bytes()[:-truncated_bytes])
    with pytest.raises(UserError, match=rf"^g\.{extension}"):
        READERS[extension](path)


@pytest.mark.parametrize("extension", ["pgen", "raw", "vcf"])
def test_max_cells_is_enforced(tmp_path, monkeypatch, extension):
    monkeypatch.setattr(raw_layer, "MAX_CELLS", 5)
    with pytest.raises(UserError, match="exceeds the limit of 5 values"):
        READERS[extension](write_genotype_file(tmp_path, extension))


def test_missing_sidecar_is_reported(tmp_path):
    write_genotype_file(tmp_path, "bed").with_suffix(".fam").unlink()
    with pytest.raises(UserError, match=r"sidecar file g\.fam not found"):
        read_bed(tmp_path / "g.bed")


def test_plink2_raw_fractional_dosages(tmp_path):
    header = "FID IID PAT MAT SEX PHENOTYPE 1:5_A_G_A(/G) rs2_T"
    (tmp_path / "g.raw").write_text(f"{header}\n0 a 0 0 1 -9 0.25 NA\n".replace(" ", "\t"))
    layer = read_raw(tmp_path / "g.raw")
    np.testing.assert_array_equal(layer.values, [[0.25, np.nan]])
    assert layer.features["other_allele"].to_dict() == {"1:5_A_G": "G", "rs2": "not T"}


def test_vcf_dosages_override_calls(tmp_path):
    path = write_genotype_file(tmp_path, "vcf")
    ds_header = '##FORMAT=<ID=DS,Number=1,Type=Float,Description="">\n#CHROM'
    text = path.read_text().replace("#CHROM", ds_header)
    path.write_text(text.replace("GT\t0/0\t1|0\t1/1", "GT:DS\t0/0:0.25\t0/1:.\t1/1:1.75"))
    np.testing.assert_array_equal(read_vcf(path).values[:, 0], [0.25, 1, 1.75])


@pytest.fixture
def vcf_path(tmp_path):
    """VCF file with phased, unphased, haploid and partially missing calls."""
    calls = ["0/0", "0|0", "0/1", "1|0", "1|1", "./.", ".|.", "0/.", "1|.", "./1", "0", "1", "."]
    path = tmp_path / "g.vcf"
    write_genotypes(path, np.zeros((len(calls), 2)), make_snp_table(2), list("abcdefghijklm"))
    zeros, haploid = "\t".join(["0/0"] * 13), "\t".join("0101010101.01")
    path.write_text(path.read_text().replace(zeros, "\t".join(calls), 1).replace(zeros, haploid))
    return path


def test_vcf_calls_match_cyvcf2(vcf_path):
    import cyvcf2

    records = cyvcf2.VCF(vcf_path, gts012=True, strict_gt=True)
    genotype_codes = np.array([record.gt_types.copy() for record in records])
    vcf_path.write_text(vcf_path.read_text() + "\n")  # one trailing blank line is accepted
    expected = np.where(genotype_codes == 3, np.nan, genotype_codes).T
    np.testing.assert_array_equal(to_sample_layer(read_vcf(vcf_path)).read(), expected)


def test_vcf_blank_lines_are_reported(vcf_path):
    vcf_path.write_text(vcf_path.read_text().replace("\nchr10", "\n\n\nchr10"))
    with pytest.raises(UserError, match=r"a line after chr2:1000 is empty.*remove the empty lines"):
        read_vcf(vcf_path)


def test_vcf_polyploid_call_is_rejected(vcf_path):
    vcf_path.write_text(vcf_path.read_text().replace("0|0", "0|0|1"))
    with pytest.raises(UserError, match="more than two alleles"):
        read_vcf(vcf_path)


def test_published_plink_files(real_data):
    directory = real_data / "reference"
    calls = to_sample_layer(read_bed(directory / "plink1_missing/some_missing.bed")).read()
    assert (np.isnan(calls).sum(), np.nansum(calls)) == (2182, 15176)
    raw = read_raw(directory / "plink1_raw/example.raw")
    bed = read_bed(directory / "plink1_raw/example.bed")
    np.testing.assert_array_equal(raw.values, to_sample_layer(bed).read())
    assert raw.features.equals(bed.features)
    dosages = read_pgen(directory / "plink2_pgen/bgen_example.16bits.pgen").values
    assert (dosages.shape, np.isnan(dosages).sum()) == ((500, 199), 2)
    assert read_pgen(directory / "plink2_pgen/chr21_phase3_start.pgen").values.shape == (2504, 482)


def test_published_vcf_files(real_data):
    layer = read_vcf(real_data / "reference/vcf/sample.vcf.gz")
    expected_counts = {"multiallelic": 3, "failed the VCF FILTER": 1}
    assert layer.dropped_feature_counts == expected_counts
    assert list(layer.features.index[:3]) == ["19:111:A:C", "19:112:A:G", "rs6054257"]
    np.testing.assert_array_equal(
        to_sample_layer(layer).read([2, 4]), [[0, 0], [1, 0], [2, np.nan]]
    )
    assert read_vcf(real_data / "reference/vcf/chr22.vcf.gz").values.shape == (5, 10376)
    apoe = read_vcf(real_data / "cohorts/kg_eur_apoe/apoe.vcf.gz")
    frequency = apoe.values[:, apoe.features.index.get_loc("rs429358")].mean() / 2
    assert frequency == pytest.approx(0.151, abs=5e-4)
