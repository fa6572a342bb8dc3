"""Biomarkers, sub-networks, replication and the follow-up analyses."""

from omicweave.pipelines.interpretation.pipeline import create_pipeline

__all__ = ["create_pipeline"]
