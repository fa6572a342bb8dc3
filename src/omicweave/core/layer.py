"""The container for one omics layer, in memory or in a PLINK bed file."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pandas as pd
from bed_reader import open_bed

from omicweave.core.storable import Storable

Role = Literal["variant", "gene", "protein", "phenotype"]

MISSING_CALL = -127
BED_MAGIC = b"\x6c\x1b\x01"
"""The header of a variant-major bed file."""
CELLS_PER_CHUNK = 2**23


@dataclass(frozen=True, eq=False)
class BedFile(Storable):
    """On-disk genotype calls in a PLINK bed file, read as counts of allele 1.

    Attributes
    ----------
    path : Path
        The bed file.
    shape : tuple of int
        (n_samples, n_variants).
    """

    path: Path
    shape: tuple[int, int]

    def read(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Read the samples `rows` and variants `columns` as int8, with `MISSING_CALL`."""
        with open_bed(self.path, iid_count=self.shape[0], sid_count=self.shape[1]) as bed:
            return bed.read(np.s_[rows, columns], dtype="int8", num_threads=1)

    def read_packed_calls(self) -> np.ndarray:
        """Memory-map the packed calls as uint8 of shape (n_variants, ceil(n_samples / 4))."""
        shape = (self.shape[1], -(-self.shape[0] // 4))
        return np.asarray(np.memmap(self.path, np.uint8, "r", len(BED_MAGIC), shape))


@dataclass(frozen=True, eq=False)
class UnfilteredVariants(Storable):
    """All variants of a layer, from which the cohort and each training fold select their own.

    Attributes
    ----------
    features : DataFrame
        Their annotations, with the cohort's counted alleles.
    columns : ndarray
        Their column indices in `Layer.source`.
    min_frequency, min_call_rate : float
        The quality control thresholds.
    """

    features: pd.DataFrame
    columns: np.ndarray
    min_frequency: float
    min_call_rate: float


@dataclass(frozen=True, eq=False)
class Layer(Storable):
    """A view of stored values, aligned to a cohort's subjects. Subsetting copies no values.

    Attributes
    ----------
    role : {"variant", "gene", "protein", "phenotype"}
        The node type of the features in the prior graph.
    features : DataFrame
        Annotations, indexed by unique feature name. The column `gene` holds space-separated current
        symbols ("" for none). SNPs are in genomic order and also have `chromosome` (text, no
        "chr"), `position` (1-based), `counted_allele` and `other_allele`.
    """

    role: Role
    features: pd.DataFrame
    source: np.ndarray | BedFile
    """Shape (n_samples, n_columns): float32 with NaN, int8 with `MISSING_CALL`, or on disk."""
    rows: np.ndarray
    """Each subject's row index in `source`, or -1 if the layer is missing for the subject."""
    columns: np.ndarray
    """Each feature's column index in `source`."""
    build: str | None = None
    """The genome build of the positions, or None if unknown."""
    unfiltered: UnfilteredVariants | None = None
    """The variants before quality control. `select_features` resets it to None."""
    allele_swap_mask: np.ndarray | None = None
    """Boolean mask of the columns of `source` whose values x are read as 2 - x."""
    loadings: pd.DataFrame | None = None
    """The principal component loadings, of shape (n_pca_snps, n_components), by SNP name."""

    @classmethod
    def from_array(
        cls, values: np.ndarray, role: Role, features: pd.DataFrame | None = None
    ) -> Self:
        """Create a layer from a matrix with one row per subject.

        Parameters
        ----------
        values : ndarray of shape (n_subjects, n_features)
            An all-missing row marks the layer as missing for that subject.
        role : {"variant", "gene", "protein", "phenotype"}
            The role of the layer.
        features : DataFrame, optional
            The annotations. By default the features are named x0, x1, ... and have no gene.

        Returns
        -------
        layer : Layer
            A layer whose source is `values`, converted to float32 unless it is int8.
        """
        if features is None:
            features = pd.DataFrame({"gene": ""}, index=[f"x{j}" for j in range(values.shape[1])])
        if values.dtype == np.int8:
            missing_mask = values == MISSING_CALL
        else:
            values = values.astype(np.float32, copy=False)
            missing_mask = np.isnan(values)
        rows = np.where(missing_mask.all(axis=1), -1, np.arange(len(values)))
        return cls(role, features, values, rows, np.arange(values.shape[1]))

    @property
    def observed_mask(self) -> np.ndarray:
        """Boolean mask of the subjects for whom this layer is observed."""
        return self.rows >= 0

    @property
    def n_features(self) -> int:
        """The number of features."""
        return len(self.columns)

    def read(self, features: np.ndarray | slice = np.s_[:]) -> np.ndarray:
        """Read `features` into a new float32 array (n_subjects, n_selected), NaN where missing."""
        rows, columns = np.maximum(self.rows, 0), self.columns[features]
        if isinstance(self.source, BedFile):
            stored = self.source.read(rows, columns)
        else:
            stored = _get_submatrix(self.source, rows, columns)
        if self.allele_swap_mask is not None and (swapped := self.allele_swap_mask[columns]).any():
            # Faster than masked assignment. In int8, 2 - MISSING_CALL wraps around to MISSING_CALL.
            stored *= np.where(swapped, -1, 1).astype(stored.dtype)
            stored += 2 * swapped.astype(stored.dtype)
        values = stored.astype(np.float32, copy=False)
        if stored.dtype == np.int8:
            values[stored == MISSING_CALL] = np.nan
        values[~self.observed_mask] = np.nan
        return values

    def iter_chunks(self, width: int | None = None) -> Iterator[slice]:
        """Yield slices of `width` features; by default, of about `CELLS_PER_CHUNK` values."""
        width = width or max(1, CELLS_PER_CHUNK // max(1, len(self.rows)))
        for start in range(0, self.n_features, width):
            yield slice(start, min(start + width, self.n_features))

    def take(self, subjects: np.ndarray) -> Self:
        """Select `subjects`, an index array or a boolean mask."""
        return replace(self, rows=self.rows[subjects])

    def select_features(self, features: np.ndarray | slice) -> Self:
        """Select `features`: an index array, a boolean mask or a slice."""
        annotations, columns = self.features.iloc[features], self.columns[features]
        return replace(self, features=annotations, columns=columns, unfiltered=None)

    def get_unfiltered(self) -> Self:
        """Return the layer with all its variants, regardless of quality control."""
        if self.unfiltered is None:
            return self
        features, columns = self.unfiltered.features, self.unfiltered.columns
        return replace(self, features=features, columns=columns, unfiltered=None, loadings=None)

    def swap_allele_counts(self, features: np.ndarray) -> Self:
        """Count the other allele of `features`, an index array or a mask, in the values only."""
        swap_mask = np.zeros(self.source.shape[1], bool)
        swap_mask[self.columns[features]] = True
        if self.allele_swap_mask is not None:
            swap_mask ^= self.allele_swap_mask
        return replace(self, allele_swap_mask=swap_mask if swap_mask.any() else None)

    def mask_subjects(self, subjects: np.ndarray | bool = True) -> Self:
        """Mark the layer as missing for `subjects`, a boolean mask; by default for all."""
        return replace(self, rows=np.where(subjects, -1, self.rows))


def _get_submatrix(source: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return `source[np.ix_(rows, columns)]`; indexing one axis at a time is much faster."""
    if len(columns) and (np.diff(columns) == 1).all():
        return source[rows, columns[0] : columns[-1] + 1]
    if source.flags.f_contiguous:
        return source[:, columns][rows]
    return source.take(columns, axis=1)[rows]


def read_compact_values(layer: Layer, allow_int8: bool) -> np.ndarray:
    """Read all values: as int8 if `allow_int8` and the cast is lossless, otherwise as float32."""
    if allow_int8:
        calls = np.empty((len(layer.rows), layer.n_features), np.int8, order="F")
        for chunk in layer.iter_chunks():
            values = np.nan_to_num(layer.read(chunk), copy=False, nan=MISSING_CALL)
            calls[:, chunk] = values
            if not np.array_equal(calls[:, chunk], values):
                break
        else:
            return calls
    return layer.read()


def replace_source(layer: Layer, values: np.ndarray) -> Layer:
    """Return `layer` backed by `values`, of shape (n_observed_subjects, n_features)."""
    rows = np.where(layer.observed_mask, np.cumsum(layer.observed_mask) - 1, -1)
    columns = np.arange(layer.n_features)
    return replace(layer, source=values, rows=rows, columns=columns, allele_swap_mask=None)
