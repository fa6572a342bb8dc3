# Default parameters. A cohort's parameters.yml and --params override them.

# Biomarker selection.
interpretation:
  # The target false discovery rate among each method's `selected` markers.
  fdr: 0.1
  # The number of subject subsamples over which the selection `frequency` is computed.
  resamples: 20
  # The minimum LD r² at which nearby SNPs form one locus.
  locus_r2: 0.2
  # The number of features per method and layer in biomarkers.csv, besides the selected ones.
  rows_per_layer: 2000

# External validation on a replication cohort.
replication:
  # The replication cohort's name in the report.
  name: replication cohort
  # Its `outcome`, `covariates` and `group`, if they differ from the discovery cohort's. Keys:
  # outcome, covariates, exposures, scores, categorical, group, name, simulated.
  study: null
  # Whether its measurements are rescaled to the discovery cohort's mean and standard deviation, as
  # a different platform requires. Genotypes are never rescaled.
  rescale: true
  # The number of cross-validation folds for the network fine-tuned on this cohort.
  folds: 5
  # The number of top-ranked features per layer in the overlap test; at most a quarter of it.
  top: 20
  # The number of networks fine-tuned on permuted outcomes, to measure the overlap that is due to
  # shared pretraining.
  shuffles: 3

# The follow-up analyses.
followup:
  # The significance level for adjusted p-values.
  alpha: 0.05
  # Adjust the tests for `study.exposures` as well as for `study.covariates`.
  adjust_for_exposures: false
  # The selection of features for follow-up analyses.
  markers:
    # The methods whose markers are followed up. `null` means macbxdp, weave and transfuse, or the
    # baselines if none of those ran.
    methods: null
    # Also follow up this many top-ranked features of each layer and method, selected or not.
    top: 0
    # Also follow up these features, by name.
    features: []
    # Also follow up TransFuse's largest sub-network.
    subnetwork: true
    # The maximum number of features per layer looked up in references. Enrichment uses all.
    limit: 50
    # The maximum number of features per layer in the correlation tests and the ANOVA.
    tested: 10
    # The maximum distance in base pairs from a SNP to its genes, also in the gene-based test.
    gene_window: 10000
  # Pathway, Gene Ontology and disease enrichment.
  enrichment:
    # The minimum number of background genes in a tested term.
    min_size: 3
    # The maximum number of background genes in a tested term.
    max_size: 500
    # Restrict the background to genes that belong to at least one term.
    annotated_only: false
    # The multiple-testing correction over all tested terms: Benjamini-Hochberg or Bonferroni.
    correction: fdr
    # The minimum mean of the Jaccard and overlap coefficients that links two terms in the map.
    map_similarity: 0.375
    # The maximum number of terms in one enrichment map.
    map_terms: 40
  # Mediation from a variant through a phenotype to the outcome.
  mediation:
    # Pairs of a variant and a mediator, by name. By default the most correlated pairs.
    pairs: []
    # The number of most correlated pairs that are tested when `pairs` is empty.
    max_pairs: 5
    # The number of bootstrap resamples.
    resamples: 1000
  # The per-SNP association scan and its clumping.
  scan:
    # Features of other layers, or clinical scores, to scan as well as the outcome.
    phenotypes: []
    # Also scan this many of the followed-up features of phenotype layers.
    top_phenotypes: 2
    # Use a linear mixed model to adjust for relatedness and population structure. `null` does so
    # given `study.group` and at least 1,000 SNPs.
    mixed_model: null
    # The minimum minor allele count, among a trait's subjects, of a tested SNP.
    min_allele_count: 10
    # The p-value threshold for significance.
    threshold: 5.0e-08
    # The r² below which significant SNPs are independent.
    independent_r2: 0.6
    # The r² below which independent SNPs are separate lead SNPs.
    lead_r2: 0.1
    # The maximum distance in base pairs over which LD is computed.
    window: 1000000
    # The maximum distance in base pairs between LD blocks that are merged into one locus.
    merge_distance: 250000
    # The number of loci of each trait that get a locus plot.
    plotted_loci: 3
