# Default parameters. A cohort's parameters.yml and --params override them.

# Scoring of new subjects with a saved model.
prediction:
  # The minimum fraction of the model's features that a file must have. A subject with less than
  # this fraction of the values that training subjects had is scored without that layer.
  min_coverage: 0.5
  # Whether strand-ambiguous (A/T and C/G) SNPs are used as written or dropped.
  ambiguous_variants: keep
  # The number of top feature contributions listed per subject; 0 is much faster.
  main_features: 5
