"""Biomarker selection, sub-networks, replication and follow-up analyses."""
