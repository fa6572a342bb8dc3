# Default parameters. A cohort's parameters.yml and --params override them.

# Construction of the prior graph.
prior:
  # The strand-aware upstream window, in base pairs, in which a SNP is linked to a gene.
  upstream: 5000
  # The seed genes of the bottom-up filter: by default those of the protein layers, or all measured
  # genes if there is no protein layer.
  targets: null
  # The maximum number of default targets; those with the highest degree are selected.
  max_targets: 300
  # Whether the significant pairs in `eqtls` also link SNPs to genes, at any distance.
  eqtl_links: false
