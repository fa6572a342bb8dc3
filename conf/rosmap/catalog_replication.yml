# The paper replicates in MSBB, read here as in conf/msbb. Without access to it, delete this file.
replication_subjects:
  type: omicweave.datasets.Table
  origin: &origin >-
    the MSBB study at https://adknowledgeportal.synapse.org (controlled access)
  filepath: ${globals:public_data}/cohorts/msbb/MSBB_individual_metadata.csv
  id: individualID

replication_layers:
  type: omicweave.datasets.Layers
  origin: *origin
  samples: &specimens
    filepath: ${globals:public_data}/cohorts/msbb/MSBB_biospecimen_metadata.csv
    sample: specimenID
    subject: individualID
  replicates: mean
  members:
    dna:
      filepath: ${globals:public_data}/cohorts/msbb/genotypes.bed
      role: variant
      build: GRCh37
      replicates: first
    rna:
      filepath: ${globals:public_data}/cohorts/msbb/rna.tsv
      role: gene
      samples: {<<: *specimens, where: {assay: rnaSeq, BrodmannArea: 10}}
    protein:
      filepath: ${globals:public_data}/cohorts/msbb/proteins.tsv
      role: protein
      exclude: [REV__*, CON__*]
