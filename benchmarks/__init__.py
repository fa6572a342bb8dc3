"""Performance benchmarks (`make bench`) and the comparison of predictors on public cohorts."""
