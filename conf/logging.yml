# Overrides Kedro's verbose default configuration. `kedro run` prints omicweave's log messages.
version: 1
disable_existing_loggers: false
