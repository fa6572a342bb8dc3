"""Cross-validation and final fits of TransFuse and `weave`."""

from omicweave.pipelines.finetuning.pipeline import create_pipeline

__all__ = ["create_pipeline"]
