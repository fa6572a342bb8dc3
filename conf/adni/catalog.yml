# A template for the MA-CBxDP paper's ADNI study (docs/datasets.md). It has been run only on
# simulated files in these formats: check each name against your download.
subjects:
  type: omicweave.datasets.Table
  origin: &origin >-
    https://adni.loni.usc.edu (controlled access)
  filepath: ${globals:public_data}/cohorts/adni/ADNIMERGE.csv
  id: PTID
  where: {VISCODE: bl}
  missing: [-4, -1]
  join:
    - filepath: ${globals:public_data}/cohorts/adni/MEDHIST.csv
      id: RID
      match: RID
      where: {VISCODE2: sc}
    - filepath: ${globals:public_data}/cohorts/adni/VITALS.csv
      id: RID
      match: RID
      where: {VISCODE2: bl}

layers:
  type: omicweave.datasets.Layers
  origin: *origin
  members:
    dna:
      filepath: ${globals:public_data}/cohorts/adni/genotypes.bed  # samples named by PTID
      role: variant
      build: GRCh37
    csf:
      filepath: ${globals:public_data}/cohorts/adni/ADNIMERGE.csv
      role: phenotype
      id: PTID
      where: {VISCODE: bl}
      columns: [ABETA, TAU, PTAU]
      missing: [-4, -1]
    # Baseline tables that you prepare: RID, then one column for each region or analyte.
    vbm:
      filepath: ${globals:public_data}/cohorts/adni/vbm.csv
      role: phenotype
      match: RID
    freesurfer:
      filepath: ${globals:public_data}/cohorts/adni/freesurfer.csv
      role: phenotype
      match: RID
    plasma:
      filepath: ${globals:public_data}/cohorts/adni/plasma.csv
      role: phenotype
      match: RID

gene_names:
  type: omicweave.datasets.GeneNames
  filepath: ${globals:public_data}/reference/hgnc/hgnc_complete_set.txt.gz
  origin: "https://www.genenames.org/download/ (the complete set, gzipped)"

gene_locations:
  type: omicweave.datasets.GeneLocations
  filepath: ${globals:public_data}/reference/gene_coordinates/NCBI37.3.gene.loc.gz
  origin: "https://cncr.nl/research/magma/ (gene locations of build 37, gzipped)"
  build: GRCh37

gene_sets:
  type: omicweave.datasets.GeneSets
  filepath: ${globals:public_data}/reference/reactome_pathways/ReactomePathways.gmt.gz
  origin: "https://reactome.org/download-data (unzipped, then gzipped)"

go_terms:
  filepath: ${globals:public_data}/reference/go_bp/GO_Biological_Process_2021.gmt.gz
  origin: "https://maayanlab.cloud/Enrichr/#libraries (gzipped)"

disease_genes:
  filepath: ${globals:public_data}/reference/gene_disease/human_disease_knowledge_filtered.tsv.gz
  origin: "https://diseases.jensenlab.org/Downloads (the knowledge channel, gzipped)"

# Optional follow-ups: download each reference file and uncomment its entry (docs/followups.md).
# gwas_catalog: {filepath: gwas_catalog_associations.tsv}
# gwas_atlas: {filepath: atlas_exports}
# tissue_expression: {filepath: gene_median_tpm.gct.gz}
# developmental_expression: {filepath: genes_matrix_csv.zip}
