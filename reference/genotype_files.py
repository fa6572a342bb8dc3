"""Writers of small genotype files in PLINK and VCF formats."""

import numpy as np
import pandas as pd
from bed_reader import to_bed

SUBJECT_IDS = [f"S{i:03d}" for i in range(1, 41)]


def make_snp_table(n_snps):
    """Return a table of `n_snps` biallelic SNPs on two chromosomes."""
    return pd.DataFrame(
        {
            "name": [f"rs{j + 1}" for j in range(n_snps)],
            "chromosome": np.where(np.arange(n_snps) < n_snps / 2, "2", "10"),
            "position": 1000 * np.arange(1, n_snps + 1),
            "counted": np.resize(["A", "C", "T"], n_snps),
            "other": "G",
        }
    )


def write_genotypes(path, calls, snps, ids=SUBJECT_IDS):
    """Write `calls` in the format of the extension of `path`, and return `path`.

    `calls` has shape (n_subjects, n_snps) and counts the `snps["counted"]` allele; NaN is missing.
    """
    writers = {".bed": _write_bed, ".pgen": _write_pgen, ".raw": _write_raw, ".vcf": _write_vcf}
    writers[path.suffix](path, calls, snps, ids)
    return path


def _write_bed(path, calls, snps, ids):
    properties = {
        "iid": ids,
        "fid": [f"F{i}" for i in range(len(ids))],
        "sid": snps["name"],
        "chromosome": snps["chromosome"],
        "bp_position": snps["position"],
        "allele_1": snps["counted"],
        "allele_2": snps["other"],
    }
    to_bed(path, np.ascontiguousarray(calls), {k: list(v) for k, v in properties.items()})


def _format_sites(snps):
    return snps[["chromosome", "position", "name", "other", "counted"]].astype(str).to_numpy()


def _write_pgen(path, calls, snps, ids):
    import pgenlib

    with pgenlib.PgenWriter(bytes(path), len(ids), len(snps), False) as writer:
        writer.append_biallelic_batch(np.nan_to_num(calls.T, nan=-9).astype(np.int8, order="C"))
    path.with_suffix(".psam").write_text("\n".join(["#IID", *ids]))
    lines = ["##source=test", "#CHROM\tPOS\tID\tREF\tALT", *map("\t".join, _format_sites(snps))]
    path.with_suffix(".pvar").write_text("\n".join(lines))


def _write_raw(path, calls, snps, ids):
    header = "FID IID PAT MAT SEX PHENOTYPE " + " ".join(snps["name"] + "_" + snps["counted"])
    cells = np.array(["0", "1", "2", "NA"], object)[np.nan_to_num(calls, nan=3).astype(int)]
    rows = [f"0 {name} 0 0 1 -9 " + " ".join(row) for name, row in zip(ids, cells, strict=True)]
    path.write_text("\n".join([header, *rows]) + "\n")


def _write_vcf(path, calls, snps, ids):
    genotype_strings = np.array(["0/0", "1|0", "1/1", "./."], object)
    cells = genotype_strings[np.nan_to_num(calls.T, nan=3).astype(int)]
    lines = [
        "##fileformat=VCFv4.2",
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">',
        "\t".join(["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", *ids]),
    ]
    for site, row in zip(_format_sites(snps), cells, strict=True):
        lines.append("chr" + "\t".join([*site, ".\tPASS\t.\tGT", *row]))
    path.write_text("\n".join(lines) + "\n")
