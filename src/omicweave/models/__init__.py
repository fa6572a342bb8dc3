"""Outcome predictors with the scikit-learn estimator interface."""
