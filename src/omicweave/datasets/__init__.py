"""Kedro datasets, imported lazily when a catalog first references them."""

import importlib

# Dataset class name -> (module name, *catalog entries that default to this class).
_DATASETS = {
    "Absent": ("read_only",),
    "VerifiedFrame": ("read_only",),
    "Artifact": ("artifact",),
    "FigureArtifact": ("artifact",),
    "Table": ("cohort", "subjects", "new_subjects", "replication_subjects"),
    "Layers": ("cohort", "layers", "new_layers", "replication_layers"),
    "GeneNames": ("cohort", "gene_names"),
    "Interactions": ("references", "interactions"),
    "GeneLocations": ("references", "gene_locations"),
    "BindingSites": ("references", "binding_sites"),
    "Loops": ("references", "loops"),
    "Model": ("read_only", "model", "macbxdp_model"),
    "GeneSets": ("references", "gene_sets", "go_terms"),
    "Eqtls": ("references", "eqtls"),
    "GwasCatalog": ("references", "gwas_catalog"),
    "GwasAtlas": ("references", "gwas_atlas"),
    "TissueExpression": ("references", "tissue_expression"),
    "DevelopmentalExpression": ("references", "developmental_expression"),
    "DiseaseGenes": ("references", "disease_genes"),
}
DEFAULT_TYPES = {entry: kind for kind, (_, *entries) in _DATASETS.items() for entry in entries}


def __getattr__(name: str) -> type:
    if name not in _DATASETS:
        raise AttributeError(name)
    return getattr(importlib.import_module(f"{__name__}.{_DATASETS[name][0]}"), name)
