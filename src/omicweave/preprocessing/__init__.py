"""Ingestion, prior graphs and transforms that are fitted on training subjects."""
