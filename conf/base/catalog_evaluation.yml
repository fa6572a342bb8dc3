predictions:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/07_model_output/predictions
  publish: ${globals:output_dir}/results/predictions.csv
  metadata: {kedro-viz: {layer: model_output}}

metrics:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/08_reporting/metrics
  publish: ${globals:output_dir}/results/metrics.csv
  metadata: {kedro-viz: {layer: reporting, preview: true}}

evaluation:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/08_reporting/evaluation
  metadata: {kedro-viz: {layer: reporting}}

# Intermediate results, which the nodes of this pipeline pass in memory.
method_runs: &in_memory
  type: MemoryDataset
  copy_mode: assign
  metadata: {kedro-viz: {layer: model_output}}
metric_estimates: *in_memory
