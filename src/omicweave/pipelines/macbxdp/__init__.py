"""Associations of variants and exposures with blocks of phenotypes."""

from omicweave.pipelines.macbxdp.pipeline import create_pipeline

__all__ = ["create_pipeline"]
