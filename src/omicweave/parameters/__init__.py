"""Validated parameter classes, one for each section of parameters.yml."""
