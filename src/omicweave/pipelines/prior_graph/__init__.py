"""Construction of the prior graph over the cohort's features."""

from omicweave.pipelines.prior_graph.pipeline import create_pipeline

__all__ = ["create_pipeline"]
