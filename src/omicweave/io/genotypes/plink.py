"""Readers of PLINK bed, pgen and raw files."""

import io
import re
from urllib.parse import urlsplit, urlunsplit

import numpy as np
import pandas as pd

from omicweave.core.errors import UserError
from omicweave.core.layer import BED_MAGIC, BedFile
from omicweave.io.files import (
    FilePath,
    find_first_file,
    get_file_format,
    get_file_name,
    get_local_path,
    import_optional_dependency,
    is_url,
    make_read_error,
    read_text,
)
from omicweave.io.genotypes.variants import build_variant_table
from omicweave.io.raw_layer import RawLayer, validate_matrix_size
from omicweave.io.tables.raw_table import RawTable
from omicweave.io.tables.reader import read_table

CELLS_PER_READ = 2**16  # a chunk fits in the CPU cache

# Sidecar files by format. Each tuple lists the alternative suffixes of one file, in priority order.
_SIDECAR_SUFFIXES: dict[str, list[tuple[str, ...]]] = {
    "bed": [(".bim",), (".fam",)],
    "pgen": [(".pvar", ".pvar.zst"), (".psam",)],
    "raw": [(".bim",), (".pvar",)],
}
_RAW_COLUMN_PATTERN = re.compile(r"(.+)_([^_(]+)(?:\(/(.+)\))?")
_RAW_METADATA_COUNT = 6
_POSITIONAL_ID_PATTERN = r"^(?:chr)?(\d\d?|X|Y|MT?)[:_](\d+)(?:[:_]|$)"


