"""Readers of PLINK and VCF files."""
