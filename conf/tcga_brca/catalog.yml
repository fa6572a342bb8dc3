# Invasive breast cancer (docs/datasets.md). TCGA barcodes are matched to patients by default.
subjects:
  type: omicweave.datasets.Table
  origin: &origin >-
    the GitHub repositories RTCGA/RTCGA.clinical, PoisonAlien/TCGAmutations and Seborinos/NCutYX
    and the CRAN package netgsa, exported as omicweave's docs/datasets.md describes
  filepath: ${globals:public_data}/cohorts/tcga_brca/clinical.tsv

layers:
  type: omicweave.datasets.Layers
  origin: *origin
  members:
    dna:
      filepath: ${globals:public_data}/cohorts/tcga_brca/mutations.maf.gz
      role: variant
    rna:
      filepath: ${globals:public_data}/cohorts/tcga_brca/mrna.tsv.gz
      role: gene
    protein:
      filepath: ${globals:public_data}/cohorts/tcga_brca/rppa_gene_level.tsv.gz
      role: protein

gene_names:
  type: omicweave.datasets.GeneNames
  filepath: ${globals:public_data}/reference/hgnc/hgnc_complete_set.txt.gz
  origin: "https://www.genenames.org/download/ (the complete set, gzipped)"

interactions:
  type: omicweave.datasets.Interactions
  filepath: ${globals:public_data}/reference/reactome_fi/FIsInGene_2021_with_annotations.txt.gz
  origin: "https://reactome.org/download-data (functional interactions, gzipped)"

gene_sets:
  type: omicweave.datasets.GeneSets
  filepath: ${globals:public_data}/reference/reactome_pathways/ReactomePathways.gmt.gz
  origin: "https://reactome.org/download-data (unzipped, then gzipped)"

go_terms:
  type: omicweave.datasets.GeneSets
  filepath: ${globals:public_data}/reference/go_bp/GO_Biological_Process_2021.gmt.gz
  origin: "https://maayanlab.cloud/Enrichr/#libraries (gzipped)"

disease_genes:
  type: omicweave.datasets.DiseaseGenes
  filepath: ${globals:public_data}/reference/gene_disease/human_disease_knowledge_filtered.tsv.gz
  origin: "https://diseases.jensenlab.org/Downloads (the knowledge channel, gzipped)"
