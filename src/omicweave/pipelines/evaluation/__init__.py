"""Scoring and comparison of the out-of-fold predictions of all methods."""

from omicweave.pipelines.evaluation.pipeline import create_pipeline

__all__ = ["create_pipeline"]
