# Default parameters. A cohort's parameters.yml and --params override them.

# The roles of the columns of the subject table.
study:
  # The prediction target. Without it, only the association study runs. Keys: column, kind,
  # positive, negative, classes, ignore, time, event.
  outcome: null
  # Columns that are adjusted for, inside each training fold.
  covariates: []
  # Environmental exposure columns, for gene-environment (G x E) interactions.
  exposures: []
  # Clinical scores for MA-CBxDP's downstream prediction test.
  scores: []
  # Covariates and exposures with numerically coded categories, such as sites.
  categorical: []
  # A grouping column, such as the family; no split divides a group. A model stores a covariate
  # level or a class only if it has five distinct groups.
  group: null
  # The cohort's name in the report; by default the name of its directory.
  name: null
  # Whether the report labels the data as simulated.
  simulated: false

# Variant quality control, fitted on each fold's training subjects only.
ingestion:
  # The minimum call rate of a SNP among the genotyped subjects.
  min_call_rate: 0.9
  # The minimum minor allele frequency of a SNP.
  min_allele_frequency: 0.01
  # The minimum fraction of the sequenced subjects in which a gene is mutated.
  min_mutation_rate: 0.02
  # The number of genotype principal components added to the covariates as PC1, PC2, ...
  principal_components: 0
