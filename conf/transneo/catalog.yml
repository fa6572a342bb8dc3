# The breast-cancer study of the MA-CBxDP paper (docs/datasets.md).
subjects:
  type: omicweave.datasets.Table
  <<: &training_table
    filepath: ${globals:public_data}/cohorts/transneo/training_df.csv
    download_from: ${globals:download_mirror}/micrisor/NAT-ML/94ce67a936b1e66410fb0be42e5516fe1d4086cf/inputs
    sha256: 1951f0d4bbf9f30da9a848dab2222b29a4d7ab1d61513b4f8d908f30a9a233fc

layers:
  type: omicweave.datasets.Layers
  members:
    dna:
      filepath: ${globals:public_data}/cohorts/transneo/Supplementary Tables.xlsx
      download_from: ${globals:download_mirror}/cclab-brca/neoadjuvant-therapy-response-predictor/405041d583baea6f8709d2e7dd43387b36cc7581/Tables
      sha256: 60c170dbb162cad3064340f41c8283b8ce7d9875b31702212e7bdbe6d06470c3
      role: variant
      sheet: Supplementary Table 2
      effect: MAF_Variant
    rna:
      <<: *training_table
      role: phenotype
      columns: ["*.gsva", "*.log2.tpm", Swanton.*]
    microenvironment:
      <<: *training_table
      role: phenotype
      columns: [Danaher.*, TIDE.*, CytScore.log2, median_lymph_KDE_knn_50]

gene_names:
  type: omicweave.datasets.GeneNames
  filepath: ${globals:public_data}/reference/hgnc/hgnc_complete_set.txt.gz
  optional: true
  origin: "https://www.genenames.org/download/ (the complete set, gzipped)"

gene_sets:
  type: omicweave.datasets.GeneSets
  filepath: ${globals:public_data}/reference/reactome_pathways/ReactomePathways.gmt.gz
  optional: true
  origin: "https://reactome.org/download-data (unzipped, then gzipped)"

go_terms:
  type: omicweave.datasets.GeneSets
  filepath: ${globals:public_data}/reference/go_bp/GO_Biological_Process_2021.gmt.gz
  optional: true
  origin: "https://maayanlab.cloud/Enrichr/#libraries (gzipped)"

disease_genes:
  type: omicweave.datasets.DiseaseGenes
  filepath: ${globals:public_data}/reference/gene_disease/human_disease_knowledge_filtered.tsv.gz
  optional: true
  origin: "https://diseases.jensenlab.org/Downloads (the knowledge channel, gzipped)"
