# Pathologic complete response in TransNEO's 147 training patients, from its authors' feature blocks
# (docs/datasets.md).
subjects:
  type: omicweave.datasets.Table
  <<: &training_table
    filepath: ${globals:public_data}/cohorts/transneo/training_df.csv
    download_from: ${globals:download_mirror}/micrisor/NAT-ML/94ce67a936b1e66410fb0be42e5516fe1d4086cf/inputs
    sha256: 1951f0d4bbf9f30da9a848dab2222b29a4d7ab1d61513b4f8d908f30a9a233fc

layers:
  type: omicweave.datasets.Layers
  <<: *training_table
  role: phenotype
  members:
    clinical:
      columns:
        [Age.at.diagnosis, Histology, ER.status, HER2.status, LN.at.diagnosis,
         Grade.pre.chemotherapy, Size.at.diagnosis]
    dna:
      columns:
        [All.TMB, Coding.TMB, Expressed.NAg, CodingMuts.PIK3CA, CodingMuts.TP53, CIN.Prop, HLA.LOH,
         HRD.sum]
    rna:
      columns:
        [STAT1.ssgsea.notnorm, GGI.ssgsea.notnorm, ESC.ssgsea.notnorm, PGR.log2.tpm, ESR1.log2.tpm,
         ERBB2.log2.tpm, CytScore.log2, Swanton.PaclitaxelScore, TIDE.Dysfunction, TIDE.Exclusion,
         Danaher.Mast.cells]
    pathology:
      columns: [median_lymph_KDE_knn_50]
    treatment:
      columns: [Chemo.NumCycles, Chemo.first.*, Chemo.second.*, Chemo.any.Anthracycline, Chemo.any.antiHER2]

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
