"""Reading and validation of the cohort, and assignment of its folds."""

from omicweave.pipelines.ingestion.pipeline import create_pipeline

__all__ = ["create_pipeline"]
