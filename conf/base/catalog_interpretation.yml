replication_subjects: {type: omicweave.datasets.Absent, metadata: {kedro-viz: {layer: raw}}}
replication_layers: {type: omicweave.datasets.Absent, metadata: {kedro-viz: {layer: raw}}}

replication_cohort:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/03_primary/replication_cohort
  metadata: {kedro-viz: {layer: primary}}

biomarkers:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/08_reporting/biomarkers
  publish: ${globals:output_dir}/results/biomarkers.csv
  metadata: {kedro-viz: {layer: reporting, preview: true}}

replication:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/08_reporting/replication
  metadata: {kedro-viz: {layer: reporting}}

subnetworks:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/08_reporting/subnetworks
  metadata: {kedro-viz: {layer: reporting}}

cytoscape_files:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/08_reporting/cytoscape_files
  publish: ${globals:output_dir}/results/subnetworks
  metadata: {kedro-viz: {layer: reporting}}

connectedness:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/08_reporting/connectedness
  publish: ${globals:output_dir}/results/connectedness.csv
  metadata: {kedro-viz: {layer: reporting, preview: true}}

# The follow-ups' references (docs/followups.md) are Absent unless the cohort's catalog has them.

followup_markers:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/08_reporting/followup_markers
  metadata: {kedro-viz: {layer: reporting}}

followups:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/08_reporting/followups
  metadata: {kedro-viz: {layer: reporting}}

followup_files:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/08_reporting/followup_files
  publish: ${globals:output_dir}/results/followups
  metadata: {kedro-viz: {layer: reporting}}
