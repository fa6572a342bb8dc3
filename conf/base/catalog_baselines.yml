baseline_runs:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/07_model_output/baseline_runs
  metadata: {kedro-viz: {layer: model_output}}
