"""Benchmarks of reading each file format into a float32 matrix with row and column labels."""

import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import anndata
import cyvcf2
import mudata
import numpy as np
import pandas as pd
import pgenlib
import pyarrow
from bed_reader import open_bed

from benchmarks.timing import Benchmark
from omicweave.io.assays.anndata import read_anndata
from omicweave.io.genotypes.plink import read_bed, read_pgen, read_raw
from omicweave.io.genotypes.vcf import read_vcf
from omicweave.io.tables.reader import read_table
from omicweave.preprocessing.ingestion.raw_layers import to_sample_layer
from reference.genotype_files import make_snp_table, write_genotypes

SUBJECT_COUNT = 400


def iter_benchmarks(scale: int) -> Iterator[Benchmark]:
    pyarrow.set_cpu_count(1)
    rng = np.random.default_rng(scale)
    subject_ids = [f"S{i:04d}" for i in range(SUBJECT_COUNT)]
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings(action="ignore"):
        directory = Path(name)
        genes = [f"G{j}" for j in range(750 * scale)]
        rna = pd.DataFrame(
            rng.normal(6, 2, (SUBJECT_COUNT, len(genes))).round(4), subject_ids, genes
        )
        yield from _iter_table_benchmarks(directory, rna)
        yield from _iter_anndata_benchmarks(directory, rna.astype(np.float32))
        snps = make_snp_table(2000 * scale)
        calls = rng.binomial(2, rng.uniform(0.05, 0.5, len(snps)), (SUBJECT_COUNT, len(snps))) * 1.0
        calls[rng.random(calls.shape) < 0.01] = np.nan
        for file_format, (read, peer_name, read_peer) in GENOTYPE_READERS.items():
            path = write_genotypes(
                directory / f"{file_format}.{file_format}", calls, snps, subject_ids
            )
            yield _make_read_benchmark(
                file_format, calls, path, partial(_read_genotype_values, read), peer_name, read_peer
            )


def _make_read_benchmark(file_format, values, path, read_omicweave, peer_name, read_peer):
    size = "{:,} x {:,}".format(*values.shape)
    read_omicweave, read_peer = partial(read_omicweave, path), partial(read_peer, path)
    return Benchmark(
        f"read_{file_format}",
        size,
        read_omicweave,
        peer_name,
        read_peer,
        check_agreement=_check_agreement,
        run_lower_bound=path.read_bytes,
    )


def _check_agreement(actual, expected):
    np.testing.assert_allclose(actual[0], expected[0], rtol=1e-6)
    assert list(actual[1]) == list(expected[1])


def _unpack_frame(frame):
    return frame.to_numpy(np.float32), frame.index, frame.columns


def _read_table_values(path):
    raw_table = read_table(path)
    return (
        raw_table.parse_numeric_columns(range(1, len(raw_table.columns)), np.float32)[0],
        raw_table.get_text_column(0),
        raw_table.columns,
    )


def _iter_table_benchmarks(directory, rna):
    subset = rna.iloc[:, : rna.shape[1] // 30]
    rna.to_csv(directory / "t.csv")
    rna.T.to_csv(
        directory / "t.tsv.gz", sep="\t", compression={"method": "gzip", "compresslevel": 1}
    )
    rna.to_parquet(directory / "t.parquet")
    subset.to_excel(directory / "t.xlsx")
    for file_format, values, read_peer in (
        ("csv", rna, partial(pd.read_csv, index_col=0)),
        ("tsv.gz", rna.T, partial(pd.read_csv, index_col=0, sep="\t")),
        ("parquet", rna, partial(pd.read_parquet)),
        ("xlsx", subset, partial(pd.read_excel, index_col=0)),
    ):
        yield _make_read_benchmark(
            file_format.replace(".", "_"),
            values,
            directory / f"t.{file_format}",
            _read_table_values,
            f"pandas.{read_peer.func.__name__}",
            lambda path, read_peer=read_peer: _unpack_frame(read_peer(path)),
        )


def _iter_anndata_benchmarks(directory, rna):
    def read_omicweave(path):
        raw_layer = read_anndata(path, "rna")
        return raw_layer.values, raw_layer.samples, raw_layer.features

    anndata.settings.allow_write_nullable_strings = True
    anndata.AnnData(rna).write_h5ad(directory / "t.h5ad")
    mudata.MuData({"rna": anndata.AnnData(rna)}).write(directory / "t.h5mu")
    for file_format, name, read in (
        ("h5ad", "anndata.read_h5ad", anndata.read_h5ad),
        ("h5mu", "mudata.read_h5ad", partial(mudata.read_h5ad, mod="rna")),
    ):
        read_peer = partial(lambda read, path: _unpack_frame(read(path).to_df()), read)
        yield _make_read_benchmark(
            file_format, rna, directory / f"t.{file_format}", read_omicweave, name, read_peer
        )


def _read_genotype_values(read, path):
    raw_layer = read(path)
    is_float = getattr(raw_layer.values, "dtype", None) == np.float32
    return (
        raw_layer.values if is_float else to_sample_layer(raw_layer).read(),
        raw_layer.samples,
        raw_layer.features,
    )


def _read_with_bed_reader(path):
    with open_bed(path) as bed:
        variants = [bed.chromosome, bed.bp_position, bed.allele_1, bed.allele_2]
        table = pd.DataFrame(dict(enumerate(variants)), bed.sid)
        return bed.read(dtype="float32", num_threads=1), bed.iid, table


def _read_with_pgenlib(path):
    samples = pd.read_csv(path.with_suffix(".psam"), sep="\t")["#IID"]
    variants = pd.read_csv(path.with_suffix(".pvar"), sep="\t", comment="#", header=None)
    biallelic = np.flatnonzero(~variants[4].str.contains(",")).astype(np.uint32)
    variants = variants.iloc[biallelic].set_index(2)
    values = np.empty((len(variants), len(samples)), np.float32)
    pvar = pgenlib.PvarReader(bytes(path.with_suffix(".pvar")))
    with pgenlib.PgenReader(bytes(path), pvar=pvar) as reader:
        reader.read_dosages_list(biallelic, values)
    values[values == -9] = np.nan
    return values.T, samples, variants


def _read_raw_with_pandas(path):
    return _unpack_frame(pd.read_csv(path, sep=" ", index_col="IID").iloc[:, 5:])


def _read_with_cyvcf2(path):
    reader, rows, variants = cyvcf2.VCF(str(path), gts012=True), [], []
    for record in reader:
        if len(record.ALT) == 1 and not record.FILTER:
            rows.append(record.gt_types.astype(np.float32))
            variants.append((record.ID, record.CHROM, record.POS, record.REF, record.ALT[0]))
    values = np.array(rows)
    values[values == 3] = np.nan
    return values.T, reader.samples, pd.DataFrame(variants)


GENOTYPE_READERS = {
    "bed": (read_bed, "bed-reader", _read_with_bed_reader),
    "pgen": (read_pgen, "pgenlib and pandas", _read_with_pgenlib),
    "raw": (read_raw, "pandas.read_csv", _read_raw_with_pandas),
    "vcf": (read_vcf, "a cyvcf2 loop", _read_with_cyvcf2),
}
