# The directory in conf/ that `kedro run` uses by default. Select another with --env.
default_cohort: cohort
