macbxdp_model:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/06_models/macbxdp_model
  publish: ${globals:output_dir}/results/macbxdp_model
  metadata: {kedro-viz: {layer: models}}

association_study:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/07_model_output/association_study
  metadata: {kedro-viz: {layer: model_output}}

associations:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/07_model_output/associations
  publish: ${globals:output_dir}/results/associations.csv
  metadata: {kedro-viz: {layer: model_output, preview: true}}

weights:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/07_model_output/weights
  publish: ${globals:output_dir}/results/weights.csv
  metadata: {kedro-viz: {layer: model_output, preview: true}}

gxe:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/07_model_output/gxe
  publish: ${globals:output_dir}/results/gxe.csv
  metadata: {kedro-viz: {layer: model_output, preview: true}}

# The fits of all methods, which the nodes of this pipeline pass in memory.
sparse_cca_fits:
  type: MemoryDataset
  copy_mode: assign
  metadata: {kedro-viz: {layer: models}}
