new_layers: {type: omicweave.datasets.Absent, metadata: {kedro-viz: {layer: raw}}}
new_subjects: {type: omicweave.datasets.Absent, metadata: {kedro-viz: {layer: raw}}}

new_predictions:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/07_model_output/new_predictions
  publish: ${globals:output_dir}/results/new_predictions.csv
  metadata: {kedro-viz: {layer: model_output}}

new_contributions:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/07_model_output/new_contributions
  publish: ${globals:output_dir}/results/new_contributions.csv
  metadata: {kedro-viz: {layer: model_output}}

new_features:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/07_model_output/new_features
  publish: ${globals:output_dir}/results/new_features.csv
  metadata: {kedro-viz: {layer: model_output}}

new_associations:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/07_model_output/new_associations
  publish: ${globals:output_dir}/results/new_associations.csv
  metadata: {kedro-viz: {layer: model_output}}
