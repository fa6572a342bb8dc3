# As transneo_pcr, trained on its 147 patients and scored once on the 75 external ones.
subjects:
  type: omicweave.datasets.Table
  filepath: &tables
    - ${globals:public_data}/cohorts/transneo/training_df.csv
    - ${globals:public_data}/cohorts/transneo/testing_her2neg_df.csv
    - ${globals:public_data}/cohorts/transneo/testing_her2pos_df.csv
  file_labels: [train, test, test]

layers:
  type: omicweave.datasets.Layers
  filepath: *tables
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

go_terms:
  type: omicweave.datasets.GeneSets
  filepath: ${globals:public_data}/reference/go_bp/GO_Biological_Process_2021.gmt.gz

disease_genes:
  type: omicweave.datasets.DiseaseGenes
  filepath: ${globals:public_data}/reference/gene_disease/human_disease_knowledge_filtered.tsv.gz
