transfuse_model:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/06_models/transfuse_model
  metadata: {kedro-viz: {layer: models}}

transfuse_runs:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/07_model_output/transfuse_runs
  metadata: {kedro-viz: {layer: model_output}}

weave_runs:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/07_model_output/weave_runs
  metadata: {kedro-viz: {layer: model_output}}

model:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/06_models/model
  publish: ${globals:output_dir}/results/model
  metadata: {kedro-viz: {layer: models}}
