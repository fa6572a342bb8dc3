"""Resolution of gene identifiers to current symbols, and detection of date-corrupted symbols."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from omicweave.core.errors import UserError
from omicweave.io.files import FilePath
from omicweave.io.tables.reader import read_table

# In priority order: an approved symbol overrides another gene's previous symbol or alias.
HGNC_COLUMNS = (
    "symbol", "hgnc_id", "entrez_id", "ensembl_gene_id", "prev_symbol", "uniprot_ids",
    "alias_symbol",
)  # fmt: skip
SYMBOL_COLUMN_PATTERN = re.compile(
    r"(.*[ ._])?symbol|gene[ ._]?(symbol|name)s?|external_gene_name", re.I
)

_ENSEMBL_VERSION = re.compile(r"(?<=^ENS)([A-Z]*\d{11})\.\d+(_\d+)?")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_DATE = re.compile(
    rf"\d{{1,2}}[-/. ]+{_MONTH}t?([-/. ]+\d{{2,4}})?|{_MONTH}[-/ ]\d\d"
    r"|\d{4}[-/]\d\d[-/]\d\d([ T][\d:]+)?|\d{1,2}[/.]\d{1,2}[/.]\d{4}",
    re.I,
)
_DATE_SERIAL_NUMBER = re.compile(r"(3[6-9]|4\d)\d{3}")


def strip_ensembl_version(identifier: str) -> str:
    """Remove the version of an Ensembl ID. Other names, such as AC012345.1, are unchanged."""
    return _ENSEMBL_VERSION.sub(r"\1", identifier)


def is_date_like(name: str) -> bool:
    """Return whether `name` is formatted as a date, as spreadsheets convert MARCH1 or SEPT2."""
    return _DATE.fullmatch(name) is not None


def find_date_like_names(names: Collection[str]) -> list[str]:
    """Return the date-like names, including date serial numbers if most names are not numeric."""
    stripped_names = [name.split(" (")[0] for name in names]
    are_symbols = sum(map(str.isdigit, stripped_names)) < len(stripped_names) / 2
    return [
        name
        for name, text in zip(names, stripped_names, strict=True)
        if is_date_like(text) or (are_symbols and _DATE_SERIAL_NUMBER.fullmatch(text))
    ]


@dataclass(frozen=True, eq=False)
class GeneSymbolResolver:
    """Mapping from symbols, previous symbols, aliases and database IDs to current symbols."""

    symbols: dict[str, str]
    """Current symbol by uppercase identifier; "" for an ambiguous identifier."""

    @classmethod
    def from_file(cls, filepath: FilePath, **options: Any) -> Self:
        """Read the HGNC complete set, or a table of one symbol column and other ID columns.

        Parameters
        ----------
        filepath : str or path-like
            Local path or URL.
        **options
            Keyword arguments of `read_table`.

        Returns
        -------
        GeneSymbolResolver
            Resolver for every identifier in the table.

        Raises
        ------
        UserError
            If the table has no symbol column.
        """
        table = read_table(filepath, **options)
        if table.find_columns("hgnc_id") and table.find_columns("symbol"):
            column_order = [j for column in HGNC_COLUMNS for j in table.find_columns(column)]
        else:
            matches = map(SYMBOL_COLUMN_PATTERN.fullmatch, table.columns)
            symbol_indices = [j for j, match in enumerate(matches) if match]
            if not (symbol_indices := symbol_indices or table.find_columns("gene")):
                raise UserError(f"{table.name}: expected a `symbol` column with current symbols.")
            column_order = sorted(range(len(table.columns)), key=lambda j: j != symbol_indices[0])
        current_symbols = table.get_text_column(column_order[0])
        symbols: dict[str, str] = {}
        for column_index in reversed(column_order):
            mapping: dict[str, str] = {}
            for cell, symbol in zip(
                table.get_text_column(column_index), current_symbols, strict=True
            ):
                for identifier in cell.upper().split("|") if cell and symbol else ():
                    identifier = strip_ensembl_version(identifier.strip())
                    is_unambiguous = mapping.get(identifier, symbol) == symbol
                    mapping[identifier] = symbol if is_unambiguous else ""
            symbols |= mapping
        return cls(symbols)

    def get_symbol(self, identifier: str) -> str:
        """Return the current symbol, or "" if `identifier` is unknown or ambiguous."""
        return self.symbols.get(strip_ensembl_version(identifier.upper()), "")


def resolve_gene_symbols(
    identifiers: Iterable[str], gene_names: GeneSymbolResolver | None
) -> np.ndarray:
    """Map gene identifiers to current symbols.

    Parameters
    ----------
    identifiers : Iterable[str]
        Symbols, aliases or database IDs.
    gene_names : GeneSymbolResolver or None
        Resolver. With None, no identifier is resolved.

    Returns
    -------
    ndarray of shape (n_identifiers,)
        Symbols. An unresolved identifier is returned without its Ensembl version.
    """
    codes, unique_ids = pd.factorize(np.fromiter(identifiers, object))
    resolver = gene_names or GeneSymbolResolver({})
    symbols = [resolver.get_symbol(name) or strip_ensembl_version(name) for name in unique_ids]
    return np.array(symbols, object)[codes]
