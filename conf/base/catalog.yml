# Each pipeline declares its datasets in catalog_<pipeline>.yml; a cohort overrides the inputs.

# The run's parameters, package versions and input hashes, recorded by the lineage hook.
run_record: {type: omicweave.datasets.Absent, metadata: {kedro-viz: {layer: raw}}}
