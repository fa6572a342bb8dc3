# Input files of the cohort. Relative paths are resolved against this directory.
# Tables may be CSV, TSV, Excel or Parquet, compressed or not.

# One row per subject: the outcome, covariates and exposures.
subjects:
  type: omicweave.datasets.Table
  filepath: example/clinical.csv
  id: subject  # default: the first column

# Any number of layers, under any names. Subjects may be in rows or in columns, and a file need
# contain only the subjects observed in that layer.
layers:
  type: omicweave.datasets.Layers
  members:
    # variant: PLINK (bed, pgen, raw), VCF, a MAF, or a table of dosages or mutated genes
    dna: {filepath: example/genotypes.bed, role: variant}
    # gene: expression, with features named by gene
    rna: {filepath: example/rna.tsv, role: gene}
    # protein: `genes` maps features to genes (columns feature, gene), unless named by gene
    protein: {filepath: example/protein.csv, role: protein, genes: example/peptide_genes.csv}
    # phenotype: any other block of measurements, such as imaging
    vbm: {filepath: example/vbm.csv, role: phenotype}

# Everything below is optional. Steps that need a missing entry are skipped and reported.

# The prior network: Reactome FI, STRING, or two columns of genes.
interactions: {type: omicweave.datasets.Interactions, filepath: example/reference/interactions.tsv}
# Gene coordinates, in the genome build of the genotypes, for mapping SNPs to genes.
gene_locations: {type: omicweave.datasets.GeneLocations, filepath: example/reference/genes.loc}
# Pathways for enrichment, as a GMT file.
gene_sets: {type: omicweave.datasets.GeneSets, filepath: example/followup/pathways.gmt}

# Subjects to score with the saved model: kedro run --pipelines prediction
new_subjects: {type: omicweave.datasets.Table, filepath: example/new/clinical.csv}
new_layers:
  type: omicweave.datasets.Layers
  members:
    dna: {filepath: example/new/genotypes.bed, role: variant}
    rna: {filepath: example/new/rna.tsv, role: gene}
