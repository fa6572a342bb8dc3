report:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/08_reporting/report
  publish: ${globals:output_dir}/results/report.html
  metadata: {kedro-viz: {layer: reporting}}

figures:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/08_reporting/figures
  publish: ${globals:output_dir}/results/figures
  metadata: {kedro-viz: {layer: reporting}}

comparison_figure:
  type: omicweave.datasets.FigureArtifact
  filepath: ${globals:output_dir}/08_reporting/comparison_figure
  metadata: {kedro-viz: {layer: reporting, preview: true}}

calibration_figure:
  type: omicweave.datasets.FigureArtifact
  filepath: ${globals:output_dir}/08_reporting/calibration_figure
  metadata: {kedro-viz: {layer: reporting, preview: true}}

top_markers_figure:
  type: omicweave.datasets.FigureArtifact
  filepath: ${globals:output_dir}/08_reporting/top_markers_figure
  metadata: {kedro-viz: {layer: reporting, preview: true}}

subnetwork_figure:
  type: omicweave.datasets.FigureArtifact
  filepath: ${globals:output_dir}/08_reporting/subnetwork_figure
  metadata: {kedro-viz: {layer: reporting, preview: true}}

association_figure:
  type: omicweave.datasets.FigureArtifact
  filepath: ${globals:output_dir}/08_reporting/association_figure
  metadata: {kedro-viz: {layer: reporting, preview: true}}

manhattan_figure:
  type: omicweave.datasets.FigureArtifact
  filepath: ${globals:output_dir}/08_reporting/manhattan_figure
  metadata: {kedro-viz: {layer: reporting, preview: true}}
