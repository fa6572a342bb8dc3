"""Cross-validation, metrics and comparison of predictors."""
