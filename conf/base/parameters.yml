# Default parameters. A cohort's parameters.yml and --params override them.

# The random seed of the folds and of every other stochastic step.
seed: 0

# Execution resources. Changing them never invalidates a stored result.
compute:
  # The PyTorch device for networks and matrix products: `cpu`, `cuda` or `cuda:<index>`.
  device: cpu
  # The parallel backend for folds, grid points and resamples.
  backend: processes
  # The number of worker processes; one per core by default.
  workers: null
  # The address of a running Dask scheduler; without it, a local cluster is started.
  scheduler: null
  # The timeout in seconds while the Dask scheduler has no worker.
  worker_timeout: 3600.0

# If set, a simulated cohort is written to `01_raw`, once per combination of these values. Keys:
# shape, seed, subjects, variants, regulatory_variants, genes, peptides, regions, loci, pairs,
# signal, prior_error, replication_subjects, new_subjects.
simulation: null
