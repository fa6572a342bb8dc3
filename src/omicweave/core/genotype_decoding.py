"""Decoding of stored genotypes to centered floats, at about the cost of one matrix product."""

import numpy as np

from omicweave.core.jit import compile_kernel
from omicweave.core.layer import MISSING_CALL, BedFile, Layer

SUBJECTS_PER_TILE = 512
BED_CODE_TO_CALL = np.array([2, MISSING_CALL, 1, 0], np.int8)
"""The count of allele 1 for each two-bit bed code."""


def decode_centered_genotypes(
    layer: Layer, features: np.ndarray | slice
) -> tuple[np.ndarray, np.ndarray]:
    """Read genotypes as mean-centered, mean-imputed float32 values.

    Parameters
    ----------
    layer : Layer
        The genotypes.
    features : ndarray or slice
        The indices of the variants to read.

    Returns
    -------
    values : ndarray of shape (n_variants, n_subjects)
        The centered genotypes; 0 where missing.
    sums_of_squares : ndarray of shape (n_variants,)
        The sum of squares of each row of `values`.
    """
    source, columns = layer.source, layer.columns[features]
    rows = np.maximum(layer.rows, 0).astype(np.uint32)
    if isinstance(source, BedFile):
        calls = _unpack_calls(source.read_packed_calls(), rows, columns)
    else:
        calls = _gather_calls(source, rows, columns)
    missing_value = calls.dtype.type(MISSING_CALL if calls.dtype == np.int8 else np.nan)
    calls[:, ~layer.observed_mask] = missing_value
    swap_mask = layer.allele_swap_mask
    swapped = np.zeros(len(columns), bool) if swap_mask is None else swap_mask[columns]
    return _center_calls(calls, missing_value, swapped)


@compile_kernel()
def _unpack_calls(packed: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    calls = np.empty((len(columns), len(rows)), np.int8)
    for j in range(len(columns)):
        codes, variant_calls = packed[columns[j]], calls[j]
        for i in range(len(rows)):
            variant_calls[i] = BED_CODE_TO_CALL[(codes[rows[i] >> 2] >> 2 * (rows[i] & 3)) & 3]
    return calls


@compile_kernel()
def _gather_calls(source: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Transpose a submatrix in tiles of subjects, for cache locality on a row-major `source`."""
    calls = np.empty((len(columns), len(rows)), source.dtype)
    for start in range(0, len(rows), SUBJECTS_PER_TILE):
        tile = rows[start : start + SUBJECTS_PER_TILE]
        for j in range(len(columns)):
            stored, variant_calls = source[:, columns[j]], calls[j, start:]
            for i in range(len(tile)):
                variant_calls[i] = stored[tile[i]]
    return calls


@compile_kernel(fastmath={"reassoc", "contract"})
def _center_calls(
    calls: np.ndarray, missing_value: float, swapped: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    values, sums_of_squares = np.empty(calls.shape, np.float32), np.empty(len(calls), np.float32)
    zero, one = np.float32(0), np.float32(1)
    for j in range(len(calls)):
        row, centered = calls[j], values[j]
        offset, sign = (one + one, -one) if swapped[j] else (zero, one)
        call_sum = count = square_sum = zero
        for i in range(len(row)):
            observed = (row[i] == row[i]) & (row[i] != missing_value)
            call_sum += offset + sign * np.float32(row[i]) if observed else zero
            count += one if observed else zero
        mean = call_sum / max(count, one)
        for i in range(len(row)):
            observed = (row[i] == row[i]) & (row[i] != missing_value)
            centered[i] = offset + sign * np.float32(row[i]) - mean if observed else zero
            square_sum += centered[i] * centered[i]
        sums_of_squares[j] = square_sum
    return values, sums_of_squares
