"""Readers of reference databases."""
