"""Data containers, cross-validation splits, errors, storage and parallel execution."""
