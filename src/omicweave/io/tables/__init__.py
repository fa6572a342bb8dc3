"""Readers of delimited text, spreadsheets and Parquet."""
