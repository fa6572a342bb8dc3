"""Cross-validation of the baselines, controls and custom estimators."""

from omicweave.pipelines.baselines.pipeline import create_pipeline

__all__ = ["create_pipeline"]
