subjects: {type: omicweave.datasets.Absent, metadata: {kedro-viz: {layer: raw}}}
layers: {type: omicweave.datasets.Absent, metadata: {kedro-viz: {layer: raw}}}
gene_names: {type: omicweave.datasets.Absent, metadata: {kedro-viz: {layer: raw}}}

cohort:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/03_primary/cohort
  metadata: {kedro-viz: {layer: primary}}

accounting:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/03_primary/accounting
  metadata: {kedro-viz: {layer: primary}}

folds:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/05_model_input/folds
  metadata: {kedro-viz: {layer: model_input}}

# Intermediate results, which the nodes of this pipeline pass in memory.
aligned_cohort: &in_memory
  type: MemoryDataset
  copy_mode: assign
  metadata: {kedro-viz: {layer: intermediate}}
split_cohort: *in_memory
filtered_cohort: *in_memory
