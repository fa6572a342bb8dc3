# The simulated cohort. Its files are written from `simulation` in parameters.yml, and are read like
# those of any other cohort. Paths in 01_raw resolve to a subdirectory per parameter set.
subjects:
  type: omicweave.datasets.Table
  filepath: ${globals:output_dir}/01_raw/clinical.csv

layers:
  type: omicweave.datasets.Layers
  members:
    dna: {filepath: "${globals:output_dir}/01_raw/genotypes.bed", role: variant, build: GRCh38}
    rna: {filepath: "${globals:output_dir}/01_raw/rna.tsv", role: gene}
    protein:
      filepath: ${globals:output_dir}/01_raw/protein.csv
      role: protein
      genes: ${globals:output_dir}/01_raw/peptide_genes.csv
    vbm: {filepath: "${globals:output_dir}/01_raw/vbm.csv", role: phenotype}
    thickness: {filepath: "${globals:output_dir}/01_raw/thickness.csv", role: phenotype}

replication_subjects:
  type: omicweave.datasets.Table
  filepath: ${globals:output_dir}/01_raw/replication/clinical.csv

replication_layers:
  type: omicweave.datasets.Layers
  members:
    dna: {filepath: "${globals:output_dir}/01_raw/replication/genotypes.bed", role: variant}
    rna: {filepath: "${globals:output_dir}/01_raw/replication/rna.tsv", role: gene}
    protein: {filepath: "${globals:output_dir}/01_raw/replication/protein.csv", role: protein}

new_subjects:
  type: omicweave.datasets.Table
  filepath: ${globals:output_dir}/01_raw/new/clinical.csv

new_layers:
  type: omicweave.datasets.Layers
  members:
    dna: {filepath: "${globals:output_dir}/01_raw/new/genotypes.bed", role: variant}
    rna: {filepath: "${globals:output_dir}/01_raw/new/rna.tsv", role: gene}
    protein: {filepath: "${globals:output_dir}/01_raw/new/protein.csv", role: protein}
    vbm: {filepath: "${globals:output_dir}/01_raw/new/vbm.csv", role: phenotype}
    thickness: {filepath: "${globals:output_dir}/01_raw/new/thickness.csv", role: phenotype}

interactions:
  type: omicweave.datasets.Interactions
  filepath: ${globals:output_dir}/01_raw/reference/interactions.tsv

gene_locations:
  type: omicweave.datasets.GeneLocations
  filepath: ${globals:output_dir}/01_raw/reference/genes.loc
  build: GRCh38

binding_sites:
  type: omicweave.datasets.BindingSites
  filepath: ${globals:output_dir}/01_raw/reference/binding_sites.bed
  build: GRCh38

loops:
  type: omicweave.datasets.Loops
  filepath: ${globals:output_dir}/01_raw/reference/loops.bedpe
  build: GRCh38

# Simulated references, in the real file formats.
gene_sets:
  type: omicweave.datasets.GeneSets
  filepath: ${globals:output_dir}/01_raw/followup/pathways.gmt

go_terms:
  type: omicweave.datasets.GeneSets
  filepath: ${globals:output_dir}/01_raw/followup/go.gmt

disease_genes:
  type: omicweave.datasets.DiseaseGenes
  filepath: ${globals:output_dir}/01_raw/followup/disease_genes.tsv

eqtls:
  type: omicweave.datasets.Eqtls
  filepath: ${globals:output_dir}/01_raw/followup/eqtls

gwas_catalog:
  type: omicweave.datasets.GwasCatalog
  filepath: ${globals:output_dir}/01_raw/followup/gwas_catalog.tsv

gwas_atlas:
  type: omicweave.datasets.GwasAtlas
  filepath: ${globals:output_dir}/01_raw/followup/gwas_atlas

tissue_expression:
  type: omicweave.datasets.TissueExpression
  filepath: ${globals:output_dir}/01_raw/followup/tissue_expression.gct

developmental_expression:
  type: omicweave.datasets.DevelopmentalExpression
  filepath: ${globals:output_dir}/01_raw/followup/brainspan
