"""Generation of the HTML report and its figures."""

from omicweave.pipelines.reporting.pipeline import create_pipeline

__all__ = ["create_pipeline"]
