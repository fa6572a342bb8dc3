# Default parameters. A cohort's parameters.yml and --params override them.

# The title and size limits of the report.
reporting:
  # The report's title; by default the cohort's name.
  title: null
  # The maximum number of markers, terms or traits in one figure panel.
  figure_rows: 12
  # The maximum number of rows of a table in the report. Its CSV file is not truncated.
  table_rows: 300
