"""Validated keys of the catalog entries that describe a cohort's files."""

import re
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, field_validator

from omicweave.parameters.base import BaseParameters
from omicweave.parameters.preprocessing import LabelList, NameList


class TableOptions(BaseParameters):
    """Keys of any table. Unset format keys are detected from the file."""

    sheet: str | None = None
    """The worksheet of a workbook, by name or by 1-based index."""
    skip: NonNegativeInt | None = None
    """The number of lines above the header."""
    separator: str | None = None
    """The field delimiter; a space matches any whitespace."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    encoding: str | None = None
    """The text encoding, such as cp1252; by default that of the byte-order mark, or UTF-8."""
    where: dict[str, LabelList] = Field(default={})
    """A row filter: the accepted values of each listed column."""

    @field_validator("separator")
    @classmethod
    def _validate_separator(cls, separator: str | None) -> str | None:
        separator = "\t" if separator in (r"\t", "tab") else separator
        if separator is not None and len(separator.encode()) != 1:
            raise ValueError("separator must be one single-byte character")
        return separator

    @property
    def reader_kwargs(self) -> dict[str, Any]:
        """The keyword arguments of `read_table`."""
        return self.model_dump(include={"sheet", "skip", "separator", "decimal", "encoding"})


class IdOptions(TableOptions):
    """Keys common to the subject table and the layers."""

    id: str | None = None
    """The ID column: subject IDs, or feature IDs if the features are in rows."""
    id_pattern: str | None = None
    """A regular expression whose first group, or entire match, extracts the subject ID."""
    replicates: Literal["first", "last", "mean"] | None = None
    """How to reduce several rows or samples of one subject. By default they are an error."""
    order_by: str | None = None
    """A numeric or date column that orders the replicates; by default the file order."""

    @field_validator("id_pattern")
    @classmethod
    def _validate_id_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from error
        return pattern


class JoinedTableOptions(IdOptions):
    """Keys of an additional table that is joined to the subject table."""

    filepath: str
    missing: NameList = Field(default=[])
    """Missing-value codes of this table only."""
    match: str | None = None
    """The join key in the subject table; by default its `id` column."""


class SubjectOptions(IdOptions):
    """Keys of the subject table."""

    missing: dict[str, NameList] | NameList | None = None
    """Missing-value codes, global or by column. By default a suspected code is an error."""
    join: list[JoinedTableOptions] = Field(default=[])
    """Tables to join. Existing columns of the subject table are not overwritten."""
    file_labels: NameList | None = None
    """If `filepath` lists several tables, each table's value in the added column `file`."""


class SampleTableOptions(TableOptions):
    """Keys of a table that maps sample IDs to subject IDs."""

    filepath: str
    sample: str | None = None
    """The column of sample IDs; by default the first."""
    subject: str | None = None
    """The column of subject IDs; by default the second."""


class LayerOptions(IdOptions):
    """Keys of a layer."""

    role: Literal["variant", "gene", "protein", "phenotype"]
    """The type of measurement, which is the features' node type in the prior graph."""
    subjects_in: Literal["rows", "columns"] | None = None
    """The axis that holds the subjects; by default detected from the subject IDs."""
    columns: NameList | None = None
    """The features to include, by name or by a glob pattern with * and ?."""
    exclude: NameList = Field(default=[])
    """The features to exclude, by name or by a glob pattern."""
    missing: NameList | None = None
    """Missing-value codes besides NA and its variants. By default a suspected code is an error."""
    repeated_features: Literal["first", "mean"] | None = None
    """How to reduce features with duplicate names. By default they are an error."""
    log: bool | None = None
    """Whether to apply log2(x + 1); by default for gene and protein counts or intensities."""
    genes: str | None = None
    """A table with the columns `feature` and `gene`."""
    samples: SampleTableOptions | None = None
    """The table that maps samples to subjects: its path, or its keys."""
    match: str | None = None
    """The join key in the subject table; by default its `id` column."""
    build: str | None = None
    """The genome build of the variants' positions, such as GRCh37 or hg38."""
    effect: str | None = None
    """The consequence column of a mutation table; by default Variant_Classification."""
    modality: str | None = None
    """The modality of a MuData file; by default the one with the layer's name."""
    matrix: str | None = None
    """The key in an AnnData's `layers` to read instead of X."""

    @field_validator("samples", mode="before")
    @classmethod
    def _expand_samples_path(cls, samples: Any) -> Any:
        return {"filepath": samples} if isinstance(samples, str) else samples
