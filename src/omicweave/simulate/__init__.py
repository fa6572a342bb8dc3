"""Simulation of multi-omics cohorts with known causal effects."""

from omicweave.simulate.files import write_study
from omicweave.simulate.study import SimulatedStudy, simulate_study

__all__ = ["SimulatedStudy", "simulate_study", "write_study"]
