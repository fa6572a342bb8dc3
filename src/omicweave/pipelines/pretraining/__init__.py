"""Separate pretraining of TransFuse's modules within each training fold."""

from omicweave.pipelines.pretraining.pipeline import create_pipeline

__all__ = ["create_pipeline"]
