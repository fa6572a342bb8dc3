"""Registry of the follow-up analyses.

The runner, the inputs of the Kedro node, the default catalog entries and the report derive from
`FOLLOWUPS`. Functions are named by strings, so that importing this module imports no analysis.
"""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Followup:
    """Declaration of one follow-up analysis."""

    title: str
    """Heading in the report."""
    description: str
    """Sentence for the report's Methods section."""
    function: str
    """`module:function` in this package, which returns a `FollowupResult` or `Skipped`."""
    inputs: tuple[str, ...]
    """Positional arguments of `function`.

    Each is `cohort`, `outcome`, `design`, `marker_set`, `scans`, `settings`, `seed` or the name of
    an earlier follow-up. One that is unavailable is passed as None.
    """
    requires: tuple[str, ...] = ("markers",)
    """Names as in `inputs`. If one is unavailable, the analysis is skipped with its reason."""
    references: tuple[str, ...] = ()
    """Catalog entries, passed after `inputs`. One that is unavailable is passed as None."""
    requires_reference: bool = True
    """Whether the analysis is skipped if all of its `references` are unavailable."""
    readers: Mapping[str, str] = field(default_factory=dict)
    """`module:function` that reads each of the `references` that has no dataset class."""


FOLLOWUPS = {
    "markers": Followup(
        title="Follow-up markers",
        description="Follow-up markers were mapped to their annotated, nearby and target genes.",
        function="markers:summarize_markers",
        inputs=("marker_set",),
        requires=(),
    ),
    "eqtl": Followup(
        title="eQTL lookup",
        description="Marker SNPs were annotated with published eQTLs.",
        function="references:look_up_eqtls",
        inputs=("cohort", "marker_set"),
        references=("eqtls",),
    ),
    **{
        name: Followup(
            title=f"{term_type} enrichment",
            description="Enrichment used a hypergeometric test, with the selectable genes as "
            "background.",
            function="enrichment:run_enrichment_analysis",
            inputs=("marker_set", "settings"),
            references=(reference,),
        )
        for name, term_type, reference in [
            ("pathways", "Pathway", "gene_sets"),
            ("go", "Gene Ontology", "go_terms"),
            ("diseases", "Disease", "disease_genes"),
        ]
    },
    "correlations": Followup(
        title="Genotype-phenotype correlations",
        description="Genotype-phenotype correlations are partial correlations given the "
        "covariates.",
        function="marker_tests:run_correlation_tests",
        inputs=("design", "marker_set", "settings"),
    ),
    "anova": Followup(
        title="ANOVA by diagnosis",
        description="Markers were compared between classes by covariate-adjusted F tests.",
        function="marker_tests:run_anova",
        inputs=("design", "marker_set", "settings"),
        requires=("markers", "outcome"),
    ),
    "mediation": Followup(
        title="Mediation",
        description="Mediation intervals are percentile bootstrap confidence intervals.",
        function="marker_tests:run_mediation_analysis",
        inputs=("design", "correlations", "settings", "seed"),
        requires=("outcome",),
    ),
    "scan": Followup(
        title="Association scan",
        description="Single-variant tests were run, and significant SNPs were clumped into loci.",
        function="association_scan:summarize_scans",
        inputs=("scans", "marker_set", "settings"),
        requires=("scans",),
        references=("gene_locations",),
        requires_reference=False,
    ),
    "gene_test": Followup(
        title="Gene-based test",
        description="The gene-based test follows MAGMA (doi:10.1371/journal.pcbi.1004219).",
        function="gene_tests:run_gene_tests",
        inputs=("scans", "settings"),
        requires=("scans",),
        references=("gene_locations",),
    ),
    "phewas": Followup(
        title="Phenome-wide lookup (PheWAS)",
        description="Marker SNPs and genes were annotated with published trait associations.",
        function="references:look_up_traits",
        inputs=("cohort", "marker_set"),
        references=("gwas_catalog", "gwas_atlas"),
    ),
    **{
        name: Followup(
            title=title,
            description="Marker genes were annotated with reference expression profiles.",
            function="references:look_up_expression",
            inputs=("marker_set",),
            references=(name,),
        )
        for name, title in [
            ("tissue_expression", "Expression by tissue"),
            ("developmental_expression", "Expression during development"),
        ]
    },
}
"""The analyses in execution and report order. A name is also the stem of its result files."""

REFERENCE_NAMES = sorted({name for entry in FOLLOWUPS.values() for name in entry.references})
REFERENCE_READERS = {
    name: reader for entry in FOLLOWUPS.values() for name, reader in entry.readers.items()
}


def import_function(path: str) -> Callable[..., Any]:
    """Import the function at `path`, which is `module:function` relative to this package."""
    return pkgutil.resolve_name(f"omicweave.interpretation.followups.{path}")
