"""Lazily read data sources for the subject table and the layers."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from omicweave.core.errors import UserError
from omicweave.io.assays.anndata import AnnotatedData, is_annotated_data, read_obs
from omicweave.io.files import expand_glob, get_file_name
from omicweave.io.tables.raw_table import RawTable
from omicweave.io.tables.reader import read_table
from omicweave.parameters.catalog_options import LayerOptions, SubjectOptions
from omicweave.preprocessing.ingestion.identifiers import argsort_natural

FileOrLoader = str | AnnotatedData | Callable[[], pd.DataFrame]
"""A file path or URL, an AnnData or MuData, or a function that loads a data frame."""


@dataclass(frozen=True)
class DataSource[Options: (SubjectOptions, LayerOptions)]:
    """Source of the subject table or of one layer.

    Attributes
    ----------
    name : str
        Catalog entry or layer name.
    parts : list[FileOrLoader]
        Files or loaders, whose tables are concatenated.
    options : Options
        Catalog options.
    """

    name: str
    parts: list[FileOrLoader]
    options: Options

    def expand_parts(self) -> list[FileOrLoader]:
        """Return `parts` with glob patterns, such as chr*.vcf.gz, expanded in natural order."""
        parts: list[FileOrLoader] = []
        for part in self.parts:
            paths = expand_glob(part) if isinstance(part, str) else []
            parts += [paths[i] for i in argsort_natural(paths)] or [part]
        return parts

    def get_part_name(self, part: FileOrLoader) -> str:
        """Return the name of `part` in messages: its file name, or else the source's name."""
        return get_file_name(part) if isinstance(part, str) else self.name

    def read_part(self, part: FileOrLoader) -> RawTable:
        """Read one part as a table. That of an AnnData or MuData is its `obs`."""
        if isinstance(part, str) and not is_annotated_data(part):
            return read_table(part, **self.options.reader_kwargs)
        frame = part() if callable(part) else read_obs(part).reset_index(allow_duplicates=True)
        if not isinstance(frame, pd.DataFrame) or frame.empty:
            raise UserError(f"{self.name}: expected a pandas data frame that has rows and columns.")
        return RawTable.from_frame(frame, self.get_part_name(part))


SubjectSource = DataSource[SubjectOptions] | pd.DataFrame
"""The output of `omicweave.datasets.Table`, or of any dataset that loads a data frame."""
