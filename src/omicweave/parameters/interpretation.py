"""The `interpretation`, `replication` and `followup` sections."""

from typing import Literal

from pydantic import Field, PositiveInt

from omicweave.parameters.base import BaseParameters
from omicweave.parameters.preprocessing import StudyParameters


class InterpretationParameters(BaseParameters):
    """Biomarker selection."""

    fdr: float = Field(default=0.1, gt=0, le=0.5)
    """The target false discovery rate among each method's `selected` markers."""
    resamples: PositiveInt = 20
    """The number of subject subsamples over which the selection `frequency` is computed."""
    locus_r2: float = Field(default=0.2, gt=0, le=1)
    """The minimum LD r² at which nearby SNPs form one locus."""
    rows_per_layer: PositiveInt = 2000
    """The number of features per method and layer in biomarkers.csv, besides the selected ones."""


class ReplicationParameters(BaseParameters):
    """External validation on a replication cohort."""

    name: str = "replication cohort"
    """The replication cohort's name in the report."""
    study: StudyParameters | None = None
    """Its `outcome`, `covariates` and `group`, if they differ from the discovery cohort's."""
    rescale: bool = True
    """Whether its measurements are rescaled to the discovery cohort's mean and standard deviation,
    as a different platform requires. Genotypes are never rescaled."""
    folds: int = Field(default=5, ge=2)
    """The number of cross-validation folds for the network fine-tuned on this cohort."""
    top: PositiveInt = 20
    """The number of top-ranked features per layer in the overlap test; at most a quarter of it."""
    shuffles: PositiveInt = 3
    """The number of networks fine-tuned on permuted outcomes, to measure the overlap that is due to
    shared pretraining."""


class MarkerParameters(BaseParameters):
    """Selection of the features for follow-up analyses."""

    methods: list[str] | None = Field(default=None, min_length=1)
    """The methods whose markers are followed up. `null` means macbxdp, weave and transfuse, or the
    baselines if none of those ran."""
    top: int = Field(default=0, ge=0)
    """Also follow up this many top-ranked features of each layer and method, selected or not."""
    features: list[str] = Field(default=[])
    """Also follow up these features, by name."""
    subnetwork: bool = True
    """Also follow up TransFuse's largest sub-network."""
    limit: int = Field(default=50, ge=1)
    """The maximum number of features per layer looked up in references. Enrichment uses all."""
    tested: int = Field(default=10, ge=1)
    """The maximum number of features per layer in the correlation tests and the ANOVA."""
    gene_window: int = Field(default=10_000, ge=0)
    """The maximum distance in base pairs from a SNP to its genes, also in the gene-based test."""


class EnrichmentParameters(BaseParameters):
    """Over-representation analysis and enrichment maps."""

    min_size: int = Field(default=3, ge=1)
    """The minimum number of background genes in a tested term."""
    max_size: int = Field(default=500, ge=1)
    """The maximum number of background genes in a tested term."""
    annotated_only: bool = False
    """Restrict the background to genes that belong to at least one term."""
    correction: Literal["fdr", "bonferroni"] = "fdr"
    """The multiple-testing correction over all tested terms: Benjamini-Hochberg or Bonferroni."""
    map_similarity: float = Field(default=0.375, gt=0, le=1)
    """The minimum mean of the Jaccard and overlap coefficients that links two terms in the map."""
    map_terms: int = Field(default=40, ge=1)
    """The maximum number of terms in one enrichment map."""


class MediationParameters(BaseParameters):
    """Bootstrap mediation."""

    pairs: list[tuple[str, str]] = Field(default=[])
    """Pairs of a variant and a mediator, by name. By default the most correlated pairs."""
    max_pairs: int = Field(default=5, ge=1)
    """The number of most correlated pairs that are tested when `pairs` is empty."""
    resamples: int = Field(default=1000, ge=100)
    """The number of bootstrap resamples."""


class ScanParameters(BaseParameters):
    """The single-variant association scan and its clumping."""

    phenotypes: list[str] = Field(default=[])
    """Features of other layers, or clinical scores, to scan as well as the outcome."""
    top_phenotypes: int = Field(default=2, ge=0)
    """Also scan this many of the followed-up features of phenotype layers."""
    mixed_model: bool | None = None
    """Use a linear mixed model to adjust for relatedness and population structure. `null` does so
    given `study.group` and at least 1,000 SNPs."""
    min_allele_count: int = Field(default=10, ge=1)
    """The minimum minor allele count, among a trait's subjects, of a tested SNP."""
    threshold: float = Field(default=5e-8, gt=0, lt=1)
    """The p-value threshold for significance."""
    independent_r2: float = Field(default=0.6, gt=0, le=1)
    """The r² below which significant SNPs are independent."""
    lead_r2: float = Field(default=0.1, gt=0, le=1)
    """The r² below which independent SNPs are separate lead SNPs."""
    window: int = Field(default=1_000_000, ge=1)
    """The maximum distance in base pairs over which LD is computed."""
    merge_distance: int = Field(default=250_000, ge=0)
    """The maximum distance in base pairs between LD blocks that are merged into one locus."""
    plotted_loci: int = Field(default=3, ge=1)
    """The number of loci of each trait that get a locus plot."""


class FollowupParameters(BaseParameters):
    """The follow-up analyses."""

    alpha: float = Field(default=0.05, gt=0, lt=1)
    """The significance level for adjusted p-values."""
    adjust_for_exposures: bool = False
    """Adjust the tests for `study.exposures` as well as for `study.covariates`."""
    markers: MarkerParameters = MarkerParameters()
    """The selection of features for follow-up analyses."""
    enrichment: EnrichmentParameters = EnrichmentParameters()
    """Pathway, Gene Ontology and disease enrichment."""
    mediation: MediationParameters = MediationParameters()
    """Mediation from a variant through a phenotype to the outcome."""
    scan: ScanParameters = ScanParameters()
    """The per-SNP association scan and its clumping."""
