"""Reader of VCF and BCF files."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import product

import numpy as np

from omicweave.core.errors import UserError
from omicweave.core.layer import MISSING_CALL
from omicweave.io.files import (
    FilePath,
    get_file_name,
    get_local_path,
    import_optional_dependency,
    make_read_error,
)
from omicweave.io.genotypes.variants import GENOME_BUILD_ALIASES, build_variant_table
from omicweave.io.raw_layer import RawLayer, validate_matrix_size

_CHROMOSOME_1_LENGTHS = {"GRCh37": 249250621, "GRCh38": 248956422}
_BUILD_PATTERNS = {
    build: re.compile("|".join([build, *GENOME_BUILD_ALIASES[build], f"length={length}"]), re.I)
    for build, length in _CHROMOSOME_1_LENGTHS.items()
}
# htslib's unphased and phased codes of each allele; -1 is the absent allele of a haploid call.
_ALLELE_CODES = {0: (2, 3), 1: (4, 5)}
_NO_ALLELE = -1


def read_vcf(filepath: FilePath) -> RawLayer:
    """Read ALT allele dosages from the DS field, or from GT for samples without DS.

    Parameters
    ----------
    filepath : str or path-like
        Local path or URL.

    Returns
    -------
    RawLayer
        Biallelic variants that passed FILTER. The genome build is inferred from the header.

    Raises
    ------
    UserError
        If the file is malformed, too large or has no such variant.
    """
    path, name = get_local_path(filepath), get_file_name(filepath)
    cyvcf2 = import_optional_dependency("cyvcf2", "vcf", filepath)
    cyvcf2.cyvcf2.set_htslib_log_level(0)
    call_rows: list[np.ndarray] = []
    dosages, records, dropped_counts = {}, [], Counter[str]()
    try:
        reader = cyvcf2.VCF(str(path))
        samples = np.array(reader.samples, object)
        has_dosages = "##FORMAT=<ID=DS," in reader.raw_header
        count_alleles = _make_allele_counter(len(samples))
        for record in reader if len(samples) else ():
            if not record.CHROM:  # htslib yields the first empty line, and stops at a second
                continue
            alts = record.ALT or ["."]
            if len(alts) > 1:
                dropped_counts["multiallelic"] += 1
            elif record.FILTER:
                dropped_counts["failed the VCF FILTER"] += 1
            else:
                validate_matrix_size(name, len(samples), len(call_rows) + 1)
                call_rows.append(count_alleles(record.format("GT", int)))
                if has_dosages and "DS" in record.FORMAT:
                    dosages[len(call_rows) - 1] = record.format("DS")[:, 0].astype(np.float32)
                records.append((record.ID or "", alts[0], record.REF, record.CHROM, record.POS))
    except UserError:
        raise
    except Exception as error:  # cyvcf2 raises the base class
        if "bcf_read" not in str(error):
            raise make_read_error(filepath, error) from error
        location = "after {}:{}".format(*records[-1][-2:]) if records else "below the header"
        raise UserError(
            f"{name}: a line {location} is empty, truncated or not a VCF record; remove the "
            "empty lines, or export it again."
        ) from error
    if not call_rows:
        raise UserError(f"{name}: found no genotypes of biallelic variants with FILTER=PASS.")
    header_text = "\n".join(re.findall(r"##(?:reference|contig|assembly)=.*", reader.raw_header))
    builds = [build for build, pattern in _BUILD_PATTERNS.items() if pattern.search(header_text)]
    variants = build_variant_table(*zip(*records, strict=True))
    build = builds[0] if len(builds) == 1 else None
    values = _merge_dosages(np.array(call_rows), dosages).T
    return RawLayer(name, samples, variants, values, build, dropped_counts)


def _make_allele_counter(n_samples: int) -> Callable[[np.ndarray | None], np.ndarray]:
    """Return a table-based ALT allele counter, faster than `gt_types`. A haploid ALT counts 2."""
    counts_by_key = np.full(2**16, MISSING_CALL, np.int8)
    alleles = {code: allele for allele, codes in _ALLELE_CODES.items() for code in codes}
    for code_1, code_2 in product(alleles, [*alleles, _NO_ALLELE]):
        key = np.array([code_1, code_2], np.int8).view(np.uint16)
        counts_by_key[key] = alleles[code_1] + alleles.get(code_2, alleles[code_1])
    pairs = np.empty((n_samples, 2), np.int8)
    keys = pairs.view(np.uint16)[:, 0]

    def count_alleles(calls: np.ndarray | None) -> np.ndarray:
        if calls is not None and calls.shape[1] > 2:
            raise ValueError("a call has more than two alleles")
        np.maximum(_NO_ALLELE if calls is None else calls, _NO_ALLELE, out=pairs, casting="unsafe")
        return counts_by_key.take(keys)

    return count_alleles


def _merge_dosages(calls: np.ndarray, dosages: dict[int, np.ndarray]) -> np.ndarray:
    """Return (n_variants, n_samples) values: int8 calls, or float32 if any variant has dosages."""
    if not dosages:
        return calls
    values = np.where(calls == MISSING_CALL, np.float32("nan"), calls)
    for row, row_dosages in dosages.items():
        np.copyto(values[row], row_dosages, where=row_dosages >= 0)
    return values
