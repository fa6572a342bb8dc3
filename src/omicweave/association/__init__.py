"""MA-CBxDP, its sparse CCA baselines and gene-environment tests."""
