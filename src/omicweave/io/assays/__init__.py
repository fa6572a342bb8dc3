"""Readers of assay-specific formats."""
