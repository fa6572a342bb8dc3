"""Datasets for reference files: interactions, annotations, gene sets and atlases."""

import inspect
import pkgutil
from collections.abc import Callable
from typing import Any, ClassVar

from omicweave.core.errors import UserError
from omicweave.datasets.read_only import FILE_KEYS, ReadOnlyDataset
from omicweave.interpretation.followups.registry import REFERENCE_READERS, import_function


class ReferenceDataset(ReadOnlyDataset):
    """Base class of the datasets that call a reader of `omicweave.io.references`."""

    reader_path: ClassVar[str]
    """Reader function, as `module:function`."""
    supports_optional = True
    loads_skipped: ClassVar[bool] = False
    """Whether a missing optional file loads as `Skipped`, which the report shows, or as None."""

    def import_reader(self) -> Callable[..., Any]:
        """Import the reader function."""
        return pkgutil.resolve_name(f"omicweave.io.references.{self.reader_path}")

    def load(self) -> Any:
        """Call the reader with the entry's keys; raise `UserError` for an unknown key."""
        from omicweave.core.storable import Skipped
        from omicweave.io.tables.reader import read_table

        if self.skip_reason:
            return Skipped(self.skip_reason) if self.loads_skipped else None
        options = dict(self.resolved_keys)
        filepath = options.pop("filepath")
        read = self.import_reader()
        valid_keys = {*inspect.signature(read).parameters}
        if "options" in valid_keys:
            valid_keys |= {*inspect.signature(read_table).parameters}
        valid_keys -= {"options", "filepath"}
        if unknown_keys := sorted(set(options) - valid_keys):
            raise UserError(
                f"{type(self).__name__} entries have no key {unknown_keys[0]!r}; "
                f"the keys are {', '.join(sorted(valid_keys | {*FILE_KEYS}))}."
            )
        return read(filepath, **options)


class FollowupReference(ReferenceDataset):
    """A reference whose reader is declared in the registry of follow-up analyses.

    Parameters
    ----------
    entry_name : str
        Catalog name of the reference, which the configuration loader supplies.
    **keys
        Keys of `ReadOnlyDataset`, and the reader's arguments.
    """

    loads_skipped = True

    def __init__(self, entry_name: str, **keys: Any) -> None:
        super().__init__(**keys)
        self.entry_name = entry_name

    def import_reader(self) -> Callable[..., Any]:
        """Import the reader that the registry declares for `entry_name`."""
        return import_function(REFERENCE_READERS[self.entry_name])


class Interactions(ReferenceDataset):
    """Molecular interactions for the prior graph."""

    reader_path = "interactions:read_interactions"


class GeneLocations(ReferenceDataset):
    """Genomic coordinates of genes."""

    reader_path = "genome_annotations:read_gene_locations"


class BindingSites(ReferenceDataset):
    """Transcription factor binding sites."""

    reader_path = "genome_annotations:read_binding_sites"


class Loops(ReferenceDataset):
    """Chromatin loops."""

    reader_path = "genome_annotations:read_loops"


class GeneSets(ReferenceDataset):
    """Pathways or Gene Ontology terms, in GMT files."""

    reader_path = "gene_sets:read_gene_sets"
    loads_skipped = True


class DiseaseGenes(ReferenceDataset):
    """Gene-disease associations from DISEASES, HPO or DisGeNET."""

    reader_path = "gene_sets:read_disease_genes"
    loads_skipped = True


class Eqtls(ReferenceDataset):
    """GTEx eQTLs, or a table with a user-supplied column mapping."""

    reader_path = "associations:read_eqtls"


class GwasCatalog(ReferenceDataset):
    """The NHGRI-EBI GWAS Catalog's associations."""

    reader_path = "associations:read_gwas_catalog"
    loads_skipped = True


class GwasAtlas(ReferenceDataset):
    """PheWAS exports, one for each SNP or gene."""

    reader_path = "associations:read_gwas_atlas"
    loads_skipped = True


class TissueExpression(ReferenceDataset):
    """Expression by tissue, such as GTEx's median TPM."""

    reader_path = "expression_atlases:read_tissue_expression"
    loads_skipped = True


class DevelopmentalExpression(ReferenceDataset):
    """BrainSpan's expression by age."""

    reader_path = "expression_atlases:read_developmental_expression"
    loads_skipped = True
