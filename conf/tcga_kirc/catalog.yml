# Clear-cell kidney cancer (docs/datasets.md). TCGA barcodes are matched to patients by default.
subjects:
  type: omicweave.datasets.Table
  origin: &origin >-
    the GitHub repositories RTCGA/RTCGA.clinical, RTCGA/RTCGA.RPPA, PoisonAlien/TCGAmutations,
    MinJinHa/PRECISE and compgenome365/TCGA-Assembler-2, exported as omicweave's
    docs/datasets.md describes
  filepath: ${globals:public_data}/cohorts/tcga_kirc/clinical.tsv

layers:
  type: omicweave.datasets.Layers
  origin: *origin
  members:
    dna:
      filepath: ${globals:public_data}/cohorts/tcga_kirc/mutations.maf.gz
      role: variant
    rna:
      filepath: ${globals:public_data}/cohorts/tcga_kirc/mrna.tsv.gz
      role: gene
    protein:
      filepath: ${globals:public_data}/cohorts/tcga_kirc/rppa.tsv.gz
      role: protein
      genes: ${globals:public_data}/cohorts/tcga_kirc/antibody_gene_map.tsv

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
