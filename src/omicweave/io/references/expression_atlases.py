"""Readers of reference expression by tissue or developmental age, as log2(x + 1)."""

import re
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from omicweave.core.errors import UserError
from omicweave.io.files import FilePath, get_file_format, get_local_path, make_read_error
from omicweave.io.references.parsing import read_reference_table
from omicweave.io.tables.raw_table import RawTable, is_total_label
from omicweave.io.tables.reader import read_table

MAX_LOG_TPM = 20
"""Upper bound of log2(TPM + 1), since TPM is at most 1e6."""
WEEKS_AT_BIRTH = 38
WEEKS_PER_UNIT = {"mos": 365.25 / 84, "yrs": 365.25 / 7}


def read_tissue_expression(
    filepath: FilePath, log: bool | None = None, **options: Any
) -> pd.DataFrame:
    """Read GTEx median TPM in GCT format, or another gene-by-tissue table.

    Parameters
    ----------
    filepath : str or path-like
        Local path or URL.
    log : bool, optional
        Whether to apply log2(x + 1); False if the file is already on that scale. By default it is
        applied, provided that a value exceeds `MAX_LOG_TPM`.
    **options
        Keyword arguments of `read_table`.

    Returns
    -------
    DataFrame of shape (n_genes, n_tissues)
        log2(x + 1), indexed by gene symbol.

    Raises
    ------
    UserError
        If a value is negative, infinite or not numeric, or `log` is None and the scale ambiguous.
    """
    if get_file_format(filepath) == "gct":
        options.setdefault("skip", 2)
    table = read_reference_table(filepath, **options)
    symbol_index = table.get_column_index("Description") if table.find_columns("Description") else 0
    genes, tissues = table.get_text_column(symbol_index), table.columns[symbol_index + 1 :]
    values = _parse_expression(table, symbol_index + 1)
    expression = pd.DataFrame(values, genes, tissues).loc[:, ~is_total_label(tissues)]
    if log is None and (maximum := expression.max(axis=None)) <= MAX_LOG_TPM:
        raise UserError(
            f"{table.name}: the maximum value is {maximum:g}, so the scale is ambiguous; set "
            "`log: false` if the values are log2(x + 1), or `log: true` if they are linear."
        )
    return _deduplicate_genes(expression if log is False else np.log2(expression + 1))


def read_developmental_expression(filepath: FilePath, **options: Any) -> pd.DataFrame:
    """Read BrainSpan's genes_matrix_csv and average the samples of each age.

    Parameters
    ----------
    filepath : str or path-like
        Directory, or local path or URL of a zip archive.
    **options
        Keyword arguments of `read_table`.

    Returns
    -------
    DataFrame of shape (n_genes, n_ages)
        Mean log2(x + 1), indexed by gene symbol, with columns in chronological order.

    Raises
    ------
    UserError
        If the matrix shape differs from the metadata, or a value or age is invalid.
    """
    directory = Path(filepath)
    if not directory.is_dir():
        with TemporaryDirectory() as temporary_directory:
            try:
                with zipfile.ZipFile(get_local_path(filepath)) as archive:
                    archive.extractall(temporary_directory)
            except zipfile.BadZipFile as error:
                raise make_read_error(filepath, error) from error
            return read_developmental_expression(temporary_directory, **options)
    row_metadata = read_table(directory / "rows_metadata.csv", **options)
    genes = row_metadata.get_text_column_by_name("gene_symbol")
    ages = read_table(directory / "columns_metadata.csv", **options).get_text_column_by_name("age")
    raw_table = read_table(directory / "expression_matrix.csv", header=False, **options)
    values = np.log2(_parse_expression(raw_table, 1) + 1)
    if values.shape != (len(genes), len(ages)):
        raise UserError(
            f"expression_matrix.csv: expected {len(genes)} genes by {len(ages)} samples as in the "
            f"metadata, got {len(values)} by {values.shape[1]}; use the files of one release."
        )
    means_by_age = pd.DataFrame(values.T, columns=genes).groupby(ages).mean().T
    return _deduplicate_genes(means_by_age[sorted(means_by_age.columns, key=_parse_age_in_weeks)])


def _parse_expression(raw_table: RawTable, first_column: int) -> np.ndarray:
    indices = range(first_column, len(raw_table.columns))
    values, is_text = raw_table.parse_numeric_columns(indices, np.float32)
    if is_text.any():
        row, column = np.argwhere(is_text)[0]
        raise raw_table.make_non_numeric_error(row, first_column + column)
    if not values.size or (values < 0).any() or np.isinf(values).any():
        raise UserError(
            f"{raw_table.name}: expected linear-scale expression columns (TPM or RPKM), but "
            "found negative or infinite values, or none; export it again."
        )
    return values


def _deduplicate_genes(table: pd.DataFrame) -> pd.DataFrame:
    """Keep the most highly expressed row of each symbol, which repeats for PAR_Y copies."""
    table = table.iloc[np.argsort(-table.sum(axis=1).to_numpy(), kind="stable")]
    return table[~table.index.duplicated() & (table.index != "")].sort_index()


def _parse_age_in_weeks(age: str) -> float:
    """Convert a BrainSpan age label to post-conception weeks."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(pcw|mos|yrs)", age.lower())
    if not match:
        raise UserError(
            f"columns_metadata.csv: expected an age such as 12 pcw, 4 mos or 30 yrs, got {age!r}."
        )
    number, unit = float(match[1]), match[2]
    return number if unit == "pcw" else WEEKS_AT_BIRTH + number * WEEKS_PER_UNIT[unit]
