# A template for the Mount Sinai Brain Bank, the TransFuse paper's second cohort (docs/datasets.md).
# It has been run only on simulated files in these formats: check each name against your download.
subjects:
  type: omicweave.datasets.Table
  origin: &origin >-
    the MSBB study at https://adknowledgeportal.synapse.org (controlled access)
  filepath: ${globals:public_data}/cohorts/msbb/MSBB_individual_metadata.csv
  id: individualID

layers:
  type: omicweave.datasets.Layers
  origin: *origin
  members:
    dna:
      filepath: ${globals:public_data}/cohorts/msbb/genotypes.bed
      role: variant
      build: GRCh37
      samples: &specimens
        filepath: ${globals:public_data}/cohorts/msbb/MSBB_biospecimen_metadata.csv
        sample: specimenID
        subject: individualID
      replicates: first
    rna:
      filepath: ${globals:public_data}/cohorts/msbb/rna.tsv
      role: gene
      samples:
        <<: *specimens
        where: {assay: rnaSeq, BrodmannArea: 10}  # one region per donor: the frontal pole
      replicates: mean
    protein:  # rows such as APOE|sp|P02649|APOE_HUMAN
      filepath: ${globals:public_data}/cohorts/msbb/proteins.tsv
      role: protein
      exclude: [REV__*, CON__*]  # MaxQuant's decoys and contaminants
      samples: *specimens
      replicates: mean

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
