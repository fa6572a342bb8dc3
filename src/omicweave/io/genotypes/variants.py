"""Format-independent variant annotations, chromosome names and genome builds."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

GENOME_BUILD_ALIASES = {
    "GRCh37": ("hg19", "hs37d5", "g1k_v37", "ncbi37"),
    "GRCh38": ("hg38",),
    "GRCm38": ("mm10",),
    "GRCm39": ("mm39",),
}

_PLINK_CHROMOSOME_CODES = {"23": "X", "24": "Y", "25": "X", "XY": "X", "26": "MT", "M": "MT"}
_MISSING_IDS = {"", "."}
_MISSING_ALLELES = {"", ".", "0"}

ColumnLike = Sequence[object] | np.ndarray


def build_variant_table(
    ids: ColumnLike,
    counted: ColumnLike,
    other: ColumnLike,
    chromosomes: ColumnLike | None = None,
    positions: ColumnLike | None = None,
) -> pd.DataFrame:
    """Build the feature table of a genotype layer.

    Parameters
    ----------
    ids : array-like
        Variant IDs. If `chromosomes` is provided, a missing ID is replaced by
        `chromosome:position:allele:allele`, and a duplicated ID gets this as a suffix.
    counted : array-like
        Counted allele of each variant. A missing allele becomes "not <opposite allele>".
    other : array-like
        Other allele of each variant, with the same rule.
    chromosomes : array-like, optional
        Chromosome of each variant.
    positions : array-like, optional
        Position in base pairs; required with `chromosomes`.

    Returns
    -------
    DataFrame
        Indexed by ID, with `counted_allele`, `other_allele` and, if provided, `chromosome` and
        `position`.
    """
    ids, counted, other = (np.array(column, object) for column in (ids, counted, other))
    for alleles, opposite_alleles in ((other, counted), (counted, other)):
        if _MISSING_ALLELES.intersection(alleles):
            is_missing = np.array([allele in _MISSING_ALLELES for allele in alleles])
            alleles[is_missing] = "not " + opposite_alleles[is_missing]
    columns = {"counted_allele": counted, "other_allele": other}
    if chromosomes is not None:
        chromosomes = normalize_chromosomes(chromosomes)
        positions = np.asarray(positions, np.int64)
        columns |= {"chromosome": chromosomes, "position": positions}
        if len({*ids, *_MISSING_IDS}) < len(ids) + len(_MISSING_IDS):
            index = pd.Index(ids)
            for j in np.flatnonzero(index.isin(_MISSING_IDS) | index.duplicated(keep=False)):
                locus = [chromosomes[j], str(positions[j]), *sorted([counted[j], other[j]])]
                ids[j] = ":".join(locus if ids[j] in _MISSING_IDS else [ids[j], *locus])
    return pd.DataFrame(columns, pd.Index(ids), copy=False)


def normalize_chromosomes(names: ColumnLike) -> np.ndarray:
    """Normalize chromosome names: "chr19" and "19.0" become "19", and PLINK's "23" becomes "X"."""
    codes, levels = pd.factorize(np.asarray(names, object))
    labels = (re.sub(r"^CHR|[.,]0+$", "", level.upper()) for level in levels)
    return np.array([_PLINK_CHROMOSOME_CODES.get(name, name) for name in labels], object)[codes]


def argsort_by_genomic_position(variants: pd.DataFrame) -> np.ndarray:
    """Return the indices of a stable sort of `variants` by chromosome and position."""
    codes, levels = pd.factorize(variants["chromosome"])
    sort_keys = [f"{int(level):05d}" if level.isdigit() else level for level in levels]
    return np.lexsort((variants["position"], np.argsort(np.argsort(sort_keys))[codes]))


def normalize_genome_build(build: object) -> str:
    """Return the canonical name of a genome build, such as "GRCh37" for "hg19" or "b37".

    An unrecognized name is returned stripped, and None becomes "".
    """
    name = str(build or "").strip()
    alias = re.sub(r"^b?(3[78])$", r"grch\1", name.lower().split(".")[0])
    for canonical_name, aliases in GENOME_BUILD_ALIASES.items():
        if alias in (canonical_name.lower(), *aliases):
            return canonical_name
    return name
