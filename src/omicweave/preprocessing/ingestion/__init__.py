"""Construction of a cohort and its folds from input files."""
