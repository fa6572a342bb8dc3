"""Scoring of new subjects with the saved models."""

from omicweave.pipelines.prediction.pipeline import create_pipeline

__all__ = ["create_pipeline"]
