"""Default dataset type of each catalog input."""

from omicweave.interpretation.followups.registry import REFERENCE_READERS

DEFAULT_TYPES = {
    **dict.fromkeys(["subjects", "new_subjects", "replication_subjects"], "Table"),
    **dict.fromkeys(["layers", "new_layers", "replication_layers"], "Layers"),
    "gene_names": "GeneNames",
    "interactions": "Interactions",
    "gene_locations": "GeneLocations",
    "binding_sites": "BindingSites",
    "loops": "Loops",
    **dict.fromkeys(["model", "macbxdp_model"], "Model"),
    **dict.fromkeys(["gene_sets", "go_terms"], "GeneSets"),
    "eqtls": "Eqtls",
    "gwas_catalog": "GwasCatalog",
    "gwas_atlas": "GwasAtlas",
    "tissue_expression": "TissueExpression",
    "developmental_expression": "DevelopmentalExpression",
    "disease_genes": "DiseaseGenes",
    **dict.fromkeys(REFERENCE_READERS, "FollowupReference"),
}
"""Class name in `omicweave.datasets` by catalog name, with the cohort's entries first."""
