interactions: {type: omicweave.datasets.Absent, metadata: {kedro-viz: {layer: raw}}}
gene_locations: {type: omicweave.datasets.Absent, metadata: {kedro-viz: {layer: raw}}}
binding_sites: {type: omicweave.datasets.Absent, metadata: {kedro-viz: {layer: raw}}}
loops: {type: omicweave.datasets.Absent, metadata: {kedro-viz: {layer: raw}}}

prior:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/04_feature/prior
  metadata: {kedro-viz: {layer: model_input}}

prior_steps:
  type: omicweave.datasets.Artifact
  filepath: ${globals:output_dir}/04_feature/prior_steps
  metadata: {kedro-viz: {layer: model_input, preview: true}}

# The graph without its fold graphs, which the nodes of this pipeline pass in memory.
cohort_graph:
  type: MemoryDataset
  copy_mode: assign
  metadata: {kedro-viz: {layer: model_input}}
