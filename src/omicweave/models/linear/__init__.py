"""Penalised linear models and their solvers."""