def read_bed(filepath: FilePath) -> RawLayer:
    """Open a PLINK 1 bed file without loading its genotypes.

    Parameters
    ----------
    filepath : str or path-like
        Local path or URL. The .bim and .fam files must have the same stem.

    Returns
    -------
    RawLayer
        Counts of allele 1, backed by a `BedFile`.

    Raises
    ------
    UserError
        If a sidecar file is missing, or the magic number or file size is wrong.
    """
    path, name = get_local_path(filepath), get_file_name(filepath)
    samples = _read_six_column_table(_require_sidecar(filepath, ".fam")).get_text_column(1)
    variants = _read_bim(_require_sidecar(filepath, ".bim"))
    with path.open("rb") as file:
        if file.read(len(BED_MAGIC)) != BED_MAGIC:
            raise UserError(f"{name}: not a variant-major PLINK bed file; use plink --make-bed.")
    expected_size = len(BED_MAGIC) + len(variants) * -(-len(samples) // 4)
    if path.stat().st_size != expected_size:
        raise UserError(
            f"{name}: expected {expected_size:,} bytes for {len(samples):,} samples (.fam) and "
            f"{len(variants):,} variants (.bim), got {path.stat().st_size:,}; copy all three "
            "files again."
        )
    return RawLayer(name, samples, variants, BedFile(path.resolve(), (len(samples), len(variants))))


def read_pgen(filepath: FilePath) -> RawLayer:
    """Read ALT allele dosages from a PLINK 2 pgen file.

    Parameters
    ----------
    filepath : str or path-like
        Local path or URL. The .pvar (or .pvar.zst) and .psam files must have the same stem.

    Returns
    -------
    RawLayer
        Float32 dosages of the biallelic variants; hard calls where the file has no dosage.

    Raises
    ------
    UserError
        If a sidecar file is missing, or the file is corrupt or too large.
    """
    path, name = get_local_path(filepath), get_file_name(filepath)
    pgenlib = import_optional_dependency("pgenlib", "pgen", filepath)
    psam = read_table(_require_sidecar(filepath, ".psam"), skip=0, separator=" ", quoted=False)
    samples = psam.get_text_column_by_name("IID")
    variants = _read_pvar(_require_sidecar(filepath, ".pvar", ".pvar.zst"))
    n_alleles = np.full(len(variants), 2)
    if "," in "".join(alts := variants["counted_allele"].tolist()):
        n_alleles += [alt.count(",") for alt in alts]
    keep_indices = np.flatnonzero(n_alleles == 2).astype(np.uint32)
    validate_matrix_size(name, len(samples), len(keep_indices))
    values = np.empty((len(keep_indices), len(samples)), np.float32)
    offsets = np.concatenate([[0], np.cumsum(n_alleles)]).astype(np.uintp)
    try:
        with pgenlib.PgenReader(
            bytes(path), len(samples), len(variants), allele_idx_offsets=offsets
        ) as reader:
            chunk_size = max(1, CELLS_PER_READ // len(samples))
            for start in range(0, len(keep_indices), chunk_size):
                chunk = np.s_[start : start + chunk_size]
                reader.read_dosages_list(keep_indices[chunk], values[chunk])
                np.copyto(values[chunk], np.nan, where=values[chunk] < 0)
    except RuntimeError as error:
        raise make_read_error(filepath, error) from error
    dropped_counts = {"multiallelic": len(variants) - len(keep_indices)}
    variants = variants.iloc[keep_indices] if len(keep_indices) < len(variants) else variants
    return RawLayer(name, samples, variants, values.T, dropped_feature_counts=dropped_counts)


def read_raw(filepath: FilePath) -> RawLayer:
    """Read the output of PLINK's `--recode A` or `--export A`.

    Parameters
    ----------
    filepath : str or path-like
        Local path or URL. An optional .bim or .pvar file with the same stem provides positions.

    Returns
    -------
    RawLayer
        Float32 dosages of the allele in each column name.

    Raises
    ------
    UserError
        If the header or a row is malformed, or the matrix is too large.
    """
    name = get_file_name(filepath)
    header, *lines = [line for line in read_text(filepath).splitlines() if line.strip()] or [""]
    columns = header.split()
    matches = [_RAW_COLUMN_PATTERN.fullmatch(column) for column in columns[_RAW_METADATA_COUNT:]]
    if "IID" not in columns[:2] or not matches or not all(matches) or not lines:
        raise UserError(f"{name}: expected FID IID PAT MAT SEX PHENOTYPE, then ID_ALLELE columns.")
    validate_matrix_size(name, len(lines), len(matches))
    samples, values = [], np.empty((len(lines), len(matches)), np.float32)
    for row, line in enumerate(lines):
        cells = line.split(maxsplit=_RAW_METADATA_COUNT)
        try:
            samples.append(cells[columns.index("IID")])
            values[row] = _parse_raw_dosages(cells[_RAW_METADATA_COUNT]).reshape(len(matches))
        except (ValueError, IndexError) as error:
            raise UserError(
                f"{name}, line {row + 2}: expected {len(matches):,} dosages or NA; export it again."
            ) from error
    ids, counted, other = zip(*(match.groups("") for match in matches if match), strict=True)
    variants = _annotate_raw_variants(build_variant_table(ids, counted, other), filepath)
    return RawLayer(name, np.array(samples, object), variants, values)


def _parse_raw_dosages(text: str) -> np.ndarray:
    codes = np.frombuffer(text.strip().replace("NA", "9").encode(), np.uint8)
    calls = codes[::2] - np.uint8(ord("0"))
    if codes[1::2].max(initial=0) <= ord(" ") and ((calls <= 2) | (calls == 9)).all():
        return np.where(calls == 9, np.float32("nan"), calls)  # fast path for hard calls
    return np.loadtxt(io.StringIO(text.replace("NA", "nan")), np.float32)


def _annotate_raw_variants(variants: pd.DataFrame, filepath: FilePath) -> pd.DataFrame:
    """Add positions and other alleles from a matching .bim or .pvar file.

    Without one, positions are parsed from IDs such as 19:45411941:T:C.
    """
    for suffix, read in ((".bim", _read_bim), (".pvar", _read_pvar)):
        if path := find_first_file([_replace_extension(filepath, suffix)], cache_absence=True):
            sidecar = read(path)
            if len(sidecar) != len(variants):
                sidecar = sidecar[~sidecar.index.duplicated()].reindex(variants.index)
            counted = variants["counted_allele"].to_numpy()
            allele_1, allele_2 = sidecar[["counted_allele", "other_allele"]].to_numpy().T
            ids_match = [
                name == "." or str(sidecar_id).startswith(name)
                for name, sidecar_id in zip(variants.index, sidecar.index, strict=True)
            ]
            if np.all(((counted == allele_1) | (counted == allele_2)) & ids_match):
                other = np.where(counted == allele_1, allele_2, allele_1)
                return sidecar.assign(counted_allele=counted, other_allele=other)
    ids = variants.index
    loci = ids.str.extract(_POSITIONAL_ID_PATTERN)
    if loci[0].notna().all():
        alleles = variants["counted_allele"], variants["other_allele"]
        return build_variant_table(ids, *alleles, loci[0], loci[1].astype(np.int64))
    unique_ids = [f"{name}:column{j + 1 + _RAW_METADATA_COUNT}" for j, name in enumerate(ids)]
    return variants.set_axis(ids.where(~ids.duplicated(keep=False), unique_ids))


def _read_bim(filepath: FilePath) -> pd.DataFrame:
    bim = _read_six_column_table(filepath)
    ids, counted, other, chromosomes = map(bim.get_text_column, (1, 4, 5, 0))
    return build_variant_table(ids, counted, other, chromosomes, _get_positions(bim, 3))


def _read_pvar(filepath: FilePath) -> pd.DataFrame:
    pvar = read_table(filepath, skip=0, quoted=False)
    ids, alt, ref, chromosomes = map(pvar.get_text_column_by_name, ("ID", "ALT", "REF", "CHROM"))
    positions = _get_positions(pvar, pvar.get_column_index("POS"))
    return build_variant_table(ids, alt, ref, chromosomes, positions)


def _get_positions(table: RawTable, column_index: int) -> np.ndarray:
    return np.nan_to_num(table.get_numeric_column(column_index))


def _read_six_column_table(filepath: FilePath) -> RawTable:
    table = read_table(filepath, header=False, separator=" ", quoted=False)
    if len(table.columns) != 6:
        raise UserError(f"{table.name}: expected 6 columns (PLINK), got {len(table.columns)}.")
    return table


def get_sidecar_paths(filepath: FilePath) -> list[str]:
    """Return the candidate paths of a PLINK file's sidecar files, whether or not they exist."""
    groups = _SIDECAR_SUFFIXES.get(get_file_format(filepath), [])
    return [_replace_extension(filepath, suffix) for suffixes in groups for suffix in suffixes]


def find_sidecar_files(filepath: FilePath) -> list[str]:
    """Return the existing sidecar files of a PLINK file, downloading them for a URL."""
    extension = get_file_format(filepath)
    if extension == "bed" and is_url(filepath):
        with get_local_path(filepath).open("rb") as file:
            if file.read(len(BED_MAGIC)) != BED_MAGIC:
                return []  # a UCSC BED file of intervals
    matches = [
        find_first_file([_replace_extension(filepath, s) for s in suffixes], extension == "raw")
        for suffixes in _SIDECAR_SUFFIXES.get(extension, [])
    ]
    return [match for match in matches if match]


def _replace_extension(filepath: FilePath, suffix: str) -> str:
    """Replace the PLINK extension of a path, or of a URL's path component, with `suffix`."""

    def replace_suffix(path: str) -> str:
        return re.sub(r"\.(bed|pgen|raw)(\.\w+)?$", "", path, flags=re.I) + suffix

    if not is_url(filepath):
        return replace_suffix(str(filepath))
    scheme, host, path, query, _ = urlsplit(str(filepath))
    return urlunsplit((scheme, host, replace_suffix(path), query, ""))


def _require_sidecar(filepath: FilePath, *suffixes: str) -> str:
    candidates = [_replace_extension(filepath, suffix) for suffix in suffixes]
    if match := find_first_file(candidates):
        return match
    name = get_file_name(candidates[0])
    raise UserError(f"{filepath}: sidecar file {name} not found; add it to the same directory.")
