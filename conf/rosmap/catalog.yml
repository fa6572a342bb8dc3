# A template for the TransFuse paper's ROS/MAP study (docs/datasets.md). It has been run only on
# simulated files in these formats: check each name against your download.
subjects:
  type: omicweave.datasets.Table
  origin: &origin >-
    the ROSMAP study at https://adknowledgeportal.synapse.org (controlled access)
  filepath: ${globals:public_data}/cohorts/rosmap/ROSMAP_clinical.csv
  id: projid

layers:
  type: omicweave.datasets.Layers
  origin: *origin
  members:
    dna:
      filepath: ${globals:public_data}/cohorts/rosmap/genotypes.bed
      role: variant
      build: GRCh37
      id_pattern: '(\d+)$'  # MAP01234567 is the study prefix followed by the projid
    rna:
      filepath: ${globals:public_data}/cohorts/rosmap/ROSMAP_RNAseq_FPKM_gene.tsv
      role: gene
      id: gene_id
      log: true
      id_pattern: '^X?(.+)_\d+$'  # specimen ID followed by the batch number
      samples:
        filepath: ${globals:public_data}/cohorts/rosmap/ROSMAP_biospecimen_metadata.csv
        sample: specimenID
        subject: individualID
        where: {assay: rnaSeq, organ: brain, tissue: dorsolateral prefrontal cortex}
      match: individualID
      replicates: mean
    protein:
      filepath: ${globals:public_data}/cohorts/rosmap/srm_peptides.csv
      role: protein
      id: projid
      where: {isControl: false}
      log: false
      replicates: mean
      genes: peptide_genes.csv  # for peptides whose name has no gene-symbol prefix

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

interactions:
  type: omicweave.datasets.Interactions
  filepath: ${globals:public_data}/reference/reactome_fi/FIsInGene_2021_with_annotations.txt.gz
  origin: "https://reactome.org/download-data (functional interactions, gzipped)"

binding_sites:
  type: omicweave.datasets.BindingSites
  filepath: ${globals:public_data}/reference/snp2tfbs/snp2tfbs_JASPAR_CORE_2014_vert.bed.gz
  origin: "https://epd.expasy.org/snp2tfbs/"
  build: GRCh37

go_terms:
  filepath: ${globals:public_data}/reference/go_bp/GO_Biological_Process_2021.gmt.gz
  origin: "https://maayanlab.cloud/Enrichr/#libraries (gzipped)"

disease_genes:
  filepath: ${globals:public_data}/reference/gene_disease/human_disease_knowledge_filtered.tsv.gz
  origin: "https://diseases.jensenlab.org/Downloads (the knowledge channel, gzipped)"

# Optional follow-up: download the reference file and uncomment (docs/followups.md).
# eqtls: {filepath: braineac.csv, tissues: [FCTX]}
