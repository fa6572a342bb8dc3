# The default cohort, used when `kedro run` has no --env.
default_cohort: demo
# A cohort's results are written to <output_root>/<cohort>, unless its globals.yml sets output_dir.
output_root: ${oc.env:OMICWEAVE_OUTPUT,data}
# Root directory of the public cohort and reference files (docs/datasets.md).
public_data: ${oc.env:OMICWEAVE_DATA,data/public}
# Missing public files are downloaded from this host, or from a mirror with the same paths.
download_mirror: ${oc.env:OMICWEAVE_MIRROR,https://raw.githubusercontent.com}
