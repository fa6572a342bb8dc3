pretrained_modules:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/06_models/pretrained_modules
  metadata: {kedro-viz: {layer: models}}
