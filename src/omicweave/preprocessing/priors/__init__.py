"""Construction of the prior SNP-gene-protein graph."""
