# Default parameters. A cohort's parameters.yml and --params override them.

# Cross-validation and the statistical comparison of methods.
evaluation:
  # The number of cross-validation folds.
  folds: 5
  # The number of cross-validation repeats, each with a new fold assignment.
  repeats: 1
  # A column of fold labels, or of `train` and `test` for one fixed split.
  fold_column: null
  # The predictors to compare; all by default.
  methods: null
  # The baselines' training subjects: `all`, with imputation, or the `complete` cases.
  train_on: all
  # The reference method of the comparisons; if it did not run, the first that did.
  reference: weave
  # The paired t-test over folds: `corrected` for overlapping training sets, or `plain`.
  test: corrected
  # The confidence level of every interval.
  confidence: 0.95
  # The number of bootstrap resamples of the held-out subjects.
  bootstraps: 500
  # The number of outcome permutations in the test against chance-level performance.
  permutations: 999
