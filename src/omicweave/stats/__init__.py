"""Statistical tests, likelihoods and multiple-testing correction."""
